package owner

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/monitor"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// mendAgain is the pause after a failed attempt to mend a claim with no VM.
const mendAgain = 2 * time.Second

// actor is one sandbox on this host. Only its loop touches the fields below
// current.
type actor struct {
	host    *Host
	address schemas.Address
	logger  *slog.Logger
	inbox   chan func()
	nudged  chan struct{}
	callers int // guarded by host.mu
	// commands counts those in flight, and attendedAt is when the last one ended.
	commands   atomic.Int64
	attendedAt atomic.Pointer[time.Time]

	// current is set from a claim until its VM is gone.
	current atomic.Pointer[Run]

	view events.View[sandbox.State]
	// held says that the lease names the sandbox.
	held bool
	// stale says that view may lag, since something happened that is not in it.
	stale  bool
	mendAt time.Time
	// loss is why the last VM ended unasked, and lostAt when.
	loss   error
	lostAt time.Time
	frozen *frozenVM
}

func newActor(h *Host, address schemas.Address) *actor {
	return &actor{
		host: h, address: address, logger: h.Logger.With("sandbox", address.Key()),
		inbox: make(chan func()), nudged: make(chan struct{}, 1), view: h.Log.Start(address),
	}
}

func (a *actor) nudge() {
	select {
	case a.nudged <- struct{}{}:
	default:
	}
}

func (a *actor) loop() {
	defer a.dropFrozen()
	defer a.endRun()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var uploaded <-chan struct{}
		r := a.current.Load()
		if r != nil && r.upload != nil {
			uploaded = r.upload.done
		}
		select {
		case <-a.host.ctx.Done():
			return
		case op := <-a.inbox:
			op()
		case <-uploaded:
			a.finishCheckpoint(r)
		case <-a.nudged:
		case <-timer.C:
		}
		a.settle()
		if r = a.current.Load(); r != nil {
			a.checkpointIfDue(r)
		} else if !a.held && a.frozen == nil && a.host.retire(a) {
			return
		}
		timer.Reset(time.Until(a.nextDeadline()))
	}
}

func (a *actor) nextDeadline() time.Time {
	switch r := a.current.Load(); {
	case r != nil && r.upload == nil:
		return r.checkpointAt
	case r == nil && a.held:
		return a.mendAt
	case a.frozen != nil:
		return a.frozen.until
	default:
		return time.Now().Add(time.Hour)
	}
}

// settle makes this host agree with the log after anything has happened: no VM
// without a claim, and no claim without a VM.
func (a *actor) settle() {
	if a.host.ctx.Err() != nil {
		return
	}
	if r := a.current.Load(); r != nil && (r.over() || !a.owns(r)) {
		a.loss, a.lostAt, a.stale = r.cause(), time.Now().UTC(), true
		if a.loss != nil && !errors.Is(a.loss, ErrMoved) {
			a.logger.Warn("the VM is lost", "error", a.loss)
		}
		a.endRun()
	}
	if a.held && a.current.Load() == nil && !time.Now().Before(a.mendAt) {
		if err := a.mend(); err != nil && !errors.Is(err, ErrMoved) {
			a.logger.Error("could not settle a claim", "error", err)
			a.stale, a.mendAt = true, time.Now().Add(mendAgain)
		}
	}
	if a.held && !a.stale && !a.mine() {
		a.held = false
		a.host.Lease.Drop(a.address)
	}
	a.settleFrozen()
	if r := a.current.Load(); r != nil {
		if egress := a.view.State.Spec.Egress; egress != r.egress {
			r.egress = egress
			r.network.enforce(egress)
		}
		a.admit(r)
		r.publish(a.view.State)
	}
}

// mend finishes or undoes a claim of this host's that has no VM.
func (a *actor) mend() error {
	if a.stale {
		if err := a.refresh(); schemas.CodeOf(err) == schemas.CodeCorrupt {
			// Only rm or repair can go on from here, and the first command
			// after a repair brings the sandbox back.
			a.view, a.stale = a.host.Log.Start(a.address), false
			return nil
		} else if err != nil {
			return err
		}
	}
	switch s := a.view.State; {
	case !a.mine():
		return nil
	case s.Status != schemas.StateRunning:
		return a.append(sandbox.Cause{}, s.Release(schemas.ReasonStartFailed, ""))
	default:
		_, err := a.recover(sandbox.Cause{}, a.ownFailure())
		return err
	}
}

func (a *actor) owns(r *Run) bool {
	return a.view.State.Owner.Epoch == r.epoch || failpoint.Planted("unfenced")
}

func (a *actor) mine() bool { return a.view.State.Owner.Incarnation == a.host.self.Incarnation }

func (a *actor) refresh() error {
	view, err := a.host.Log.Refresh(a.host.ctx, a.view)
	if schemas.CodeOf(err) == schemas.CodeCorrupt && a.view.Sequence() > 0 {
		// A log that is whole but no longer extends this view has lost its
		// tail. It is still the truth, and the VM has run ahead of it.
		if view, err = a.host.Log.Load(a.host.ctx, a.address); err == nil && view.Sequence() < a.view.Sequence() {
			a.logger.Error("the log has lost its newest events", "had", a.view.Sequence(), "has", view.Sequence())
			if r := a.current.Load(); r != nil {
				r.end(errors.New("the log has lost its newest events"))
			}
		}
	}
	if err == nil {
		a.view, a.stale = view, false
	}
	return err
}

// append stores a change that was decided on the present view. If that view was
// not the newest, or the key has been used, the error is ErrMoved. It waits
// for a valid lease, so a host that has been fenced commits nothing.
func (a *actor) append(cause sandbox.Cause, change sandbox.Change) error {
	if a.used(cause) {
		return ErrMoved
	}
	if r, d := a.current.Load(), &change.Data; r != nil && r.stored != nil && d.Snapshot != nil && d.Snapshot.Manifest == r.stored.snapshot.Manifest {
		d.Settled = r.stored.settled
	}
	e, err := change.Event(cause)
	if err != nil {
		return err
	}
	if a.host.Lease.Await(a.host.ctx) != nil {
		return ErrMoved
	}
	view, err := a.host.Log.Append(a.host.ctx, a.view, e)
	if errors.Is(err, events.ErrConflict) || schemas.CodeOf(err) == schemas.CodeCorrupt {
		before := a.view.Sequence()
		if err := a.refresh(); err != nil {
			a.stale = true
			return err
		}
		if a.view.Sequence() != before {
			return ErrMoved
		}
	}
	if err != nil {
		return err
	}
	a.view = view
	monitor.SandboxEvents.WithLabelValues(change.Type).Inc()
	return nil
}

// used reports whether the command behind cause has been settled already.
func (a *actor) used(cause sandbox.Cause) bool {
	if cause.Key == nil {
		return false
	}
	s := a.view.State
	c := s.CommandByKey(cause.Key.Hash)
	return s.ProcessByKey(cause.Key.Hash) != nil || (c != nil && !c.Pending)
}

// commit appends as the owner of r. After a conflict it decides again, as long
// as the epoch is still r's.
func (a *actor) commit(r *Run, cause sandbox.Cause, decide func(sandbox.State) sandbox.Change) error {
	return a.commitChecked(r, cause, func(sandbox.State) error { return nil }, decide)
}

// commitChecked is commit for a change that a state may refuse.
func (a *actor) commitChecked(r *Run, cause sandbox.Cause, check func(sandbox.State) error, decide func(sandbox.State) sandbox.Change) error {
	for a.owns(r) && !a.used(cause) && a.host.ctx.Err() == nil {
		if err := check(a.view.State); err != nil {
			return err
		}
		if err := a.append(cause, decide(a.view.State)); !errors.Is(err, ErrMoved) {
			return err
		}
	}
	return ErrMoved
}

// persist repeats op while NATS is away. ctx should run on the lease's clock.
func persist(ctx context.Context, op func() error) error {
	for {
		if err := op(); schemas.CodeOf(err) != schemas.CodeUnavailable || !wait.For(ctx, 200*time.Millisecond) {
			return err
		}
	}
}
