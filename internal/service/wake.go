package service

import (
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// needGuest is the log's half of a command that only the guest can answer.
func (a *attempt) needGuest(context.Context) (any, error) {
	if err := a.State.CheckExists(a.address.Name); err != nil {
		return nil, err
	}
	// A sandbox that has just been parked under this command would only fail again.
	if s := a.State; a.newRest() && !a.held() {
		switch s.Reason {
		case schemas.ReasonDamage:
			return nil, adviseRepair(schemas.Errorf(schemas.CodeCorrupt, "%s", s.Detail))
		case schemas.ReasonRecoveryLimit, schemas.ReasonStartFailed:
			return nil, schemas.Errorf(schemas.CodeInterrupted, "sandbox %q was left %s, since %s: `resume` tries again", a.address.Name, s.Status, s.Detail)
		}
	}
	return nil, errNeedsHost
}

// newRest reports whether the sandbox came to rest after the command arrived.
func (a *attempt) newRest() bool {
	return a.State.Status != schemas.StateRunning && restOf(a.State) != a.wakes
}

// needGuestUntil is needGuest for a command that waits on a process. It sits
// out a pause that someone asked for, and gives idle if deadline comes first.
func (a *attempt) needGuestUntil(ctx context.Context, passive bool, deadline time.Time, idle any) (any, error) {
	if passive {
		a.wakes = 0
	}
	// These two only follow a rest, which a passive command has been sitting out.
	stays := passive && (a.State.Reason == schemas.ReasonStandby || a.State.Reason == schemas.ReasonRollback)
	if !a.newRest() || (a.State.Reason != schemas.ReasonRequested && !stays) {
		return a.needGuest(ctx)
	}
	if a.awaitEvent(ctx, a.address, a.Sequence(), deadline) {
		return nil, owner.ErrMoved
	}
	return idle, ctx.Err()
}

// awaitEvent reports whether the log has moved past sequence, or turned out to
// be damaged, before deadline.
func (n *Node) awaitEvent(ctx context.Context, address schemas.Address, sequence uint64, deadline time.Time) bool {
	for began := time.Now(); time.Now().Before(deadline); {
		if !wait.For(ctx, min(time.Until(deadline), 50*time.Millisecond+time.Since(began)/16, 2*time.Second)) {
			break
		}
		if last, err := n.lastSequence(ctx, address); last > sequence || (err != nil && schemas.CodeOf(err) != schemas.CodeUnavailable) {
			return true
		}
	}
	return false
}

// run returns the sandbox running on this host, and starts it if need be.
func (a *attempt) run(ctx context.Context) (*owner.Run, error) {
	return a.start(ctx, a.cause().Unkeyed(), schemas.ReasonWoken, false)
}

func (a *attempt) start(ctx context.Context, cause sandbox.Cause, reason string, cold bool) (*owner.Run, error) {
	if r := a.Owner.Running(a.address, a.State.Owner.Epoch); r != nil {
		return r, nil
	}
	r, err := a.Owner.Wake(ctx, a.address, owner.Wake{Seen: a.State, LastAlive: a.claim.RenewedAt, Cause: cause, Reason: reason, Cold: cold})
	return r, adviseRepair(err)
}

// inGuest makes a name for the guest, which does nothing twice under one. It
// remembers that in the same memory as the effect, so a recovery keeps both or
// neither. A fork has that memory too, and the uid keeps its commands apart.
func (a *attempt) inGuest(name string) string { return hash([]byte(a.State.UID + "\n" + name)) }
