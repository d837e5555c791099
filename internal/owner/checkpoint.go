package owner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// stepSync is how long a step waits for the guest to sync its disks.
	stepSync = 2 * time.Minute
	// briefSync is for a snapshot that acknowledges nothing, and so can do
	// without: unsynced writes are in its memory.
	briefSync = 15 * time.Second
)

// step is something that has happened in the guest and awaits its commit.
type step struct {
	cause sandbox.Cause
	// decide is nil for a detached start, which is in the log already and only
	// needs a snapshot.
	decide func(sandbox.State) sandbox.Change
	// always asks for a snapshot whatever the sandbox's durability.
	always bool
	done   chan error
}

func fail(steps []*step, err error) {
	for _, s := range steps {
		s.done <- err
	}
}

// upload is a snapshot between its capture and its commit. A run has one at a
// time, so snapshots commit in the order in which they were taken, and all the
// steps that end meanwhile share the next.
type upload struct {
	steps    []*step
	snapshot schemas.Snapshot
	// unsynced says why the guest did not sync.
	unsynced error
	// done is closed once snapshot.Manifest or err is set.
	done chan struct{}
	err  error
}

// acknowledge returns once a step is as durable as the sandbox promises.
func (r *Run) acknowledge(ctx context.Context, cause sandbox.Cause, decide func(sandbox.State) sandbox.Change) error {
	return r.submit(ctx, &step{cause: cause, decide: decide})
}

func (r *Run) submit(ctx context.Context, st *step) error {
	st.done = make(chan error, 1)
	_, err := onActor(ctx, r, func(a *actor) (struct{}, error) {
		switch {
		case st.always || a.view.State.Spec.Durability == schemas.DurabilityStep:
			r.steps = append(r.steps, st)
		case st.decide == nil:
			st.done <- nil
		default:
			st.done <- a.commit(r, st.cause, st.decide)
		}
		return struct{}{}, nil
	})
	if err != nil {
		return err
	}
	select {
	case err := <-st.done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// checkpointIfDue captures the VM and lets it run again, while the pages upload
// in the background.
func (a *actor) checkpointIfDue(r *Run) {
	if r.upload != nil || (len(r.steps) == 0 && time.Now().Before(r.checkpointAt)) || r.over() {
		return
	}
	r.checkpointAt = time.Now().Add(a.host.Interval)
	u := a.sync(r)
	// Saving a hung guest would only replace its last good memory.
	if u.unsynced != nil && (len(u.steps) > 0 || errors.Is(u.unsynced, vm.ErrHung)) {
		a.abandon(r, u, u.unsynced)
		return
	}
	capture, err := r.vm.Capture(r.ctx, true)
	if err = errors.Join(err, r.vm.Thaw(r.ctx)); err != nil {
		a.abandon(r, u, err)
		return
	}
	r.upload = u
	go u.store(r, capture)
}

// sync opens a snapshot. It takes only the steps that ended before the sync
// began, so its disks alone hold all that it acknowledges.
func (a *actor) sync(r *Run) *upload {
	u := &upload{steps: r.steps, done: make(chan struct{})}
	r.steps = nil
	limit := briefSync
	if len(u.steps) > 0 {
		limit = stepSync
	}
	u.unsynced = r.vm.Sync(r.ctx, limit)
	u.snapshot = schemas.Snapshot{
		Memory: true, Platform: a.host.self.Platform, Through: a.view.Sequence(),
		Unsynced: u.unsynced != nil, TakenAt: time.Now().UTC(),
	}
	return u
}

func (u *upload) store(r *Run, capture *vm.Capture) {
	defer close(u.done)
	failpoint.Reach("captured")
	u.snapshot.Manifest, u.err = capture.Upload(r.ctx, r.tag)
	failpoint.Reach("uploaded")
}

// abandon gives up a snapshot. Its pages carry over into the next.
func (a *actor) abandon(r *Run, u *upload, err error) {
	if err = r.translate(err); !errors.Is(err, ErrMoved) {
		a.logger.Warn("checkpoint failed", "error", err)
		err = fmt.Errorf("it was done but is not saved yet: %w", err)
		// With nothing to append, only this would show that the claim is gone.
		_ = a.refresh()
	}
	fail(u.steps, err)
}

// finishCheckpoint waits for the upload in flight, if any, and commits it.
func (a *actor) finishCheckpoint(r *Run) {
	u := r.upload
	if u == nil {
		return
	}
	<-u.done
	if r.upload = nil; u.err != nil {
		a.abandon(r, u, u.err)
		return
	}
	reason := schemas.ReasonPeriodic
	if len(u.steps) > 0 {
		reason = schemas.ReasonStep
	}
	err := a.commitSteps(r, u, func(s sandbox.State) sandbox.Change { return s.Checkpoint(reason, u.snapshot) })
	if err != nil && !errors.Is(err, ErrMoved) {
		a.logger.Warn("checkpoint failed", "error", err)
	}
}

// commitSteps appends the event of each step, with the snapshot in it. If none
// of them has committed the snapshot by then, otherwise does.
func (a *actor) commitSteps(r *Run, u *upload, otherwise func(sandbox.State) sandbox.Change) (err error) {
	outcomes := make([]error, len(u.steps))
	for i, st := range u.steps {
		if st.decide != nil {
			outcomes[i] = a.commit(r, st.cause, func(s sandbox.State) sandbox.Change { return st.decide(s).SavedBy(&u.snapshot) })
		}
	}
	if a.view.State.Snapshot.Manifest != u.snapshot.Manifest {
		var cause sandbox.Cause
		if len(u.steps) > 0 {
			cause = u.steps[0].cause.Unkeyed()
		}
		err = a.commit(r, cause, otherwise)
	}
	failpoint.Reach("appended")
	r.publish(a.view.State)
	for i, st := range u.steps {
		if st.decide == nil {
			outcomes[i] = err
		}
		st.done <- outcomes[i]
	}
	return err
}

// snapshotNow stores a snapshot of a run that has no steps yet, and leaves its
// commit to the caller.
func (a *actor) snapshotNow(r *Run) (schemas.Snapshot, error) {
	u := a.sync(r)
	capture, err := r.vm.Capture(r.ctx, true)
	if err = errors.Join(err, r.vm.Thaw(r.ctx)); err != nil {
		return schemas.Snapshot{}, err
	}
	u.store(r, capture)
	return u.snapshot, u.err
}
