package sandbox

import (
	"strconv"

	"github.com/sandstate/sandstate/schemas"
)

// StartProcess logs a process before the guest starts it, so that a recovery
// can say what it lost. The id is made from the event's sequence.
func (s State) StartProcess(p schemas.ProcessEvent) (Change, error) {
	if len(s.Running) >= MaxRunning {
		return Change{}, schemas.Errorf(schemas.CodeNoCapacity, "the sandbox already runs %d processes: wait for one, or kill one", MaxRunning)
	}
	c := s.change(schemas.EventExecStarted)
	p.ID, c.Data.Process = "p"+strconv.FormatUint(s.Base+s.Sequence+1, 10), &p
	return c, nil
}

// The rest are steps. Under step durability the caller adds the snapshot that
// holds the step, with [Change.SavedBy].

// FinishProcess commits an exit status.
func (s State) FinishProcess(exit schemas.ProcessEvent) Change {
	c := s.change(schemas.EventExecFinished)
	c.Data.Process = &exit
	return c
}

// LoseProcess ends a process that the guest turns out not to have.
func (s State) LoseProcess(id string) Change {
	c := s.FinishProcess(schemas.ProcessEvent{ID: id})
	c.Data.Reason = schemas.ReasonVMLost
	return c
}

// EndService ends a service of a stopped sandbox, with a manifest that lacks it.
func (s State) EndService(id, manifest string) Change {
	c := s.FinishProcess(schemas.ProcessEvent{ID: id})
	c.Data.Reason, s.Snapshot.Manifest = schemas.ReasonRequested, manifest
	return c.SavedBy(&s.Snapshot)
}

// SignalProcess commits a signal.
func (s State) SignalProcess(id string, signal int) Change {
	c := s.change(schemas.EventExecSignalled)
	c.Data.Process = &schemas.ProcessEvent{ID: id, Signal: signal}
	return c
}

// WriteFile commits a file, or a folder of them.
func (s State) WriteFile(file schemas.WriteReply) Change {
	c := s.change(schemas.EventFileWritten)
	c.Data.File = &file
	return c
}

// ChangeFile commits any other change to a path.
func (s State) ChangeFile(op schemas.FileOperation) Change {
	c := s.change(schemas.EventFileChanged)
	c.Data.FileChange = &op
	return c
}

// SavedBy makes a step and its snapshot one event.
func (c Change) SavedBy(snapshot *schemas.Snapshot) Change {
	c.Data.Snapshot = snapshot
	return c
}
