package owner

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/monitor"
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

// upload is a snapshot between its capture and its commit. A run has one at a
// time, so snapshots commit in the order in which they were taken, and all the
// steps that end meanwhile share the next.
type upload struct {
	steps    []*step
	snapshot schemas.Snapshot
	// owner tags its objects, and settled is for the event that commits it.
	owner     string
	settled   uint64
	processes []schemas.Inherited
	listeners []string
	// unsynced says why the guest did not sync.
	unsynced error
	// done is closed once snapshot.Manifest or err is set.
	done chan struct{}
	err  error
}

// checkpointIfDue captures the VM and lets it run again, while the pages upload
// in the background.
func (a *actor) checkpointIfDue(r *Run) {
	if r.upload != nil || (len(r.steps) == 0 && time.Now().Before(r.checkpointAt)) || r.over() {
		return
	}
	r.checkpointAt = time.Now().Add(a.host.Interval)
	r.checkpointing.Add(1)
	defer r.checkpointing.Add(1)
	if r.vm.TrimDue() && (len(r.steps) == 0 || time.Since(r.trimmedAt) > a.host.Interval) {
		r.trim(true)
	}
	u := a.sync(r)
	// Saving a hung guest would only replace its last good memory.
	if u.unsynced != nil && (len(u.steps) > 0 || errors.Is(u.unsynced, vm.ErrHung)) {
		a.abandon(r, u, u.unsynced)
		return
	}
	capture, err := r.captureRunning()
	if err != nil {
		a.abandon(r, u, err)
		return
	}
	r.upload = u
	go u.store(r, capture)
}

// captureRunning captures the whole VM, and lets it run again.
func (r *Run) captureRunning() (*vm.Capture, error) {
	if err := r.vm.FlushAhead(r.ctx); err != nil {
		return nil, err
	}
	began := time.Now()
	capture, err := r.vm.Capture(r.ctx, true)
	err = errors.Join(err, r.vm.Thaw(r.ctx))
	monitor.FrozenSeconds.Observe(time.Since(began).Seconds())
	return capture, err
}

// sync opens a snapshot. It takes only the steps that ended before the sync
// began, so its disks alone hold all that it acknowledges.
func (a *actor) sync(r *Run) *upload {
	if len(r.steps) > 0 {
		return a.syncWithin(r, stepSync)
	}
	return a.syncWithin(r, briefSync)
}

func (a *actor) syncWithin(r *Run, limit time.Duration) *upload {
	u := &upload{steps: r.steps, processes: a.view.State.Bequest(), done: make(chan struct{})}
	r.steps = nil
	u.owner, u.settled = r.uploads.snapshot(a.view.Sequence())
	for _, st := range u.steps {
		u.processes = slices.DeleteFunc(u.processes, func(p schemas.Inherited) bool { return p.ID == st.ends })
	}
	if u.unsynced = r.vm.Sync(r.ctx, limit); u.unsynced == nil {
		u.listeners = r.listeners(u.processes)
	}
	u.snapshot = schemas.Snapshot{
		Memory: true, Platform: a.host.self.Platform, Through: a.view.Sequence(),
		Unsynced: u.unsynced != nil, TakenAt: time.Now().UTC(),
	}
	return u
}

func (u *upload) store(r *Run, capture *vm.Capture) {
	defer close(u.done)
	failpoint.Reach("captured")
	began := time.Now()
	u.snapshot.Manifest, u.err = capture.Upload(r.ctx, u.owner, manifest.Bequeath(u.processes, u.listeners)...)
	monitor.SnapshotSeconds.Observe(time.Since(began).Seconds())
	failpoint.Reach("uploaded")
}

// storeNow uploads a capture, unless that has failed with err, and commits the
// steps that it holds.
func (a *actor) storeNow(r *Run, u *upload, capture *vm.Capture, err error) error {
	if err == nil {
		u.store(r, capture)
		err = u.err
	}
	if err != nil {
		a.abandon(r, u, err)
		return err
	}
	if r.stored = u; len(u.steps) == 0 {
		return nil
	}
	return a.commitSteps(r, u, func(s sandbox.State) sandbox.Change { return s.Checkpoint(schemas.ReasonStep, u.snapshot) })
}

// trim has what the guest has freed left out of the next snapshot.
func (r *Run) trim(memory bool) {
	trim := r.vm.TrimDisks
	if r.trimmedAt = time.Now(); memory {
		trim = r.vm.Trim
	}
	if err := trim(r.ctx); err != nil && !r.over() {
		r.actor.logger.Warn("could not trim the guest's free space", "error", err)
	}
}

// abandon gives up a snapshot. Its pages carry over into the next.
func (a *actor) abandon(r *Run, u *upload, err error) {
	if err = r.translate(err); !errors.Is(err, ErrMoved) {
		a.logger.Warn("checkpoint failed", "error", err)
		monitor.SnapshotFailures.Inc()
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
	r.stored = u
	reason := schemas.ReasonPeriodic
	if len(u.steps) > 0 {
		reason = schemas.ReasonStep
	}
	err := a.commitSteps(r, u, func(s sandbox.State) sandbox.Change { return s.Checkpoint(reason, u.snapshot) })
	if err != nil && !errors.Is(err, ErrMoved) {
		a.logger.Warn("checkpoint failed", "error", err)
	}
	r.merger.Start(r.ctx)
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

// snapshotBoot stores a snapshot of a run that has just booted, and leaves its
// commit to the caller.
func (a *actor) snapshotBoot(r *Run) (schemas.Snapshot, error) {
	u := a.sync(r)
	u.processes = slices.DeleteFunc(u.processes, func(p schemas.Inherited) bool { return !p.Restart })
	capture, err := r.captureRunning()
	err = a.storeNow(r, u, capture, err)
	return u.snapshot, err
}
