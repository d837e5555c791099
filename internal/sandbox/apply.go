package sandbox

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// Apply folds one event into s. It records what the event says and judges
// nothing, so that it also makes the best of a log with events missing.
func Apply(s State, e events.Event) (State, error) {
	var d schemas.SandboxEvent
	if err := json.Unmarshal(e.Data, &d); err != nil {
		return s, err
	}
	if d.UID != s.UID {
		s = s.reborn(e, d.UID)
	}
	s.Sequence, s.UpdatedAt, s.Base = e.Sequence, e.Time, max(s.Base, d.Base)
	s.Timeline = s.Timeline.after(e, d)
	if d.Spec != nil {
		s = s.applySpec(*d.Spec)
	}
	if d.Epoch != 0 {
		s.Owner = Owner{Host: d.Host, Incarnation: d.Incarnation, Epoch: d.Epoch}
	}
	switch e.Type {
	case schemas.EventClaimed:
		if d.LostHost != "" {
			s.Failure = Failure{Reason: d.Reason, Host: d.LostHost, LastAlive: d.LastAlive}
			s.Recoveries++
		}
	case schemas.EventReleased:
		s.Owner = Owner{}
	case schemas.EventExecStarted, schemas.EventExecSignalled, schemas.EventExecFinished, schemas.EventFileWritten, schemas.EventFileChanged:
		s = s.applyOperation(e, d)
	case schemas.EventCreated, schemas.EventStarted, schemas.EventResumed, schemas.EventRecovered, schemas.EventCheckpointed,
		schemas.EventPaused, schemas.EventStopped, schemas.EventDeleted,
		schemas.EventCheckpointRemoved, schemas.EventCheckpointRecalled, schemas.EventVerified, schemas.EventForkStarted, schemas.EventForked,
		schemas.EventPinned, schemas.EventUnpinned,
		schemas.EventVolumeRequested, schemas.EventVolumeAttached, schemas.EventVolumeDetached, schemas.EventVolumeGrown:
	case schemas.EventConfigured, schemas.EventEgressDenied, schemas.EventRestored:
	case schemas.EventHeld:
		s.HeldUntil = d.HeldUntil
	case schemas.EventPreviewCreated, schemas.EventPreviewRevoked:
		s.Previews = s.Previews.apply(e, d)
	case schemas.EventReset:
		s.Previews = nil // the damage may have taken a revocation
	case schemas.EventRolledBack:
		s.Unsaved, s.UnsavedMore = nil, 0
	default:
		return s, schemas.Errorf(schemas.CodeIncompatible, "the event type %.40q is newer than this program: upgrade sandstate", e.Type)
	}
	s = s.applyLoss(e, d).applyInherited(e, d.Inherited)
	fresh := d.Snapshot != nil && d.Snapshot.Manifest != s.Snapshot.Manifest
	if d.Snapshot != nil {
		s = s.applySnapshot(*d.Snapshot)
	}
	s = s.applyLineage(e, d, fresh).applyRetention(e, d)
	if d.Key != nil && e.Type != schemas.EventExecStarted {
		others := without(s.Commands, func(c *Command) bool { return c.Key.Hash == d.Key.Hash })
		s.Commands = push(others, &Command{Key: *d.Key, Sequence: e.Sequence, Pending: e.Type == schemas.EventCreated}, Window)
	}
	if d.To != "" {
		s = s.applyTransition(e, d)
	}
	return s, nil
}

// reborn keeps only what outlives a sandbox.
func (s State) reborn(e events.Event, uid string) State {
	return State{
		UID: uid, CreatedAt: e.Time, Ended: s.Ended, Commands: s.Commands,
		Retention: Retention{Born: e.Sequence, Pins: s.Pins, LastReset: s.LastReset},
	}
}

func (s State) applyTransition(e events.Event, d schemas.SandboxEvent) State {
	// The time from a failure to its recovery is nobody's.
	s.Meter = s.Metered(cmp.Or(d.LastAlive, e.Time))
	s.Meter.Since = e.Time
	s.Status, s.Reason, s.Detail, s.Destination = d.To, d.Reason, d.Detail, d.Destination
	if e.Type != schemas.EventReset || d.To != schemas.StateRunning {
		s.Failure = Failure{}
	}
	switch {
	case d.To == schemas.StateRunning:
		s.LastOwner = s.Owner
	case e.Type != schemas.EventCreated:
		s.Owner, s.Recoveries = Owner{}, 0
	}
	if d.To == schemas.StateDeleted {
		s.Snapshot, s.Spec.Env, s.Unsaved, s.UnsavedMore = schemas.Snapshot{}, "", nil, 0
		s.Spec.Volumes, s.Checkpoints, s.Head, s.Mapped = nil, nil, 0, ""
		s.Previews = nil
		s = s.settleCreate(e, d)
	}
	return s
}

// settleCreate ends a create whose sandbox is deleted before it has started. If
// its own boot failed it may be tried again; otherwise it must not undo the rm.
func (s State) settleCreate(e events.Event, d schemas.SandboxEvent) State {
	i := slices.IndexFunc(s.Commands, func(c *Command) bool { return c.Pending })
	if i < 0 {
		return s
	}
	key := s.Commands[i].Key
	s.Commands = without(s.Commands, func(c *Command) bool { return c.Pending })
	if d.Reason == schemas.ReasonRequested || e.Type == schemas.EventReset {
		s.Commands = push(s.Commands, &Command{Key: key, Sequence: e.Sequence}, Window)
	}
	return s
}

func (s State) applySnapshot(snapshot schemas.Snapshot) State {
	// A snapshot that is only named again, as by a resume, saves nothing new.
	if snapshot.Manifest != s.Snapshot.Manifest {
		s.Recoveries = 0
		if !snapshot.Unsynced {
			s.UnsavedMore = s.unlistedAfter(snapshot.Through)
			s.Unsaved = without(s.Unsaved, func(op schemas.Operation) bool { return op.Sequence <= snapshot.Through })
		}
	}
	s.Snapshot = snapshot
	return s
}

func (s State) applyOperation(e events.Event, d schemas.SandboxEvent) State {
	op := schemas.Operation{Sequence: e.Sequence, Type: e.Type, RequestID: e.RequestID}
	if d.Process != nil {
		op.Process = d.Process.ID
	}
	switch {
	case e.Type == schemas.EventExecStarted && d.Process != nil && d.Key != nil:
		s.Running = append(slices.Clip(s.Running), &Process{
			Process: schemas.Process{ID: op.Process, State: schemas.ProcessRunning, Detached: d.Process.Detached, StartedAt: e.Time, Traits: d.Process.Traits},
			UID:     s.UID, Key: *d.Key, RequestID: e.RequestID, Actor: e.Actor, Retry: d.Process.Retry, Since: e.Sequence,
		})
		return s // Holds says whether it is saved
	case e.Type == schemas.EventExecFinished && d.Process != nil:
		s = s.update(op.Process, func(p *Process) {
			p.State, p.EndedAt, p.Output = schemas.ProcessExited, e.Time, d.Process.Output
			p.ExitCode, p.Signal, p.TimedOut = d.Process.ExitCode, d.Process.Signal, d.Process.TimedOut
			if p.ExitCode == nil {
				p.State, p.Reason = schemas.ProcessInterrupted, d.Reason
			}
		})
		if d.Process.ExitCode == nil {
			return s
		}
	}
	if d.Snapshot == nil {
		s.UnsavedMore += max(0, len(s.Unsaved)+1-Window)
		s.Unsaved = push(s.Unsaved, op, Window)
	}
	return s
}

// applyLoss settles the processes and operations that an event gives up.
func (s State) applyLoss(e events.Event, d schemas.SandboxEvent) State {
	for _, id := range d.Interrupted {
		s = s.update(id, func(p *Process) { p.State, p.Reason, p.EndedAt = schemas.ProcessInterrupted, d.Reason, e.Time })
	}
	if d.LostHost != "" && e.Type != schemas.EventClaimed {
		for _, p := range s.Running {
			s = s.update(p.ID, func(p *Process) { p.Recovered = true })
		}
	}
	for _, id := range d.Retried {
		s = s.update(id, func(p *Process) {
			p.Retries, p.Recovered = p.Retries+1, false
			// A start follows the services that it lists, and may have their snapshot.
			if e.Type != schemas.EventStarted && e.Type != schemas.EventResumed {
				p.Since = e.Sequence
			}
		})
	}
	if len(d.Lost) > 0 {
		s.Unsaved = without(s.Unsaved, func(op schemas.Operation) bool { return slices.Contains(d.Lost, op) })
	}
	s.UnsavedMore = max(0, s.UnsavedMore-d.LostMore)
	return s
}

// update replaces a running process with a changed copy, and files it under
// Ended if it no longer runs.
func (s State) update(id string, change func(*Process)) State {
	i := slices.IndexFunc(s.Running, func(p *Process) bool { return p.ID == id })
	if i < 0 {
		return s
	}
	p := *s.Running[i]
	change(&p)
	s.Running = slices.Clone(s.Running)
	s.Running[i] = &p
	if p.State != schemas.ProcessRunning {
		p.Hold, p.Restart = false, false
		s.Running = without(s.Running, func(q *Process) bool { return q == &p })
		s.Ended = push(s.Ended, &p, MaxEnded)
		if i := len(s.Ended) - 1 - attributed; i >= 0 {
			older := *s.Ended[i]
			older.RequestID, older.Actor, s.Ended[i] = "", "", &older
		}
	}
	return s
}

// push returns a new list of at most limit items, ending with item.
func push[T any](list []T, item T, limit int) []T {
	return append(slices.Clip(list[max(0, len(list)+1-limit):]), item)
}

// without returns a new list, nil if it is empty.
func without[T any](list []T, drop func(T) bool) []T {
	if kept := slices.DeleteFunc(slices.Clone(list), drop); len(kept) > 0 {
		return kept
	}
	return nil
}
