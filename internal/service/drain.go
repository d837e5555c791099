package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/drain"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// drainWidth is how many sandboxes leave a host at once.
const drainWidth = 4

// tryDrain logs a drain or an undrain, and has the host act on it if it is alive.
func (n *Node) tryDrain(ctx context.Context, c *command) (any, error) {
	if err := n.Lease.Peers.Refresh(ctx); err != nil {
		return nil, again(err)
	}
	named := slices.DeleteFunc(n.Lease.Peers.Hosts(), func(h schemas.Host) bool { return h.Name != c.address.Name })
	drained, err := n.logDrain(ctx, c, len(named) > 0)
	if err != nil {
		return nil, again(err)
	}
	for _, host := range slices.Backward(named) {
		switch {
		case host.Incarnation == n.self.Incarnation:
			reply, err := n.obeyDrain(ctx, c)
			return reply, again(err)
		case c.forwarded:
		case host.State == schemas.HostAlive || host.State == schemas.HostStopping:
			return n.forward(ctx, host, c)
		}
	}
	return schemas.Drain{Host: c.address.Name, Drained: drained}, nil
}

// logDrain returns whether the host is drained now. Either verb gets past damage.
func (n *Node) logDrain(ctx context.Context, c *command, known bool) (bool, error) {
	v, damage, err := n.drains.Salvage(ctx, c.address)
	if err != nil {
		return false, err
	}
	if _, settled, err := firstUse(ctx, n.drains, v.State.Keys, c); settled {
		return v.State.Drained, err
	}
	if !known && v.Sequence() == 0 {
		return false, schemas.Errorf(schemas.CodeNotFound, "there is no host %q: `sandstate hosts` lists them", c.address.Name)
	}
	d := schemas.HostEvent{Drained: c.verb == schemas.VerbDrain, Detail: damage, Key: c.cause().Key}
	if d.Drained == v.State.Drained && damage == "" {
		return d.Drained, nil
	}
	e, err := drain.Event(d, c.requestID, c.actor)
	if err == nil {
		_, err = n.drains.Append(ctx, v, e)
	}
	return d.Drained, err
}

// keepDrained finishes a drain whose command was lost on its way here.
func (n *Node) keepDrained() {
	for wait.For(n.ctx, n.Lease.Period()) && n.Lease.Host().State == schemas.HostAlive {
		if _, err := n.obeyDrain(n.ctx, &command{}); err != nil && n.ctx.Err() == nil && schemas.CodeOf(err) != schemas.CodeUnavailable {
			n.Logger.Error("could not drain", "error", err)
		}
	}
}

// drainSwitch copies this host's own log into its lease.
type drainSwitch struct {
	mu   sync.Mutex
	view events.View[drain.State]
}

func (n *Node) readDrain(ctx context.Context) (drained bool, err error) {
	n.drainSwitch.mu.Lock()
	defer n.drainSwitch.mu.Unlock()
	v, err := n.drains.Refresh(ctx, n.drainSwitch.view)
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		v, _, err = n.drains.Salvage(ctx, drain.Address(n.self.Name))
	} else if err == nil {
		n.drainSwitch.view = v
	}
	if err != nil {
		return false, err
	}
	return v.State.Drained, n.Lease.SetDrained(ctx, v.State.Drained)
}

// obeyDrain returns once this host is as its log says: empty, or open again.
func (n *Node) obeyDrain(ctx context.Context, c *command) (any, error) {
	if drained, err := n.readDrain(ctx); !drained || err != nil {
		return schemas.Drain{Host: n.self.Name}, err
	}
	return n.join(ctx, "drain", func(ctx context.Context) (any, error) { return n.evacuate(ctx, c) })
}

// evacuate goes round until no claim is left, since one may still be starting.
func (n *Node) evacuate(ctx context.Context, c *command) (schemas.Drain, error) {
	var mu sync.Mutex
	result := schemas.Drain{Host: n.self.Name}
	for pause := time.Duration(0); wait.For(ctx, pause); pause = longer(pause) {
		claims := n.Lease.Claims()
		if result.Drained = n.Lease.Host().Drained; !result.Drained || len(claims) == 0 {
			slices.Sort(result.Moved)
			slices.Sort(result.Paused)
			return result, nil
		}
		var g errgroup.Group
		g.SetLimit(drainWidth)
		for _, address := range claims {
			g.Go(func() error {
				moved, err := n.sendAway(ctx, c, address)
				mu.Lock()
				defer mu.Unlock()
				switch {
				case errors.Is(err, owner.ErrMoved):
				case err != nil:
					return fmt.Errorf("sandbox %s: %w", address.Key(), err)
				case moved:
					result.Moved = append(result.Moved, address.Key())
				default:
					result.Paused = append(result.Paused, address.Key())
				}
				return nil
			})
		}
		if err := g.Wait(); err != nil {
			return result, err
		}
	}
	return result, ctx.Err()
}

// sendAway pauses a sandbox that runs here, and reports whether another host has started it.
func (n *Node) sendAway(ctx context.Context, c *command, address schemas.Address) (moved bool, err error) {
	v, err := n.views.fresh(ctx, address)
	if err != nil {
		return false, adviseRepair(err)
	}
	if v.State.Owner.Incarnation != n.self.Incarnation {
		// It has gone, or its actor has yet to hear so.
		return false, errors.Join(n.Owner.Evict(ctx, address, v.State), owner.ErrMoved)
	}
	var destination string
	// The picture of the leases may not show this host's own drain yet.
	others := slices.DeleteFunc(n.Lease.Peers.Hosts(), func(h schemas.Host) bool { return h.Name == n.self.Name })
	if hosts, err := v.State.Elsewhere(n.self.Platform).Place(others); err == nil {
		destination = hosts[0].Name
	}
	if err := n.Owner.Leave(ctx, address, c.cause().Unkeyed(), destination); err != nil || destination == "" {
		return false, err
	}
	if err = n.sendArrive(ctx, c, address, v.State.UID); err != nil && ctx.Err() == nil {
		n.Logger.Warn("a drained sandbox stays paused", "sandbox", address.Key(), "error", err)
	}
	return err == nil, ctx.Err()
}
