// Package examine looks at snapshots, in VMs that have no network and whose
// writes are dropped.
//
// Disks come from hostile guests, so the host never parses them, and it trusts
// the VM that does no more than any other guest.
//
// Errors carry a code:
//
//   - CodeCorrupt: a layer is damaged. The error is the store's, and names the object.
//   - CodeUnavailable: the store or the guest did not answer, or the context ended.
//   - CodeIncompatible: the snapshot's initrd lacks the tool, or its memory does not load here.
//
// Errors may quote the guest's console or its files' names.
package examine

import (
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// loadPatience bounds reading the indexes of the layers and starting the VMM.
	loadPatience = 2 * time.Minute
	bootPatience = 2 * time.Minute
	syncPatience = 2 * time.Minute
)

// restorePatience bounds a restored guest's first answer. Tests shorten it.
var restorePatience = 45 * time.Second

// Resume restores the saved memory of m, or if cold boots its disks, and checks
// that the guest takes init and can sync.
func Resume(ctx context.Context, l *vm.Launcher, spec schemas.Spec, m manifest.Manifest, cold bool, init guestproto.Init) error {
	if !cold && len(m.Device) == 0 {
		return schemas.Errorf(schemas.CodeInvalid, "the snapshot has no saved memory to restore")
	}
	return with(ctx, l, spec, m, cold, init, func(ctx context.Context, v *vm.VM) error {
		return because(ctx, v.Sync(ctx, syncPatience))
	})
}

// with brings up a guest and closes it after use, whose context ends with the VM.
func with(ctx context.Context, l *vm.Launcher, spec schemas.Spec, m manifest.Manifest, cold bool, init guestproto.Init,
	use func(context.Context, *vm.VM) error,
) error {
	if len(m.Disks) == 0 {
		return schemas.Errorf(schemas.CodeInvalid, "the snapshot has no disk")
	}
	var v *vm.VM
	err := within(ctx, l, loadPatience, "the snapshot did not load", func(ctx context.Context) (err error) {
		v, err = l.Launch(ctx, spec, m, cold)
		return err
	})
	if err != nil {
		return err
	}
	defer v.Close()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer context.AfterFunc(v.Context(), func() { end(context.Cause(v.Context())) })()

	if err := v.Thaw(ctx); err != nil {
		return because(ctx, err)
	}
	patience, silence := restorePatience, "the restored guest did not answer"
	if cold {
		patience, silence = bootPatience, "the guest did not finish booting"
	}
	if err := within(ctx, l, patience, silence, func(ctx context.Context) error { return v.Guest.Init(ctx, init) }); err != nil {
		return err
	}
	return use(ctx, v)
}

// within gives a step a deadline, after which the error begins with silence.
func within(ctx context.Context, l *vm.Launcher, patience time.Duration, silence string, step func(context.Context) error) error {
	ctx, cancel := l.Fence.WithTimeout(ctx, patience, schemas.Errorf(schemas.CodeUnavailable, "%s in %v", silence, patience))
	defer cancel()
	return because(ctx, step(ctx))
}

// because prefers the reason why ctx ended to err, which is then only its symptom.
func because(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil && schemas.CodeOf(err) != schemas.CodeCorrupt {
		return context.Cause(ctx)
	}
	return err
}
