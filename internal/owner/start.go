package owner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/quota"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// Creation describes a new sandbox.
type Creation struct {
	// After is the sequence of the name's log on which the caller decided.
	After uint64
	UID   string
	Spec  schemas.Spec
	From  sandbox.Start
	// Confirm is called once the sandbox is in the log. It fails unless the image
	// or the pin that From came from is still there, so that at no time could
	// its objects have been collected.
	Confirm func(context.Context) error
}

// refused marks an error whose words are fit for the log.
type refused struct{ error }

func (r refused) Unwrap() error { return r.error }

// Create logs a sandbox and boots it. One that cannot boot is deleted again.
func (h *Host) Create(ctx context.Context, address schemas.Address, cause sandbox.Cause, c Creation) (sandbox.State, error) {
	return do(ctx, h, address, func(a *actor) (sandbox.State, error) {
		if err := a.refresh(); err != nil {
			return sandbox.State{}, err
		}
		a.settle()
		s := a.view.State
		if s.Exists() || s.Sequence != c.After {
			return s, ErrMoved
		}
		change := s.Create(c.UID, c.Spec, c.From, h.self.Name, h.self.Incarnation)
		r, err := a.claim(sandbox.State{Spec: c.Spec, Snapshot: c.From.Snapshot}.Needs(false), cause, change)
		if err != nil {
			return s, err
		}
		if err = persist(r.ctx, func() error { return c.Confirm(r.ctx) }); err != nil {
			err = refused{r.translate(err)}
		} else {
			err = a.start(r, cause, schemas.ReasonRequested, !c.From.Snapshot.Memory)
		}
		if err != nil && !errors.Is(err, ErrMoved) {
			a.undo(r, cause, func(s sandbox.State) sandbox.Change { return s.Delete(failureOf(err)) })
		}
		return a.view.State, err
	})
}

// Wake describes a start of a sandbox that exists.
type Wake struct {
	// Seen is the state on which the caller decided. If another host's claim
	// is in it, the caller has found that host dead.
	Seen sandbox.State
	// LastAlive is when that host last renewed its lease.
	LastAlive time.Time
	Cause     sandbox.Cause
	Reason    string
	Cold      bool
}

// Wake resumes, boots or recovers a sandbox here, unless it runs here already.
func (h *Host) Wake(ctx context.Context, address schemas.Address, w Wake) (*Run, error) {
	return do(ctx, h, address, func(a *actor) (*Run, error) {
		if err := a.refresh(); err != nil {
			return nil, err
		}
		a.settle()
		if r := a.current.Load(); r != nil {
			return r, nil
		}
		s := a.view.State
		switch {
		case s.UID != w.Seen.UID || s.Status != w.Seen.Status || s.LastOwner != w.Seen.LastOwner || (s.Claimed() && s.Owner != w.Seen.Owner):
			return nil, ErrMoved
		case s.Status == schemas.StateRunning && a.mine():
			return a.recover(w.Cause.Unkeyed(), a.ownFailure())
		case s.Status == schemas.StateRunning:
			return a.recover(w.Cause.Unkeyed(), sandbox.Failure{Reason: schemas.ReasonHostLost, Host: s.Owner.Host, LastAlive: w.LastAlive})
		}
		r, err := a.claim(s.Needs(w.Cold), w.Cause.Unkeyed(), s.Claim(h.self.Name, h.self.Incarnation))
		if err != nil {
			return nil, err
		}
		if err = a.start(r, w.Cause, w.Reason, w.Cold || !s.Snapshot.Memory); err != nil {
			err = r.suspectServices(err)
			a.undo(r, w.Cause, func(s sandbox.State) sandbox.Change {
				if _, taken := errors.AsType[*attach.Refusal](err); taken {
					return s.Delete(failureOf(err)) // as the create would have, had its host lived
				}
				return s.Release(failureOf(err))
			})
			return nil, err
		}
		return r, nil
	})
}

// claim names the sandbox in the lease and then appends the claiming change.
func (a *actor) claim(needs sandbox.Needs, cause sandbox.Cause, change sandbox.Change) (*Run, error) {
	a.reclaimFrozen(needs.Saved != nil)
	if change.Data.Mapped = a.mapping(*change.Data.Snapshot, needs.Saved == nil); a.frozen != nil {
		change.Data.Mapped = a.frozen.mapped
	}
	had := a.mine()
	a.held = true
	err := a.host.Lease.Hold(a.host.ctx, a.address, needs.Memory, func(self schemas.Host) error {
		if self.State != schemas.HostAlive {
			return ErrMoved
		}
		self.Drained = self.Drained && !had // one that is still here has to run, to be moved
		return needs.Fits(self)
	})
	var ticket quota.Ticket
	if err == nil {
		err = persist(a.host.ctx, func() (err error) {
			ticket, err = a.host.Quotas.Admit(a.host.ctx, a.address, a.view.State, needs.Memory)
			return err
		})
	}
	if err == nil {
		failpoint.Reach("admitted")
		err = a.append(cause, change)
	}
	if err != nil {
		return nil, err
	}
	failpoint.Reach("claimed")
	a.host.makeRoom()
	r := a.newRun()
	r.ticket = ticket
	return r, nil
}

// mapping returns the manifest whose memory a new VM would go on reading,
// whatever becomes of its own layers.
func (a *actor) mapping(snapshot schemas.Snapshot, cold bool) string {
	if cold || !snapshot.Memory || !a.host.Launcher.Driver.SharesMemory() {
		return ""
	}
	return snapshot.Manifest
}

// undo ends a run that did not start. If even that cannot be logged, settle
// goes on trying.
func (a *actor) undo(r *Run, cause sandbox.Cause, decide func(sandbox.State) sandbox.Change) {
	a.endRun()
	if err := a.commit(r, cause.Unkeyed(), decide); err != nil && !errors.Is(err, ErrMoved) {
		a.logger.Error("could not log a failed start", "error", err)
	}
}

// failureOf gives the reason and detail for an event. Other errors than these
// may quote the guest's console, which must stay out of the log.
func failureOf(err error) (reason, detail string) {
	_, taken := errors.AsType[*attach.Refusal](err)
	_, gone := errors.AsType[refused](err)
	switch code := schemas.CodeOf(err); {
	case code == schemas.CodeCorrupt:
		return schemas.ReasonDamage, err.Error()
	case taken, gone, code == schemas.CodeIncompatible, code == schemas.CodeNoCapacity:
		return schemas.ReasonStartFailed, err.Error()
	default:
		return schemas.ReasonStartFailed, fmt.Sprintf("the guest did not come up (%s): the host's own log has the cause", code)
	}
}

// start brings up a claimed sandbox that was at rest, and logs that it runs.
func (a *actor) start(r *Run, cause sandbox.Cause, reason string, cold bool) error {
	if err := persist(r.ctx, func() error { return a.host.Quotas.Confirm(r.ctx, r.ticket) }); err != nil {
		return r.translate(err)
	}
	if err := a.takeVolumes(r, cause); err != nil {
		return r.translate(err)
	}
	if err := a.bringUp(r, cold); err != nil {
		return err
	}
	// Saving a fresh boot now keeps its whole memory out of the first step.
	var booted *schemas.Snapshot
	if cold {
		r.warm()
		if snapshot, err := a.snapshotBoot(r); err == nil {
			booted = &snapshot
		} else if !r.over() {
			a.logger.Warn("could not save the booted guest", "error", err)
		}
	}
	if err := r.cause(); err != nil {
		return err
	}
	if err := a.commit(r, cause, func(s sandbox.State) sandbox.Change { return s.Start(reason, cold, booted) }); err != nil {
		return err
	}
	a.serve(r)
	return nil
}

// serve opens r to commands, once the log says that it runs.
func (a *actor) serve(r *Run) {
	r.checkpointAt = time.Now().Add(a.host.Interval)
	a.reconcile(r)
	r.publish(a.view.State)
	go r.pauseWhenIdle()
	a.logger.Info("running", "epoch", r.epoch, "reason", a.view.State.Reason)
}
