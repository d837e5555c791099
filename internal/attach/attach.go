// Package attach keeps the logs of sandboxes and volumes in step, with no
// transaction across them.
//
// To attach, the sandbox logs its intent, the volume logs the holder, and the
// sandbox commits a manifest with the volume's disk. To release, the sandbox
// pins its last snapshot, the volume takes its contents from that, and the
// sandbox ends the pin. Whoever finds either half done finishes it.
package attach

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Logs is what attaching and releasing work on. It needs no claim and no lease,
// since every step is a compare-and-set.
type Logs struct {
	Sandboxes *events.Log[sandbox.State]
	Volumes   *events.Log[volume.State]
	Store     *objectstore.Store
}

// View is a volume's.
type View = events.View[volume.State]

// Refusal says that a volume that a sandbox has asked for cannot be had.
type Refusal struct {
	schemas.Attachment
	Err error
}

func (r *Refusal) Error() string { return r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

// Contents converts a blob for an event.
func Contents(b objectstore.Blob) schemas.Contents {
	return schemas.Contents{Size: schemas.Size(b.Size), Layers: b.Layers, Content: b.Content}
}

func blobOf(c schemas.Contents) objectstore.Blob {
	return objectstore.Blob{Size: int64(c.Size), Layers: c.Layers, Content: c.Content}
}

// Append stores a change of a volume. A stale v gives [events.ErrConflict].
func (l *Logs) Append(ctx context.Context, v View, cause sandbox.Cause, change volume.Change) (View, error) {
	e, err := change.Event(cause)
	if err != nil {
		return v, err
	}
	return l.Volumes.Append(ctx, v, e)
}

// Take gets every volume that s has asked for, and stores the manifest for
// [sandbox.State.ConfirmVolumes]. It may be repeated. A volume that cannot be had
// gives a *[Refusal].
func (l *Logs) Take(ctx context.Context, address schemas.Address, s sandbox.State, cause sandbox.Cause, owner string) (string, error) {
	failpoint.Reach("volume-requested")
	old, err := manifest.Get(ctx, l.Store, s.Snapshot.Manifest)
	if err != nil {
		return "", err
	}
	m := old
	if !s.Snapshot.Memory {
		m = old.Cold()
	}
	m.Disks, m.Volumes = []objectstore.Blob{old.Disks[0]}, nil
	for i, a := range s.Spec.Volumes {
		var disk objectstore.Blob
		holder := schemas.Holder{Sandbox: address.Name, UID: s.UID, Since: a.Since, Path: a.Path}
		switch has := old.DiskOf(a.UID); {
		case has > 0:
			disk = old.Disks[has]
		case !a.Pending || (a.Source != "" && i >= len(old.Volumes)):
			err = schemas.Errorf(schemas.CodeCorrupt, "manifest %s lacks volume %q", s.Snapshot.Manifest, a.Volume)
		case a.Source != "":
			disk, err = l.take(ctx, address.Namespace, a, holder, cause, new(Contents(old.Disks[1+i])))
		default:
			disk, err = l.take(ctx, address.Namespace, a, holder, cause, nil)
		}
		if err != nil {
			return "", err
		}
		m.Disks, m.Volumes = append(m.Disks, disk), append(m.Volumes, manifest.Volume{UID: a.UID, Name: a.Volume, Path: a.Path})
	}
	failpoint.Reach("volume-attached")
	return manifest.Put(ctx, l.Store, owner, m)
}

// take makes holder the volume's. With clone it first creates the volume.
func (l *Logs) take(ctx context.Context, namespace string, a schemas.Attachment, holder schemas.Holder, cause sandbox.Cause, clone *schemas.Contents) (objectstore.Blob, error) {
	for {
		v, err := l.Load(ctx, volume.Address(namespace, a.Volume), cause)
		if schemas.CodeOf(err) == schemas.CodeCorrupt {
			return objectstore.Blob{}, &Refusal{a, err}
		} else if err != nil {
			return objectstore.Blob{}, err
		}
		var change volume.Change
		switch s := v.State; {
		case s.UID == a.UID && s.Holder == holder:
			return blobOf(s.Head), nil
		case s.UID != a.UID && clone != nil:
			change, err = volume.Clone(a.UID, a.Source, *clone, holder), s.CheckFree(a.Volume)
		case s.UID != a.UID:
			err = schemas.Errorf(schemas.CodeNotFound, "volume %q was removed meanwhile", a.Volume)
		default:
			change, err = s.Attach(holder), s.CheckAvailable(a.Volume)
		}
		if err != nil {
			return objectstore.Blob{}, &Refusal{a, err}
		}
		if v, err = l.Append(ctx, v, cause.Unkeyed(), change); !errors.Is(err, events.ErrConflict) {
			return blobOf(v.State.Head), err
		}
	}
}

// Without stores the manifest for [sandbox.State.DetachVolume].
func (l *Logs) Without(ctx context.Context, s sandbox.State, a schemas.Attachment, owner string) (string, error) {
	return l.edit(ctx, s, a, owner, func(m *manifest.Manifest, disk int) {
		m.Disks, m.Volumes = append(m.Disks[:disk], m.Disks[disk+1:]...), append(m.Volumes[:disk-1], m.Volumes[disk:]...)
	})
}

// Grown stores the manifest for [sandbox.State.GrowVolume].
func (l *Logs) Grown(ctx context.Context, s sandbox.State, a schemas.Attachment, size schemas.Size, owner string) (string, error) {
	return l.edit(ctx, s, a, owner, func(m *manifest.Manifest, disk int) { m.Disks[disk].Size = max(m.Disks[disk].Size, int64(size)) })
}

func (l *Logs) edit(ctx context.Context, s sandbox.State, a schemas.Attachment, owner string, change func(*manifest.Manifest, int)) (string, error) {
	m, disk, err := l.diskIn(ctx, s.Snapshot.Manifest, a)
	if err != nil {
		return "", err
	}
	m = m.Cold()
	change(&m, disk)
	return manifest.Put(ctx, l.Store, owner, m)
}

func (l *Logs) diskIn(ctx context.Context, id string, a schemas.Attachment) (manifest.Manifest, int, error) {
	m, err := manifest.Get(ctx, l.Store, id)
	if err != nil {
		return m, 0, fmt.Errorf("volume %q: %w", a.Volume, err)
	}
	disk := m.DiskOf(a.UID)
	if disk == 0 {
		err = schemas.Errorf(schemas.CodeCorrupt, "manifest %s lacks volume %q", id, a.Volume)
	}
	return m, disk, err
}
