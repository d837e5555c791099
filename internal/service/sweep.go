package service

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// sweepWidth is how many of one dead host's sandboxes are recovered at once.
const sweepWidth = 8

// sweep recovers the sandboxes of dead hosts, unasked. Every host does, and the
// log lets one of them win each sandbox.
func (n *Node) sweep() {
	var busy sync.Map
	for pruned := time.Now(); wait.For(n.ctx, min(n.Lease.Period()/20, time.Second)); {
		if n.Lease.Host().State != schemas.HostAlive {
			return
		}
		for _, dead := range n.Lease.Peers.Abandoned() {
			if _, begun := busy.LoadOrStore(dead.Incarnation, true); !begun {
				n.background.Go(func() {
					defer busy.Delete(dead.Incarnation)
					if n.settle(dead) != nil {
						wait.For(n.ctx, time.Second)
					}
				})
			}
		}
		if time.Since(pruned) > time.Hour {
			pruned = time.Now()
			_ = n.Lease.Peers.Prune(n.ctx) // the next round takes what is left
		}
	}
}

// settle takes over all that a dead incarnation had claimed.
func (n *Node) settle(dead lease.Record) error {
	var g errgroup.Group
	g.SetLimit(sweepWidth)
	for _, claim := range dead.Claims {
		address, err := schemas.ParseAddress(claim)
		if err != nil {
			continue
		}
		g.Go(func() error {
			_, err := n.route(n.ctx, &command{address: address, verb: verbRecover})
			if err != nil && n.ctx.Err() == nil {
				n.Logger.Error("could not recover a sandbox", "sandbox", address.Key(), "from", dead.Name, "error", err)
			}
			// Damage waits for a repair, which recovers the sandbox itself.
			if schemas.CodeOf(err) == schemas.CodeCorrupt {
				return nil
			}
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	return n.Lease.Peers.Settle(n.ctx, dead)
}

// askRecovery has the sandbox recovered in the course of this command.
func (a *attempt) askRecovery(ctx context.Context) error {
	_, err := a.route(ctx, &command{address: a.address, verb: verbRecover, requestID: a.requestID, actor: a.actor})
	return err
}

// planRecover sees to it that a running sandbox has a VM, and that no other is
// claimed by a dead host.
func (a *attempt) planRecover(ctx context.Context) (any, error) {
	switch s := a.State; {
	case s.Status == schemas.StateRunning:
		return nil, errNeedsHost
	case s.Claimed() && !a.held():
		return schemas.Empty{}, a.append(ctx, a.cause(), s.Release(schemas.ReasonHostLost, ""))
	default:
		return schemas.Empty{}, nil
	}
}

func (a *attempt) recover(ctx context.Context) (any, error) {
	_, err := a.run(ctx)
	return schemas.Empty{}, err
}
