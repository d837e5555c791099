// Package rollback works out the snapshot that a sandbox goes back to, which is
// a checkpoint's root disk with the volumes that the sandbox has now.
package rollback

import (
	"context"
	"fmt"
	"slices"

	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Check finds what would fail a rollback, before the sandbox is disturbed.
func Check(ctx context.Context, store *objectstore.Store, s sandbox.State, req schemas.RollbackRequest) error {
	_, _, err := load(ctx, store, s, req.Checkpoint)
	return err
}

func load(ctx context.Context, store *objectstore.Store, s sandbox.State, name string) (schemas.Snapshot, manifest.Manifest, error) {
	snapshot, err := s.Choose(name)
	if err != nil {
		return snapshot, manifest.Manifest{}, err
	}
	m, err := manifest.Get(ctx, store, snapshot.Manifest)
	return snapshot, m, err
}

// Plan returns where s goes. It stores a manifest if the checkpoint's will not do.
func Plan(ctx context.Context, store *objectstore.Store, owner string, s sandbox.State, req schemas.RollbackRequest) (sandbox.Start, error) {
	snapshot, then, err := load(ctx, store, s, req.Checkpoint)
	if err != nil {
		return sandbox.Start{}, err
	}
	to := sandbox.Start{Snapshot: snapshot, Processes: then.Inherited()}
	if !snapshot.Memory {
		to.Cold = "the checkpoint holds no memory"
	} else if c, _ := s.FindCheckpoint(req.Checkpoint); c != nil && c.Shape != nil {
		to.Snapshot.Memory = false
		to.Cold = fmt.Sprintf("the sandbox has been resized, and the checkpoint's memory needs %d cpus, %v of memory and a disk of %v",
			c.Shape.CPUs, c.Shape.Memory, c.Shape.Disk)
	}
	if len(then.Volumes) == 0 && len(s.Spec.Volumes) == 0 {
		return to, nil // even from a newest snapshot that is damaged
	}
	now, err := manifest.Get(ctx, store, s.Snapshot.Manifest)
	if err != nil {
		return to, err
	}
	m, differs := combine(then, now, req.Volumes == schemas.VolumesRewind)
	if differs == "" {
		return to, nil
	}
	if snapshot.Memory {
		to.Cold = differs + ", and the checkpoint's memory caches what it saw of the volumes"
	}
	to.Snapshot.Memory = false
	to.Snapshot.Manifest, err = manifest.Put(ctx, store, owner, m)
	return to, err
}

// combine returns the disks to go on with, and how they differ from then's, if
// they do.
func combine(then, now manifest.Manifest, rewind bool) (m manifest.Manifest, differs string) {
	m = then.Cold()
	m.Disks, m.Volumes = append(m.Disks[:1], now.Disks[1:]...), now.Volumes
	for i, v := range now.Volumes {
		at := then.DiskOf(v.UID)
		if at == 0 {
			continue
		}
		disk, old := &m.Disks[1+i], then.Disks[at]
		if rewind {
			disk.Layers, disk.Content = old.Layers, old.Content
		}
		if !disk.Same(old) {
			differs = fmt.Sprintf("volume %q has changed since the checkpoint", v.Name)
		}
	}
	if !slices.Equal(then.Volumes, now.Volumes) {
		differs = "volumes have been attached or detached since the checkpoint"
	}
	return m, differs
}
