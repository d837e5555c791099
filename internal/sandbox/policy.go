package sandbox

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

func shapeOf(spec schemas.Spec) schemas.Shape {
	return schemas.Shape{CPUs: spec.CPUs, Memory: spec.Memory, Disk: spec.Disk}
}

// Configure returns the spec that a set asks for. The caller sees to the
// environment, whose values are in an object.
func (s State) Configure(name string, req schemas.SetRequest) (schemas.Spec, error) {
	spec := s.Spec
	spec.CPUs, spec.Memory, spec.Disk = cmp.Or(req.CPUs, spec.CPUs), cmp.Or(req.Memory, spec.Memory), cmp.Or(req.Disk, spec.Disk)
	spec.Durability, spec.Egress = cmp.Or(req.Durability, spec.Durability), cmp.Or(req.Egress, spec.Egress)
	spec.Idle, spec.Standby = cmp.Or(req.Idle, spec.Idle), cmp.Or(req.Standby, spec.Standby)
	spec.Labels = Edit(spec.Labels, req.Labels, req.RemoveLabels)
	spec.Stores = slices.Compact(slices.Sorted(slices.Values(slices.DeleteFunc(slices.Concat(spec.Stores, req.Stores), func(name string) bool {
		return slices.Contains(req.RemoveStores, name)
	}))))
	spec.Drives = editDrives(spec.Drives, req.Drives, req.RemoveDrives)
	switch err := s.CheckExists(name); {
	case err != nil:
		return spec, err
	case spec.Disk < s.Spec.Disk:
		return spec, schemas.Errorf(schemas.CodeInvalid, "the disk of sandbox %q is %v, and cannot shrink to %v", name, s.Spec.Disk, spec.Disk)
	case shapeOf(spec) != shapeOf(s.Spec) && s.Status != schemas.StateStopped:
		return spec, schemas.Errorf(schemas.CodeConflict,
			"sandbox %q is %s, and its cpus, memory and disk change only while it is stopped: `sandstate stop %[1]s`", name, s.Status)
	}
	return spec, nil
}

// Edit returns a changed copy of a map, nil if that is empty.
func Edit(old, added map[string]string, removed []string) map[string]string {
	edited := map[string]string{}
	maps.Copy(edited, old)
	maps.Copy(edited, added)
	for _, key := range removed {
		delete(edited, key)
	}
	if len(edited) == 0 {
		return nil
	}
	return edited
}

// editDrives returns a changed copy, in the old order, or nil if that is empty.
func editDrives(old, added []schemas.DriveMount, removed []string) (edited []schemas.DriveMount) {
	for _, d := range slices.Concat(old, added) {
		if i := slices.IndexFunc(edited, func(e schemas.DriveMount) bool { return e.Drive == d.Drive }); i >= 0 {
			edited[i] = d
		} else if !slices.Contains(removed, d.Drive) {
			edited = append(edited, d)
		}
	}
	return edited
}

// Reconfigure commits a spec. The event has what a bill needs.
func (s State) Reconfigure(spec schemas.Spec) Change {
	c := s.change(schemas.EventConfigured)
	s.Spec = spec
	c.Data.Spec, c.Data.CPUs, c.Data.Memory, c.Data.Labels = &spec, spec.CPUs, spec.Memory, s.labels()
	return c
}

// applySpec has each checkpoint remember the shape that its memory needs, for as
// long as the sandbox has another.
func (s State) applySpec(spec schemas.Spec) State {
	before, after := shapeOf(s.Spec), shapeOf(spec)
	if s.Spec = spec; before == after || before == (schemas.Shape{}) || len(s.Checkpoints) == 0 {
		return s
	}
	return s.amend(func(c *Checkpoint) {
		if c.Shape = cmp.Or(c.Shape, &before); *c.Shape == after || !c.Snapshot.Memory {
			c.Shape = nil
		}
	})
}

// Hold keeps the sandbox awake until a time, or a later one that it has already.
// The zero time ends the hold.
func (s State) Hold(until time.Time) Change {
	c := s.change(schemas.EventHeld)
	if c.Data.HeldUntil = until; !until.IsZero() && s.HeldUntil.After(until) {
		c.Data.HeldUntil = s.HeldUntil
	}
	return c
}

// MayIdle reports whether the log leaves the sandbox free to pause once nothing
// happens in it.
func (s State) MayIdle(now time.Time) bool {
	return s.Spec.Idle > 0 && !now.Before(s.HeldUntil) && !slices.ContainsFunc(s.Running, func(p *Process) bool { return p.Hold })
}

// StopsAt returns when the standby of a paused sandbox ends, or zero. It never
// does while the memory may hold the only copy of a write.
func (s State) StopsAt() time.Time {
	if s.Status != schemas.StatePaused || s.Spec.Standby <= 0 || s.Snapshot.Unsynced || len(s.Unsaved) > 0 || s.Reason == schemas.ReasonDamage {
		return time.Time{}
	}
	if s.Destination != "" { // it only pauses to move
		return time.Time{}
	}
	end := cmp.Or(s.Meter.Since, s.UpdatedAt).Add(time.Duration(s.Spec.Standby))
	if s.HeldUntil.After(end) {
		return s.HeldUntil
	}
	return end
}

// Expire stops a sandbox whose standby has ended.
func (s State) Expire() Change {
	c := s.Stop(nil)
	c.Data.Reason = schemas.ReasonStandby
	return c
}
