package owner

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/rollback"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// Checkpoint takes a synced snapshot of a sandbox that runs here and lets it run
// on. Unless check refuses the state, decide commits the snapshot.
func (h *Host) Checkpoint(ctx context.Context, address schemas.Address, cause sandbox.Cause, check func(sandbox.State) error, decide Decide) (sandbox.State, error) {
	return do(ctx, h, address, func(a *actor) (sandbox.State, error) {
		r, err := a.catchUp(cause)
		if err == nil {
			err = check(a.view.State)
		}
		if err != nil {
			return sandbox.State{}, err
		}
		r.trim(true)
		u := a.syncWithin(r, stepSync)
		if u.unsynced != nil {
			a.abandon(r, u, u.unsynced)
			return sandbox.State{}, r.translate(u.unsynced)
		}
		capture, err := r.captureRunning()
		err = a.storeNow(r, u, capture, err)
		if err == nil {
			err = a.commitChecked(r, cause, check, func(s sandbox.State) sandbox.Change { return decide(s, u.snapshot) })
			failpoint.Reach("appended")
		}
		return a.view.State, r.translate(err)
	})
}

// catchUp returns the run with no upload in flight and the newest view, since any
// host may have changed the checkpoints and the pins.
func (a *actor) catchUp(cause sandbox.Cause) (*Run, error) {
	r := a.current.Load()
	if r == nil {
		return nil, ErrMoved
	}
	a.finishCheckpoint(r)
	if err := a.refresh(); err != nil {
		return nil, err
	}
	if a.used(cause) || a.view.State.Owner.Epoch != r.epoch {
		return nil, ErrMoved
	}
	return r, nil
}

// RollBack checkpoints a sandbox that runs here, and then runs an earlier
// checkpoint in its place, under a new claim.
func (h *Host) RollBack(ctx context.Context, address schemas.Address, cause sandbox.Cause, req schemas.RollbackRequest) error {
	_, err := do(ctx, h, address, func(a *actor) (struct{}, error) { return struct{}{}, a.rollBack(cause, req) })
	return err
}

func (a *actor) rollBack(cause sandbox.Cause, req schemas.RollbackRequest) error {
	r, err := a.catchUp(cause)
	if err != nil {
		return err
	}
	if err := rollback.Check(r.ctx, a.host.Store, a.view.State, req); err != nil {
		return r.translate(err)
	}
	err = a.rest(cause.Unkeyed(), true, func(s sandbox.State, last schemas.Snapshot) sandbox.Change { return s.Leave(req.Checkpoint, last) })
	if err != nil {
		return err
	}
	if err := a.commitRollback(r, cause, req); err != nil {
		return a.runOn(r, err)
	}
	failpoint.Reach("rolled-back")
	if a.endRun(); !a.mine() {
		return nil
	}
	r = a.newRun()
	if err := a.bringUp(r, !a.view.State.Snapshot.Memory); err != nil {
		reason, detail := failureOf(err)
		a.undo(r, cause, func(s sandbox.State) sandbox.Change { return s.Park(sandbox.Failure{}, reason, detail) })
		return fmt.Errorf("the sandbox is rolled back, and did not start: %w", err)
	}
	a.serve(r)
	return nil
}

func (a *actor) commitRollback(r *Run, cause sandbox.Cause, req schemas.RollbackRequest) error {
	owner, done := r.uploads.begin()
	defer done()
	for a.view.State.Owner.Epoch == r.epoch && !a.used(cause) && a.host.ctx.Err() == nil {
		s := a.view.State
		to, err := rollback.Plan(r.ctx, a.host.Store, owner, s, req)
		if err != nil {
			return err
		}
		// Memory that another kind of host saved waits, paused, for one of that kind.
		run := !to.Snapshot.Memory || sandbox.Loads(a.host.self.Platform, to.Snapshot.Platform)
		change := s.RollBack(req.Checkpoint, to, run)
		change.Data.Mapped = a.mapping(to.Snapshot, !run)
		if err := a.append(cause, change); !errors.Is(err, ErrMoved) {
			return err
		}
	}
	return ErrMoved
}
