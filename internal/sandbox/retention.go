package sandbox

import (
	"slices"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// MaxPins is how many forks, commits and verifies of one sandbox may be under way.
const MaxPins = 32

// Retention is the part of a state that keeps objects from collection.
type Retention struct {
	// Born is the sequence of the present sandbox's first event.
	Born uint64 `json:"born,omitempty"`
	// Checkpoints is in order of sequence. Head is the sequence of the one from
	// which the newest snapshot descends.
	Checkpoints []*Checkpoint `json:"checkpoints,omitempty"`
	Head        uint64        `json:"head,omitempty"`
	// Pins outlive a deletion.
	Pins []*Pin `json:"pins,omitempty"`
	// Settled and Mapped are as in the last events that had them.
	Settled uint64 `json:"settled,omitempty"`
	Mapped  string `json:"mapped,omitempty"`
	// LastReset is the sequence of the name's last reset.
	LastReset uint64 `json:"last_reset,omitempty"`
}

// Pin is a snapshot on its way into another aggregate.
type Pin struct {
	schemas.Pin
	// Sequence, At and UID are of the event that made it.
	Sequence uint64    `json:"sequence"`
	At       time.Time `json:"at"`
	UID      string    `json:"uid"`
}

// PinAt returns the pin that an event made, or nil if it has ended.
func (s State) PinAt(sequence uint64) *Pin {
	if i := slices.IndexFunc(s.Pins, func(p *Pin) bool { return p.Sequence == sequence }); i >= 0 {
		return s.Pins[i]
	}
	return nil
}

// CheckPin returns why no further pin can be made.
func (s State) CheckPin() error {
	if len(s.Pins) >= MaxPins {
		return schemas.Errorf(schemas.CodeNoCapacity, "%d forks, commits, verifies or other jobs hold snapshots of the sandbox: wait for one", MaxPins)
	}
	return nil
}

// Pin keeps a snapshot and the environment until [State.Unpin]. The snapshot is
// that of the checkpoint named at or, if at is empty, it becomes the newest.
func (s State) Pin(at string, snapshot schemas.Snapshot) Change {
	c := s.change(schemas.EventPinned)
	c.Data.Pin, c.Data.Spec, c.Data.Base = &schemas.Pin{Snapshot: snapshot, Env: s.Spec.Env}, &s.Spec, s.Base
	if at == "" {
		c.Data.Snapshot = &snapshot
	} else {
		c.Data.Checkpoint = &schemas.CheckpointEvent{Name: at}
	}
	if checkpoint := s.named(at); checkpoint != nil {
		c.Data.Pin.Shape = checkpoint.Shape
	}
	return c
}

// Unpin ends a pin.
func (s State) Unpin(sequence uint64, reason string) Change {
	c := s.change(schemas.EventUnpinned)
	c.Data.Unpin, c.Data.Reason = sequence, reason
	return c
}

// StartFork is Pin for a fork.
func (s State) StartFork(req schemas.ForkRequest, snapshot schemas.Snapshot) Change {
	c := s.Pin(req.At, snapshot)
	c.Type = schemas.EventForkStarted
	for _, name := range req.Names {
		c.Data.Children = append(c.Data.Children, schemas.Child{Name: name})
	}
	return c
}

// FinishFork records how the children fared, and ends the fork's pin.
func (s State) FinishFork(pin uint64, children []schemas.Child) Change {
	c := s.change(schemas.EventForked)
	c.Data.Unpin, c.Data.Children = pin, children
	return c
}

func (s State) applyRetention(e events.Event, d schemas.SandboxEvent) State {
	s.Settled = max(s.Settled, d.Settled)
	if d.Epoch == e.Sequence || d.To == schemas.StateStopped || (e.Type == schemas.EventReset && d.To != schemas.StateRunning) {
		s.Mapped = d.Mapped
	}
	if e.Type == schemas.EventReset {
		s.LastReset = e.Sequence
	}
	if d.Pin != nil {
		s.Pins = append(slices.Clip(s.Pins), &Pin{Pin: *d.Pin, Sequence: e.Sequence, At: e.Time, UID: d.UID})
	}
	if d.Unpin != 0 {
		s.Pins = without(s.Pins, func(p *Pin) bool { return p.Sequence == d.Unpin })
	}
	return s
}

// Snapshots lists those that the sandbox itself retains, and not its pins'.
func (s State) Snapshots() (all []schemas.Snapshot) {
	if !s.Exists() {
		return nil
	}
	for _, c := range s.Checkpoints {
		all = append(all, c.Snapshot)
	}
	return append(all, s.Snapshot)
}

// Records lists the requests and outputs that the sandbox retains. Those of
// earlier sandboxes of its name are garbage, though their keys live on.
func (s State) Records() []string {
	if !s.Exists() {
		return nil
	}
	ids := []string{s.Spec.Env}
	for _, p := range slices.Concat(s.Running, s.Ended) {
		if p.UID == s.UID {
			ids = append(ids, p.Key.Record, p.Output)
		}
	}
	for _, c := range s.Commands {
		if c.Sequence >= s.Born {
			ids = append(ids, c.Key.Record)
		}
	}
	return without(ids, func(id string) bool { return id == "" })
}
