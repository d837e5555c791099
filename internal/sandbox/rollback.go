package sandbox

import (
	"cmp"
	"slices"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// Start is a snapshot to carry on from that is not the sandbox's newest: an
// image's, a parent's or a checkpoint's.
type Start struct {
	Snapshot schemas.Snapshot
	// Processes ran when it was taken.
	Processes []schemas.Inherited
	// Base is above every epoch and process number in another sandbox's memory.
	Base uint64
	// Cold says why a rollback cannot use the checkpoint's memory.
	Cold string
}

// carried returns the processes that go on: all with the memory, and without it
// the services.
func (from Start) carried() []schemas.Inherited {
	return without(from.Processes, func(p schemas.Inherited) bool { return !from.Snapshot.Memory && !p.Restart })
}

// Leave commits the state that a rollback is about to leave.
func (s State) Leave(target string, snapshot schemas.Snapshot) Change {
	c := s.Checkpoint(schemas.ReasonRollback, snapshot)
	c.Data.Checkpoint = &schemas.CheckpointEvent{
		Name: numbered(schemas.CheckpointUndo, s.Sequence+1), Kind: schemas.CheckpointUndo, Comment: "before the rollback to " + target,
	}
	return c
}

// Left reports whether Leave's event is the newest.
func (s State) Left() bool {
	c := s.CheckpointAt(s.Sequence)
	return c != nil && c.Kind == schemas.CheckpointUndo
}

// RollBack follows Leave. With run, the owner claims the sandbox anew and it
// stays running, so that a recovery would finish the rollback. Otherwise it is
// left at rest.
func (s State) RollBack(target string, to Start, run bool) Change {
	to.Snapshot.Through = s.Sequence + 1
	status := schemas.StateRunning
	if s.Owner.Epoch = s.Sequence + 1; !run {
		s.Owner, status = Owner{}, restingState(to.Snapshot)
	}
	c := s.transition(schemas.EventRolledBack, status, schemas.ReasonRollback)
	d := &c.Data
	d.Snapshot, d.Boot, d.Detail = &to.Snapshot, bootOf(&to.Snapshot), to.Cold
	d.Checkpoint = &schemas.CheckpointEvent{Name: target}
	if left := s.CheckpointAt(s.Head); left != nil {
		d.Undo = left.Name
	}
	if checkpoint := s.named(target); checkpoint != nil && checkpoint.Base > s.Base {
		d.Base = checkpoint.Base
	}
	d.Inherited = to.carried()
	for _, p := range s.Running {
		// Another sandbox's memory may have another process under the same id.
		if !slices.ContainsFunc(d.Inherited, func(q schemas.Inherited) bool { return q.ID == p.ID && q.StartedAt.Equal(p.StartedAt) }) {
			d.Interrupted = append(d.Interrupted, p.ID)
		} else if run && !to.Snapshot.Memory {
			d.Retried = append(d.Retried, p.ID)
		}
	}
	return c
}

// Bequest lists the processes that a snapshot taken now holds. No caller will wait
// for one that is inherited, so only a detached one keeps its hold.
func (s State) Bequest() (held []schemas.Inherited) {
	for _, p := range s.Running {
		traits := p.Traits
		traits.Hold = traits.Hold && p.Detached
		held = append(held, schemas.Inherited{ID: p.ID, Detached: p.Detached, StartedAt: p.StartedAt, Record: p.Key.Record, Traits: traits})
	}
	return held
}

// applyInherited makes the processes in restored memory run. One that had ended
// stays in Ended too, where its key still finds its first outcome.
func (s State) applyInherited(e events.Event, held []schemas.Inherited) State {
	for _, q := range held {
		if slices.ContainsFunc(s.Running, func(p *Process) bool { return p.ID == q.ID }) {
			continue
		}
		s.Running = append(slices.Clip(s.Running), &Process{
			Process: schemas.Process{ID: q.ID, State: schemas.ProcessRunning, Detached: q.Detached, StartedAt: q.StartedAt, Traits: q.Traits},
			UID:     s.UID, Key: schemas.Key{Verb: schemas.VerbExec, Record: q.Record}, Since: e.Sequence,
		})
		slices.SortFunc(s.Running, ByStart)
	}
	return s
}

// Inherited lists the processes that restored memory has brought in, and for which
// no exec waits.
func (s State) Inherited() (ids []string) {
	for _, p := range s.Running {
		if p.Key.Hash == "" {
			ids = append(ids, p.ID)
		}
	}
	return ids
}

// ByStart orders processes by their ids, which are a letter and a rising number.
func ByStart(p, q *Process) int {
	return cmp.Or(cmp.Compare(len(p.ID), len(q.ID)), cmp.Compare(p.ID, q.ID))
}
