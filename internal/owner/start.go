package owner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// loadPatience bounds reading a manifest and the indexes that it lists.
	loadPatience = 2 * time.Minute
	// bootPatience and restorePatience bound a guest's first answer.
	bootPatience    = 2 * time.Minute
	restorePatience = 45 * time.Second
	warmPatience    = 10 * time.Second
)

// Creation describes a new sandbox.
type Creation struct {
	UID   string
	Spec  schemas.Spec
	Image schemas.Snapshot
}

// Create logs a sandbox and boots it. One that cannot boot is deleted again.
func (h *Host) Create(ctx context.Context, address schemas.Address, cause sandbox.Cause, c Creation) (sandbox.State, error) {
	return do(ctx, h, address, func(a *actor) (sandbox.State, error) {
		if err := a.refresh(); err != nil {
			return sandbox.State{}, err
		}
		a.settle()
		s := a.view.State
		if s.Exists() {
			return s, ErrMoved
		}
		change := s.Create(c.UID, c.Spec, c.Image, h.self.Name, h.self.Incarnation)
		r, err := a.claim(sandbox.State{Spec: c.Spec, Snapshot: c.Image}.Needs(true), cause, change)
		if err != nil {
			return s, err
		}
		if err = a.start(r, cause, schemas.ReasonRequested, true); err != nil && !errors.Is(err, ErrMoved) {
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
			a.undo(r, w.Cause, func(s sandbox.State) sandbox.Change { return s.Release(failureOf(err)) })
			return nil, err
		}
		return r, nil
	})
}

// claim names the sandbox in the lease and then appends the claiming change.
func (a *actor) claim(needs sandbox.Needs, cause sandbox.Cause, change sandbox.Change) (*Run, error) {
	a.held = true
	err := a.host.Lease.Hold(a.host.ctx, a.address, needs.Memory, func(self schemas.Host) error {
		if self.State != schemas.HostAlive {
			return ErrMoved
		}
		return needs.Fits(self)
	})
	if err == nil {
		err = a.append(cause, change)
	}
	if err != nil {
		return nil, err
	}
	failpoint.Reach("claimed")
	return a.newRun(), nil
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
	switch code := schemas.CodeOf(err); code {
	case schemas.CodeCorrupt:
		return schemas.ReasonDamage, err.Error()
	case schemas.CodeIncompatible, schemas.CodeNoCapacity:
		return schemas.ReasonStartFailed, err.Error()
	default:
		return schemas.ReasonStartFailed, fmt.Sprintf("the guest did not come up (%s): the host's own log has the cause", code)
	}
}

// start brings up a claimed sandbox that was at rest, and logs that it runs.
func (a *actor) start(r *Run, cause sandbox.Cause, reason string, cold bool) error {
	if err := a.bringUp(r, cold); err != nil {
		return err
	}
	// Saving a fresh boot now keeps its whole memory out of the first step.
	var booted *schemas.Snapshot
	if cold {
		r.warm()
		if snapshot, err := a.snapshotNow(r); err == nil {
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

// warm runs an empty shell command, so that the shell and the C library are in
// the boot's snapshot and not in that of the first step. An image may lack both.
func (r *Run) warm() {
	ctx, cancel := context.WithTimeout(r.ctx, warmPatience)
	defer cancel()
	spec := guestproto.Spec{ID: "warm", Argv: []string{"/bin/sh", "-c", ":"}}
	if r.vm.Guest.Start(ctx, spec) == nil {
		_, _ = r.vm.Guest.Wait(ctx, spec.ID)
	}
	_ = r.forget(spec.ID)
}

// bringUp leaves r with a running guest that knows the time and who it is.
func (a *actor) bringUp(r *Run, cold bool) (err error) {
	defer func() {
		if cause := r.cause(); err != nil && cause != nil {
			err = cause
		}
		if err != nil && !errors.Is(err, ErrMoved) {
			a.logger.Error("could not start the guest", "error", err)
		}
	}()
	s := a.view.State
	env, err := a.load(r, cold)
	if err != nil {
		return err
	}
	stop := context.AfterFunc(r.vm.Context(), func() { r.end(context.Cause(r.vm.Context())) })
	context.AfterFunc(r.ctx, func() {
		stop()
		a.nudge()
	})
	if err := r.vm.Thaw(r.ctx); err != nil {
		return err
	}
	patience, silence := restorePatience, "the restored guest does not answer: `resume --cold` boots its disks instead"
	if cold {
		patience, silence = bootPatience, "the guest did not finish booting"
	}
	ctx, cancel := a.host.Lease.WithTimeout(r.ctx, patience, schemas.Errorf(schemas.CodeUnavailable, "%s", silence))
	defer cancel()
	err = r.vm.Guest.Init(ctx, guestproto.Init{Hostname: a.address.Name, UID: s.UID, Epoch: r.epoch, Env: env})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// load gives r a frozen VM, and returns the sandbox's environment.
func (a *actor) load(r *Run, cold bool) (map[string]string, error) {
	s, store := a.view.State, a.host.Store
	ctx, cancel := a.host.Lease.WithTimeout(r.ctx, loadPatience, nil)
	defer cancel()
	var created record.Request
	if s.Spec.Env != "" {
		err := persist(ctx, func() (err error) {
			created, err = record.GetRequest(ctx, store, s.Spec.Env)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	if f := a.frozen; f != nil && !cold && f.manifest == s.Snapshot.Manifest && f.vm.Context().Err() == nil {
		r.vm, a.frozen = f.vm, nil
		return created.Env, nil
	}
	a.dropFrozen()
	return created.Env, persist(ctx, func() error {
		m, err := manifest.Get(ctx, store, s.Snapshot.Manifest)
		if err != nil {
			return err
		}
		var v *vm.VM
		if v, err = a.host.Launcher.Launch(ctx, s.Spec, m, cold); err == nil {
			r.vm = v
		}
		return err
	})
}

// serve opens r to commands, once the log says that it runs.
func (a *actor) serve(r *Run) {
	r.checkpointAt = time.Now().Add(a.host.Interval)
	a.reconcile(r)
	r.publish(a.view.State)
	a.logger.Info("running", "epoch", r.epoch, "reason", a.view.State.Reason)
}
