package sandbox

import (
	"fmt"
	"slices"

	"github.com/sandstate/sandstate/schemas"
)

// CheckExists returns the error for a command on a name with no sandbox.
func (s State) CheckExists(name string) error {
	switch {
	case s.Exists():
		return nil
	case s.Status == schemas.StateDeleted:
		return schemas.Errorf(schemas.CodeNotFound, "sandbox %q was deleted", name)
	default:
		return schemas.Errorf(schemas.CodeNotFound, "sandbox %q does not exist", name)
	}
}

// CheckFree returns the error for creating a name that is in use.
func (s State) CheckFree(name string) error {
	if s.Exists() {
		return schemas.Errorf(schemas.CodeAlreadyExists, "sandbox %q already exists and is %s", name, s.Status)
	}
	return nil
}

// Create makes a sandbox at rest on the snapshot of an image or a parent, claimed
// by the host that is about to start it. The volumes in spec become pending.
func (s State) Create(uid string, spec schemas.Spec, from Start, host, incarnation string) Change {
	spec.Volumes = slices.Clone(spec.Volumes)
	for i := range spec.Volumes {
		spec.Volumes[i].Since, spec.Volumes[i].Pending = s.Sequence+1, true
	}
	next := State{UID: uid, Status: schemas.StateNone, Spec: spec, Owner: Owner{host, incarnation, s.Sequence + 1}}
	c := next.transition(schemas.EventCreated, restingState(from.Snapshot), schemas.ReasonRequested)
	from.Snapshot.Through = s.Sequence
	if from.Snapshot.Memory {
		from.Snapshot.Through++
	}
	if c.Data.Inherited = from.carried(); from.Snapshot.Memory || len(c.Data.Inherited) > 0 {
		c.Data.Base = from.Base
	}
	c.Data.Spec, c.Data.Snapshot = &spec, &from.Snapshot
	return c
}

// Claim takes a sandbox that is not running, in order to start it. The caller
// has seen to it that any earlier claim's host is dead.
func (s State) Claim(host, incarnation string) Change {
	s.Owner = Owner{host, incarnation, s.Sequence + 1}
	c := s.change(schemas.EventClaimed)
	c.Data.Snapshot = &s.Snapshot
	return c
}

// Release gives up a claim that did not lead to a start.
func (s State) Release(reason, detail string) Change {
	c := s.change(schemas.EventReleased)
	c.Data.Reason, c.Data.Detail = reason, detail
	return c
}

// Start reports that the claimed sandbox runs. After a cold boot, booted is
// the new VM's first snapshot, or nil if none could be stored.
func (s State) Start(reason string, cold bool, booted *schemas.Snapshot) Change {
	eventType := schemas.EventResumed
	if s.Status == schemas.StateStopped || s.LastOwner == (Owner{}) {
		eventType = schemas.EventStarted
	}
	c := s.transition(eventType, schemas.StateRunning, reason)
	s.fallBack(&c, !cold)
	c.Data.Boot = bootOf(c.Data.Snapshot)
	if c.Data.Boot == schemas.BootCold {
		s.interruptAll(&c)
		c.Data.Spec = &s.Spec // a second copy, for a repair to find
	}
	if booted != nil {
		c.Data.Snapshot = booted
	}
	return c
}

func bootOf(snapshot *schemas.Snapshot) string {
	if snapshot.Memory {
		return schemas.BootMemory
	}
	return schemas.BootCold
}

// Checkpoint commits a snapshot that settles no operation's event.
func (s State) Checkpoint(reason string, snapshot schemas.Snapshot) Change {
	c := s.change(schemas.EventCheckpointed)
	c.Data.Reason, c.Data.Snapshot = reason, &snapshot
	return c
}

// Pause commits a running sandbox's last snapshot and gives up its claim.
func (s State) Pause(reason string, snapshot schemas.Snapshot) Change {
	c := s.transition(schemas.EventPaused, schemas.StatePaused, reason)
	c.Data.Snapshot = &snapshot
	return c
}

// Depart is the pause with which a move begins. Without a destination, it is that of
// a drain which has found none.
func (s State) Depart(destination string, snapshot schemas.Snapshot) Change {
	if destination == "" {
		return s.Pause(schemas.ReasonDrained, snapshot)
	}
	c := s.Pause(schemas.ReasonMoved, snapshot)
	c.Data.Destination = destination
	return c
}

// Stay calls off the move of a sandbox that has departed, and leaves it paused. The
// caller has seen to it that no live host has claimed it.
func (s State) Stay(reason, detail string) Change {
	s.Owner = Owner{}
	c := s.Pause(reason, s.Snapshot)
	c.Data.Detail = detail
	return c
}

// Stop keeps only the disks: those of snapshot, or of the newest one if that
// is nil.
func (s State) Stop(snapshot *schemas.Snapshot) Change {
	c := s.transition(schemas.EventStopped, schemas.StateStopped, schemas.ReasonRequested)
	if snapshot != nil {
		s = s.applySnapshot(*snapshot)
	}
	s.fallBack(&c, false)
	s.interruptAll(&c)
	return c
}

// Delete ends the sandbox, whatever its state and whoever owns it.
func (s State) Delete(reason, detail string) Change {
	s.Owner = Owner{}
	c := s.transition(schemas.EventDeleted, schemas.StateDeleted, reason)
	c.Data.Detail, c.Data.Pin = detail, s.releaseAll()
	s.interruptAll(&c)
	return c
}

// Reset restarts a damaged log from s, which is what could be salvaged of it.
// A running sandbox keeps its owner, whose VM may hold all that the log lost.
func (s State) Reset(damage string) Change {
	if !s.Exists() || s.Spec.Memory == 0 || s.Snapshot.Manifest == "" {
		return s.ResetDeleted(damage)
	}
	if s.Status != schemas.StateRunning || !s.Claimed() {
		return s.ResetTo(s.Snapshot, damage)
	}
	c := s.transition(schemas.EventReset, s.Status, schemas.ReasonDamage)
	c.Data.Detail, c.Data.Spec, c.Data.Snapshot = damage, &s.Spec, &s.Snapshot
	return c
}

// ResetDeleted restarts a damaged log with the sandbox deleted.
func (s State) ResetDeleted(damage string) Change {
	if s.Status == "" {
		s.Status = schemas.StateNone
	}
	c := s.Delete(schemas.ReasonDamage, damage)
	c.Type = schemas.EventReset
	return c
}

// ResetTo leaves the sandbox at rest on a snapshot that is known to be whole.
func (s State) ResetTo(snapshot schemas.Snapshot, damage string) Change {
	older := snapshot.Manifest != s.Snapshot.Manifest
	s.Owner, s.Snapshot = Owner{}, snapshot
	c := s.transition(schemas.EventReset, restingState(snapshot), schemas.ReasonDamage)
	c.Data.Detail, c.Data.Spec = damage, &s.Spec
	s.fallBack(&c, true)
	if older {
		c.Data.Detail += fmt.Sprintf("; went back to an older snapshot, so everything after event %d is lost", snapshot.Through)
	}
	for _, p := range s.Running {
		if !s.Holds(p) && !p.Restart && (!p.Retry || !snapshot.Memory) {
			c.Data.Interrupted = append(c.Data.Interrupted, p.ID)
		}
	}
	return c
}

// GivingUp has a reset drop damaged checkpoints, and the memory of others.
func (c Change) GivingUp(removed, disksOnly []string) Change {
	if c.Data.Removed, c.Data.DisksOnly = removed, disksOnly; len(removed)+len(disksOnly) > 0 {
		c.Data.Detail += fmt.Sprintf("; checkpoints given up: %d, left with only their disks: %d", len(removed), len(disksOnly))
	}
	return c
}

func restingState(snapshot schemas.Snapshot) schemas.State {
	if snapshot.Memory {
		return schemas.StatePaused
	}
	return schemas.StateStopped
}
