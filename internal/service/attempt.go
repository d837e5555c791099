package service

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// attempt is one try at a command, on one view of its sandbox.
type attempt struct {
	*Node
	*command
	view
	// damage is set if the view had to be salvaged, which only rm and repair do.
	damage string
	// claim is the lease of whoever holds the sandbox, if anyone does.
	claim lease.Record
	// needs is for placement. Verbs that start a sandbox in their own way set it.
	needs *sandbox.Needs
}

// look reads the sandbox's log, and its owner's lease.
func (a *attempt) look(ctx context.Context) (err error) {
	salvage := a.verb == schemas.VerbRepair
	if a.verb == schemas.VerbRemove {
		a.view, err = a.views.load(ctx, a.address)
		salvage = schemas.CodeOf(err) == schemas.CodeCorrupt
	} else if !salvage {
		a.view, err = a.views.fresh(ctx, a.address)
	}
	if salvage {
		a.view, a.damage, err = a.Log.Salvage(ctx, a.address)
	}
	if err != nil {
		return adviseRepair(err)
	}
	if !a.looked {
		a.looked, a.wakes = true, restOf(a.State)
		_, a.replayed = a.State.Key(a.keyHash())
	}
	if a.State.Claimed() {
		a.claim, err = a.Lease.Peers.Find(ctx, a.State.Owner.Incarnation)
	}
	return err
}

func adviseRepair(err error) error {
	if schemas.CodeOf(err) != schemas.CodeCorrupt {
		return err
	}
	return fmt.Errorf("%w (`repair` gets past the damage, and `rm` still works)", err)
}

// held reports whether a host that is not known to be dead has claimed the sandbox.
func (a *attempt) held() bool { return a.State.Claimed() && !a.claim.Ended() }

// orphaned reports whether the sandbox ran on a host that is dead.
func (a *attempt) orphaned() bool { return a.State.Status == schemas.StateRunning && !a.held() }

// append stores a change that needs no VM.
func (a *attempt) append(ctx context.Context, cause sandbox.Cause, change sandbox.Change) error {
	e, err := change.Event(cause)
	if err != nil {
		return err
	}
	if !a.Lease.Valid() {
		return again(errFenced)
	}
	if a.view, err = a.Log.Append(ctx, a.view, e); errors.Is(err, events.ErrConflict) {
		return owner.ErrMoved
	}
	return err
}

// park lays a dead host's sandbox to rest on its newest snapshot.
func (a *attempt) park(ctx context.Context, cause sandbox.Cause, reason, detail string) error {
	failure := sandbox.Failure{Reason: schemas.ReasonHostLost, Host: a.State.Owner.Host, LastAlive: a.claim.RenewedAt}
	return a.append(ctx, cause, a.State.Park(failure, reason, detail))
}

func (a *attempt) describe() schemas.Sandbox { return a.State.Describe(a.address) }
