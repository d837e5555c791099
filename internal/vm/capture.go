package vm

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/blockfile"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// pingPatience is how long a guest may be silent before it counts as hung.
const pingPatience = 10 * time.Second

// ErrHung means that the guest agent does not answer at all.
var ErrHung = schemas.Errorf(schemas.CodeUnavailable,
	"the guest does not answer: it may be hung or out of memory (`stop` keeps its files, and the next command boots it)")

// Sync has the guest write out its caches. A guest that answers pings may take
// until limit; one that does not gives [ErrHung] sooner.
func (v *VM) Sync(ctx context.Context, limit time.Duration) error {
	fence := v.launcher.Fence
	ctx, stop := fence.WithTimeout(ctx, limit, schemas.Errorf(schemas.CodeUnavailable, "the guest did not finish syncing its disks in %v", limit))
	defer stop()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Second):
			}
			pingCtx, cancel := fence.WithTimeout(ctx, pingPatience, ErrHung)
			if v.Guest.Ping(pingCtx) != nil {
				giveUp(ErrHung)
			}
			cancel()
		}
	}()
	err := v.Guest.Sync(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Capture is a VM at one instant, not yet uploaded.
type Capture struct {
	store    *objectstore.Store
	manifest manifest.Manifest
	memory   *blockfile.Capture // nil if only the disks were captured
	disks    []*blockfile.Capture
}

// FlushAhead takes the pages that the guest has changed so far from the kernel, while the
// guest runs. That leaves few for which a [VM.Capture] has to keep it frozen.
func (v *VM) FlushAhead(ctx context.Context) error {
	ctx, cancel := v.launcher.Fence.WithTimeout(ctx, vmmPatience, errVMMHung)
	defer cancel()
	if err := blockfile.Flush(ctx, append(slices.Clip(v.disks), v.memory)...); err != nil {
		return v.explain(err)
	}
	return nil
}

// Capture freezes the VM and fixes its disks and, if asked, its memory. It does
// no network I/O. It leaves the VM frozen, also when it fails. The capture
// before it must not be uploading any more; whatever that one did not store is
// part of this one.
func (v *VM) Capture(ctx context.Context, memory bool) (*Capture, error) {
	ctx, cancel := v.launcher.Fence.WithTimeout(ctx, vmmPatience, errVMMHung)
	defer cancel()
	if err := v.machine.Freeze(ctx); err != nil {
		return nil, fmt.Errorf("freeze the VM: %w", err)
	}
	c := &Capture{store: v.launcher.Store, manifest: manifest.Manifest{Kernel: v.source.Kernel, Initrd: v.source.Initrd, Volumes: v.source.Volumes}}
	files := v.disks
	if memory {
		var err error
		if c.manifest.Device, err = v.machine.Save(ctx); err != nil {
			return nil, fmt.Errorf("save the VM's devices: %w", err)
		}
		files, c.manifest.Window = append(slices.Clip(files), v.memory), v.window != nil
		c.manifest.Trail = v.noteTrail()
	}
	if err := blockfile.Flush(ctx, files...); err != nil {
		return nil, v.explain(err)
	}
	// Nothing is saved of a guest that may have been shown a failed read.
	if err := v.explain(nil); err != nil {
		return nil, err
	}
	for _, disk := range v.disks {
		c.disks = append(c.disks, disk.Capture())
	}
	if memory {
		c.memory = v.memory.Capture()
	}
	return c, nil
}

// Upload stores the changed pages and then the manifest, whose id it returns.
// The VM may be running meanwhile. processes are those that ran in it.
func (c *Capture) Upload(ctx context.Context, owner string, processes ...manifest.Process) (string, error) {
	m := c.manifest
	m.Disks, m.Processes = make([]objectstore.Blob, len(c.disks)), processes
	if c.memory == nil {
		m = m.Cold()
	}
	g, layerCtx := errgroup.WithContext(ctx)
	upload := func(from *blockfile.Capture, to *objectstore.Blob) {
		g.Go(func() (err error) {
			*to, err = from.Upload(layerCtx, owner)
			return err
		})
	}
	for i, disk := range c.disks {
		upload(disk, &m.Disks[i])
	}
	if c.memory != nil {
		upload(c.memory, &m.Memory)
	}
	if err := g.Wait(); err != nil {
		return "", fmt.Errorf("store snapshot: %w", err)
	}
	return manifest.Put(ctx, c.store, owner, m)
}
