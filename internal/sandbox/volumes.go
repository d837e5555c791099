package sandbox

import (
	"slices"

	"github.com/sandstate/sandstate/schemas"
)

// Attachment returns where the sandbox has a volume, or is about to.
func (s State) Attachment(volume string) (schemas.Attachment, bool) {
	if i := slices.IndexFunc(s.Spec.Volumes, func(a schemas.Attachment) bool { return a.Volume == volume }); i >= 0 {
		return s.Spec.Volumes[i], true
	}
	return schemas.Attachment{}, false
}

// Attaching reports whether a volume has been asked for and is not in the
// snapshot yet. The sandbox does not start until that is settled.
func (s State) Attaching() bool {
	return slices.ContainsFunc(s.Spec.Volumes, func(a schemas.Attachment) bool { return a.Pending })
}

// CheckStopped returns the error for changing the volumes of a sandbox that has
// memory, which caches their blocks.
func (s State) CheckStopped(name string) error {
	if err := s.CheckExists(name); err != nil || s.Status == schemas.StateStopped {
		return err
	}
	return schemas.Errorf(schemas.CodeConflict, "sandbox %q is %s, and its volumes change only while it is stopped: `sandstate stop %[1]s`", name, s.Status)
}

// RequestVolume logs the intent to attach, which precedes the volume's own event.
func (s State) RequestVolume(mount schemas.Mount, uid string, limit int) (Change, error) {
	for _, a := range s.Spec.Volumes {
		if a.Path == mount.Path {
			return Change{}, schemas.Errorf(schemas.CodeConflict, "volume %q is at %s already", a.Volume, a.Path)
		}
	}
	if len(s.Spec.Volumes) >= limit {
		return Change{}, schemas.Errorf(schemas.CodeTooLarge, "the sandbox has %d volumes, which is the limit", limit)
	}
	c := s.change(schemas.EventVolumeRequested)
	s.Spec.Volumes = append(slices.Clip(s.Spec.Volumes), schemas.Attachment{Mount: mount, UID: uid, Since: s.Sequence + 1, Pending: true})
	c.Data.Volume, c.Data.Spec = &mount, &s.Spec
	return c, nil
}

// ConfirmVolumes commits a manifest that has every volume that was asked for.
func (s State) ConfirmVolumes(manifest string) Change {
	c := s.change(schemas.EventVolumeAttached)
	s.Spec.Volumes, s.Snapshot.Manifest = slices.Clone(s.Spec.Volumes), manifest
	for i := range s.Spec.Volumes {
		s.Spec.Volumes[i].Pending = false
	}
	c.Data.Spec, c.Data.Snapshot = &s.Spec, &s.Snapshot
	return c
}

// DetachVolume releases a volume with its contents in the newest snapshot, and
// commits a manifest without it. A pending one needs none.
func (s State) DetachVolume(a schemas.Attachment, manifest, detail string) Change {
	c := s.change(schemas.EventVolumeDetached)
	c.Data.Pin = &schemas.Pin{Snapshot: s.disks(), Volumes: []schemas.Attachment{a}}
	s.Spec.Volumes = without(s.Spec.Volumes, func(b schemas.Attachment) bool { return b == a })
	c.Data.Volume, c.Data.Spec, c.Data.Detail = &a.Mount, &s.Spec, detail
	if manifest != "" {
		s.Snapshot.Manifest = manifest
		c.Data.Snapshot = &s.Snapshot
	}
	return c
}

// GrowVolume commits a manifest in which a volume is larger.
func (s State) GrowVolume(a schemas.Attachment, manifest string) Change {
	c := s.change(schemas.EventVolumeGrown)
	s.Snapshot.Manifest = manifest
	c.Data.Volume, c.Data.Snapshot = &a.Mount, &s.Snapshot
	return c
}

// releaseAll is the pin of a deletion, or nil if there are no volumes.
func (s State) releaseAll() *schemas.Pin {
	if len(s.Spec.Volumes) == 0 {
		return nil
	}
	return &schemas.Pin{Snapshot: s.disks(), Volumes: s.Spec.Volumes, Discard: s.LastOwner == Owner{}}
}

func (s State) disks() schemas.Snapshot {
	s.Snapshot.Memory = false
	return s.Snapshot
}

// Holding finds the attachment that a volume's log names. If the sandbox has
// given it up, release is the pin that has its final contents.
func (s State) Holding(h schemas.Holder, volumeUID string) (a schemas.Attachment, release *Pin, found bool) {
	match := func(a schemas.Attachment) bool { return a.UID == volumeUID && a.Since == h.Since }
	if i := slices.IndexFunc(s.Spec.Volumes, match); i >= 0 && s.UID == h.UID {
		return s.Spec.Volumes[i], nil, true
	}
	for _, p := range s.Pins {
		if i := slices.IndexFunc(p.Volumes, match); i >= 0 && p.UID == h.UID {
			return p.Volumes[i], p, true
		}
	}
	return a, nil, false
}
