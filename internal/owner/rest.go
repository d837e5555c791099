package owner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// Pause saves a sandbox that runs here, gives up its claim, and keeps its
// frozen VM for a while. After any error but [ErrMoved] it still runs.
func (h *Host) Pause(ctx context.Context, address schemas.Address, cause sandbox.Cause, reason string) (sandbox.State, error) {
	return do(ctx, h, address, func(a *actor) (sandbox.State, error) {
		err := a.rest(cause, true, func(s sandbox.State, last schemas.Snapshot) sandbox.Change { return s.Pause(reason, last) })
		if err == nil {
			a.frozen = &frozenVM{vm: a.detachRun(), manifest: a.view.State.Snapshot.Manifest, until: time.Now().Add(keepFrozen)}
		}
		return a.view.State, err
	})
}

// Stop is like Pause, but saves only the disks and ends the VM.
func (h *Host) Stop(ctx context.Context, address schemas.Address, cause sandbox.Cause) (sandbox.State, error) {
	return do(ctx, h, address, func(a *actor) (sandbox.State, error) {
		err := a.rest(cause, false, func(s sandbox.State, last schemas.Snapshot) sandbox.Change { return s.Stop(&last) })
		if err == nil {
			a.endRun()
		}
		return a.view.State, err
	})
}

// rest commits a last snapshot, after which the VM has not run. A guest that
// will not sync is saved as it is.
func (a *actor) rest(cause sandbox.Cause, memory bool, decide func(sandbox.State, schemas.Snapshot) sandbox.Change) error {
	r := a.current.Load()
	if r == nil || a.used(cause) {
		return ErrMoved
	}
	a.finishCheckpoint(r)
	u := a.sync(r)
	u.snapshot.Memory = memory
	if u.unsynced != nil {
		r.steps, u.steps = u.steps, nil // they stay unacknowledged
	}
	capture, err := r.vm.Capture(r.ctx, memory)
	if err == nil {
		u.store(r, capture)
		err = u.err
	}
	if err != nil {
		a.abandon(r, u, err)
	} else if len(u.steps) > 0 {
		err = a.commitSteps(r, u, func(s sandbox.State) sandbox.Change { return s.Checkpoint(schemas.ReasonStep, u.snapshot) })
	}
	if err == nil {
		err = a.commit(r, cause, func(s sandbox.State) sandbox.Change { return decide(s, u.snapshot) })
		failpoint.Reach("appended")
	}
	if err == nil {
		a.logger.Info(string(a.view.State.Status), "reason", a.view.State.Reason)
		return nil
	}
	if errors.Is(err, ErrMoved) && a.view.State.Owner.Epoch != r.epoch || r.vm.Thaw(r.ctx) != nil {
		return ErrMoved
	}
	return r.translate(fmt.Errorf("the sandbox still runs: %w", err))
}
