package sandbox

import (
	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// Timeline names a stretch of a guest's life in which its memory never went back
// and was never lost, by the sequence of the event that began it. It lasts
// through checkpoints, pauses and moves. A guest cannot keep it, since a
// recovery may restore the very snapshot that a resume did.
type Timeline uint64

func (t Timeline) after(e events.Event, d schemas.SandboxEvent) Timeline {
	switch {
	case e.Type == schemas.EventCreated, e.Type == schemas.EventRolledBack, e.Type == schemas.EventReset,
		d.LostHost != "", d.Boot == schemas.BootCold, d.To == schemas.StateStopped, d.To == schemas.StateDeleted:
		return Timeline(e.Sequence)
	}
	return t
}

// Remembers reports whether the guest's memory is still that of an epoch, as it last was.
// A guest takes its locks on drives again in every epoch, before the log says that it runs.
func (s State) Remembers(uid string, epoch uint64) bool {
	paused := s.Status == schemas.StatePaused && s.LastOwner.Epoch == epoch && uint64(s.Timeline) <= s.Snapshot.Through
	return s.Exists() && s.UID == uid && (s.Owner.Epoch == epoch || paused)
}
