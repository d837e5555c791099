package owner

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// Decide makes the event that commits a snapshot.
type Decide func(sandbox.State, schemas.Snapshot) sandbox.Change

// Pause saves a sandbox that runs here, gives up its claim, and keeps its
// frozen VM for a while. After any error but [ErrMoved] it still runs.
func (h *Host) Pause(ctx context.Context, address schemas.Address, cause sandbox.Cause, reason string) (sandbox.State, error) {
	return do(ctx, h, address, func(a *actor) (sandbox.State, error) {
		err := a.pause(cause, reason)
		return a.view.State, err
	})
}

func (a *actor) pause(cause sandbox.Cause, reason string) error {
	err := a.rest(cause, true, func(s sandbox.State, last schemas.Snapshot) sandbox.Change { return s.Pause(reason, last) })
	if err == nil {
		a.freeze()
		a.logger.Info("paused", "reason", reason)
	}
	return err
}

// Leave is like Pause, but ends the VM and names the host to carry on, if any can.
func (h *Host) Leave(ctx context.Context, address schemas.Address, cause sandbox.Cause, destination string) error {
	_, err := do(ctx, h, address, func(a *actor) (none struct{}, err error) {
		err = a.rest(cause, true, func(s sandbox.State, last schemas.Snapshot) sandbox.Change { return s.Depart(destination, last) })
		if err == nil {
			a.endRun()
			failpoint.Reach("departed")
			a.logger.Info("paused to leave", "destination", destination)
		}
		return none, err
	})
	return err
}

// Stop is like Pause, but saves only the disks and ends the VM.
func (h *Host) Stop(ctx context.Context, address schemas.Address, cause sandbox.Cause) (sandbox.State, error) {
	return do(ctx, h, address, func(a *actor) (sandbox.State, error) {
		err := a.rest(cause, false, func(s sandbox.State, last schemas.Snapshot) sandbox.Change { return s.Stop(&last) })
		if err == nil {
			a.endRun()
			a.logger.Info("stopped")
		}
		return a.view.State, err
	})
}

// rest commits a last snapshot, after which the VM has not run. A guest that
// will not sync is saved as it is.
func (a *actor) rest(cause sandbox.Cause, memory bool, decide Decide) error {
	r := a.current.Load()
	if r == nil || a.used(cause) {
		return ErrMoved
	}
	a.finishCheckpoint(r)
	_ = a.logDenials(r) // the commit below meets any loss of the claim
	r.trim(memory)
	r.merger.Finish(r.ctx)
	u := a.sync(r)
	if u.snapshot.Memory = memory; !memory {
		u.settled = 0 // the VM may yet run on, with layers of memory that no manifest has
	}
	if u.unsynced != nil {
		r.steps, u.steps = u.steps, nil // they stay unacknowledged
	}
	capture, err := r.vm.Capture(r.ctx, memory)
	if err = a.storeNow(r, u, capture, err); err == nil {
		err = a.commit(r, cause, func(s sandbox.State) sandbox.Change { return decide(s, u.snapshot) })
		failpoint.Reach("appended")
	}
	if err != nil {
		return a.runOn(r, err)
	}
	return nil
}

// runOn thaws a VM whose rest has failed with err.
func (a *actor) runOn(r *Run, err error) error {
	if errors.Is(err, ErrMoved) && a.view.State.Owner.Epoch != r.epoch || r.vm.Thaw(r.ctx) != nil {
		return ErrMoved
	}
	return r.translate(fmt.Errorf("the sandbox still runs: %w", err))
}
