package owner

import (
	"context"
	"errors"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/record"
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
// After a cold boot its services run too.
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
	r.trimmedAt, r.merger = time.Now(), &vm.Merger{VM: r.vm, Upload: r.uploads.begin, Failed: func(err error) {
		a.logger.Warn("could not merge layers", "error", err)
	}}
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
	r.env, r.drives, r.egress = s.Spec.Env, s.Spec.Drives, s.Spec.Egress
	a.admit(r)
	go r.relay(s.Base + r.epoch)
	err = r.vm.Guest.Init(ctx, r.identity(s, env))
	if err == nil {
		r.network, err = a.connect(ctx, r)
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err == nil && cold {
		a.startServices(r)
	}
	return err
}

// load gives r a frozen VM, and returns the sandbox's environment.
func (a *actor) load(r *Run, cold bool) (map[string]string, error) {
	s, store := a.view.State, a.host.Store
	ctx, cancel := a.host.Lease.WithTimeout(r.ctx, loadPatience, nil)
	defer cancel()
	var env map[string]string
	err := persist(ctx, func() (err error) {
		env, err = record.GetEnv(ctx, store, s.Spec.Env)
		return err
	})
	if err != nil {
		return nil, err
	}
	if f := a.frozen; f != nil { // the claim has found that it fits
		r.vm, a.frozen = f.vm, nil
		return env, nil
	}
	return env, persist(ctx, func() error {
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
