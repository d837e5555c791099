// Package vm joins a VMM, the block files under it and the link to its guest
// into one thing that can be launched from a manifest and captured into one.
// It knows nothing of the log.
package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/blockfile"
	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// vmmPatience bounds each request to a VMM. It may have gigabytes to write out.
	vmmPatience = 2 * time.Minute
	// exitPatience is ample for a killed VMM that waits on nothing.
	exitPatience = 5 * time.Second
)

var (
	errClosed  = errors.New("the VM was closed")
	errVMMHung = schemas.Errorf(schemas.CodeUnavailable, "the VMM did not answer for %v", vmmPatience)
	launches   atomic.Uint64
)

// Launcher starts the VMs of one host incarnation.
type Launcher struct {
	Driver vmm.Driver
	Store  *objectstore.Store
	Files  *blockfile.FS
	Fence  *lease.Fence
	// Dir gets a folder for each VM.
	Dir string
}

// VM is one guest on this host.
type VM struct {
	// Guest may be used by any goroutine; the methods by one at a time.
	Guest *guestlink.Client

	launcher *Launcher
	source   manifest.Manifest
	machine  vmm.Machine
	memory   *blockfile.File
	disks    []*blockfile.File
	files    []*blockfile.File // all that are its own
	saved    *blockfile.Shared // the memory that it was restored from, if the VMM shares that
	restored blockFile         // whichever of memory and saved the VMM reads; nil after a boot
	window   *window           // nil unless it was booted with drives
	dir      string
	unguard  func()

	ctx  context.Context
	fail context.CancelCauseFunc
}

// Launch returns a frozen VM that has not run yet: the one saved in source or,
// if cold, one that will boot from its disks. It waits for no page of any blob.
func (l *Launcher) Launch(ctx context.Context, spec schemas.Spec, source manifest.Manifest, cold bool) (_ *VM, err error) {
	name := strconv.FormatUint(launches.Add(1), 10)
	v := &VM{launcher: l, source: source, dir: filepath.Join(l.Dir, name)}
	v.ctx, v.fail = context.WithCancelCause(context.Background())
	defer func() {
		if err != nil {
			err = v.explain(err)
			v.Close()
		}
	}()
	if err := os.Mkdir(v.dir, 0o700); err != nil {
		return nil, err
	}

	blobs := append([]objectstore.Blob{source.Memory}, source.Disks...)
	blobs[1].Size = max(blobs[1].Size, int64(spec.Disk)) // the guest grows its root as it boots
	if cold {
		blobs[0] = objectstore.Blob{Size: int64(spec.Memory)}
		blobs = append(blobs, source.Kernel, source.Initrd)
	}
	if err := v.open(ctx, name, blobs, !cold && l.Driver.SharesMemory()); err != nil {
		return nil, err
	}
	v.memory, v.disks = v.files[0], v.files[1:1+len(source.Disks)]

	if !cold {
		v.followTrail()
	}
	cfg := vmm.Config{Dir: v.dir, CPUs: spec.CPUs, MemorySize: int64(spec.Memory), Memory: v.memory.Path()}
	for _, disk := range v.disks {
		cfg.Disks = append(cfg.Disks, disk.Path())
	}
	if (cold && len(spec.Drives) > 0) || (!cold && source.Window) {
		if v.window, err = openWindow(v.dir + ".window"); err != nil {
			return nil, err
		}
		cfg.Disks = append(cfg.Disks, v.window.file.Name())
	}
	if boot := v.files[1+len(v.disks):]; cold {
		cfg.Kernel, cfg.Initrd = boot[0].Path(), boot[1].Path()
	} else {
		cfg.State = source.Device
	}
	if v.saved != nil {
		cfg.SavedMemory = v.saved.Path()
	}
	if err := v.start(ctx, cfg); err != nil {
		return nil, err
	}
	return v, nil
}

func (v *VM) open(ctx context.Context, name string, blobs []objectstore.Blob, shareMemory bool) error {
	v.files = make([]*blockfile.File, len(blobs))
	g, ctx := errgroup.WithContext(ctx)
	for i, blob := range blobs {
		g.Go(func() error {
			f, err := v.launcher.Files.Open(ctx, fmt.Sprintf("%s-%d", name, i), blob)
			v.files[i] = f
			return err
		})
	}
	if shareMemory {
		g.Go(func() (err error) {
			v.saved, err = v.launcher.Files.Share(ctx, v.source.Memory)
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	for _, f := range v.used() {
		go v.failWhen(f.Failed(), f.Err)
	}
	return nil
}

// blockFile is what the VM's own files and a shared one have in common.
type blockFile interface {
	Failed() <-chan struct{}
	Err() error
	Trail() blockfile.Trail
	Follow(blockfile.Trail)
	Close()
}

// used returns every file that has been opened for the VMM.
func (v *VM) used() (files []blockFile) {
	for _, f := range v.files {
		if f != nil {
			files = append(files, f)
		}
	}
	if v.saved != nil {
		files = append(files, v.saved)
	}
	return files
}

func (v *VM) start(ctx context.Context, cfg vmm.Config) error {
	ctx, cancel := v.launcher.Fence.WithTimeout(ctx, vmmPatience, errVMMHung)
	defer cancel()
	// A VMM that waits on a read cannot even be killed until the read fails.
	defer context.AfterFunc(ctx, v.closeFiles)()
	machine, err := v.launcher.Driver.Start(ctx, cfg)
	if err != nil {
		return fmt.Errorf("start the VMM: %w", err)
	}
	v.machine, v.unguard = machine, v.launcher.Fence.Guard(machine)
	v.Guest = guestlink.New(machine.Dial)
	go v.failWhen(machine.Done(), machine.Err)
	// A guest must not run on, and be saved, after it has been shown an error.
	context.AfterFunc(v.ctx, machine.Kill)
	return nil
}

func (v *VM) failWhen(done <-chan struct{}, why func() error) {
	select {
	case <-done:
		v.fail(v.explain(why()))
	case <-v.ctx.Done():
	}
}

// explain prefers a file's failure to err, which is then only its symptom.
func (v *VM) explain(err error) error {
	for _, f := range v.used() {
		if f.Err() != nil {
			return f.Err()
		}
	}
	return err
}

// Context ends when the VM can no longer run. Its cause says why.
func (v *VM) Context() context.Context { return v.ctx }

// Volumes lists where the guest is to mount the disks after its root.
func (v *VM) Volumes() []string { return v.source.Paths() }

// Listened reports whether a service had a port open in the VM's source.
func (v *VM) Listened(id string) bool {
	return slices.ContainsFunc(v.source.Processes, func(p manifest.Process) bool { return p.ID == id && p.Listened })
}

// Thaw lets the VM run. If it fails the VM is lost.
func (v *VM) Thaw(ctx context.Context) error {
	ctx, cancel := v.launcher.Fence.WithTimeout(ctx, vmmPatience, errVMMHung)
	defer cancel()
	if err := v.machine.Thaw(ctx); err != nil {
		v.fail(v.explain(fmt.Errorf("thaw the VM: %w", err)))
		return context.Cause(v.ctx)
	}
	return nil
}

// Close kills the VMM and frees all that the VM held.
func (v *VM) Close() {
	v.noteTrail()
	v.fail(errClosed)
	if v.machine != nil {
		v.machine.Kill()
		v.unguard()
		v.Guest.Close()
	}
	v.closeFiles()
	if v.machine != nil {
		v.awaitExit()
	}
	v.window.close()
	_ = os.RemoveAll(v.dir) // the host's temporary folder goes with the agent anyway
}

// awaitExit waits for a killed VMM, but not for one that is held up by a read of
// memory that other VMs keep open. That exits once NATS is back or they are
// closed too, and runs nothing until then.
func (v *VM) awaitExit() {
	var heldUp <-chan time.Time
	if v.saved != nil {
		heldUp = time.After(exitPatience)
	}
	select {
	case <-v.machine.Done():
	case <-heldUp:
	}
}

func (v *VM) closeFiles() {
	for _, f := range v.used() {
		f.Close()
	}
}
