package service

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// A move goes round twice: to the owner, which pauses the sandbox, and then to the
// destination, which starts it. The pause names the destination, so another command
// that comes between the two only does the second part sooner. If nobody does it,
// the timekeeper does.

func (a *attempt) planMove(ctx context.Context) (any, error) {
	destination := a.request.(*schemas.MoveRequest).Host
	needs := a.State.Needs(false)
	if a.State.Status == schemas.StateRunning && a.held() {
		if a.claim.Name == destination {
			return a.describe(), nil
		}
		needs = a.State.Elsewhere(a.claim.Platform)
	}
	needs.Host, a.needs = destination, &needs
	// A destination that will not do is refused before anything is paused or parked.
	if a.State.Exists() && a.State.Owner.Host != destination {
		if err := a.Lease.Peers.Refresh(ctx); err != nil {
			return nil, again(err)
		}
		if _, err := needs.Place(a.Lease.Peers.Hosts()); err != nil {
			return nil, err
		}
	}
	return a.needGuest(ctx)
}

func (a *attempt) move(ctx context.Context) (any, error) {
	destination := a.request.(*schemas.MoveRequest).Host
	if a.self.Name == destination {
		r, err := a.start(ctx, a.cause(), schemas.ReasonMoved, false)
		if err != nil {
			return nil, err
		}
		return r.State().Describe(a.address), nil
	}
	// The sender may have seen a claim of this host's that has ended since.
	if !a.held() {
		return nil, errElsewhere
	}
	if _, err := a.run(ctx); err != nil {
		return nil, err
	}
	return nil, cmp.Or(a.Owner.Leave(ctx, a.address, a.cause().Unkeyed(), destination), owner.ErrMoved)
}

// planArrive is the second part alone, on whichever host will do. It leaves a sandbox
// that someone has since stopped or paused as it is.
func (a *attempt) planArrive(ctx context.Context) (any, error) {
	if a.State.Destination == "" {
		return schemas.Empty{}, nil
	}
	return a.needGuest(ctx)
}

func (a *attempt) arrive(ctx context.Context) (any, error) {
	_, err := a.start(ctx, a.cause(), schemas.ReasonMoved, false)
	return schemas.Empty{}, err
}

// sendArrive has a sandbox that has departed started, in the course of c.
func (n *Node) sendArrive(ctx context.Context, c *command, address schemas.Address, uid string) error {
	arrive, err := c.follow(address, verbArrive, "", &schemas.Empty{})
	if err == nil {
		arrive.uid = uid
		_, err = n.route(ctx, arrive)
	}
	return err
}

// arrivesBy returns until when the second part of a move is left to the one who began it.
func (n *Node) arrivesBy(departed sandbox.State) time.Time {
	return departed.Meter.Since.Add(n.Lease.Period())
}

// finishMove starts a sandbox that a move has left paused. If no host can, it calls
// the move off, so that the sandbox says why it is paused and takes no quota.
func (n *Node) finishMove(ctx context.Context, address schemas.Address, departed sandbox.State) error {
	failure := n.sendArrive(ctx, &command{}, address, departed.UID)
	code := schemas.CodeOf(failure)
	if failure == nil || code == schemas.CodeUnavailable || ctx.Err() != nil {
		return failure
	}
	a := &attempt{Node: n, command: &command{address: address}}
	if err := a.look(ctx); err != nil || a.State.Destination == "" || a.held() || restOf(a.State) != restOf(departed) {
		return err
	}
	n.Logger.Warn("a moved sandbox stays paused", "sandbox", address.Key(), "error", failure)
	// The failure's own words may quote the guest, and so stay out of the log.
	detail := fmt.Sprintf("no host could start it after its move to %s (%s)", a.State.Destination, code)
	return a.append(ctx, sandbox.Cause{}, a.State.Stay(schemas.ReasonStartFailed, detail))
}
