package sandbox

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// Descent follows a sandbox from one of its states, and knows whether it still has
// all that had been acknowledged by then.
type Descent struct {
	state State
	since uint64
	// has says so of the present, and holds of each checkpoint, by its sequence.
	has   bool
	holds map[uint64]bool
}

// Descent starts from s.
func (s State) Descent() *Descent {
	d := &Descent{state: s, since: s.Sequence, has: true, holds: map[uint64]bool{}}
	for _, c := range s.Checkpoints {
		d.holds[c.Sequence] = len(s.Unsaved) == 0 && c.Snapshot.Manifest == s.Snapshot.Manifest
	}
	return d
}

// Holds reports whether the state after the last event descends from the first.
func (d *Descent) Holds() bool { return d.has }

// Follow takes the next event.
func (d *Descent) Follow(e events.Event) error {
	var data schemas.SandboxEvent
	if err := json.Unmarshal(e.Data, &data); err != nil {
		return err
	}
	before := d.state
	after, err := Apply(before, e)
	if err != nil {
		return err
	}
	d.state = after
	switch {
	case after.UID != before.UID || !after.Exists():
		d.has = false
	case e.Type == schemas.EventRolledBack:
		d.has = d.holds[after.Head]
	case e.Type == schemas.EventReset && after.Snapshot.Manifest != before.Snapshot.Manifest:
		head := after.CheckpointAt(after.Head)
		d.has = head != nil && d.holds[head.Sequence] && head.Snapshot.Manifest == after.Snapshot.Manifest
	}
	// Only interval durability can lose what was acknowledged.
	for _, op := range data.Lost {
		d.has = d.has && (op.Sequence > d.since || op.Type == schemas.EventExecStarted)
	}
	if data.LostMore > 0 && before.Snapshot.Through < d.since {
		d.has = false
	}
	if c := after.CheckpointAt(e.Sequence); c != nil {
		d.holds[c.Sequence] = d.has && c.Kind != schemas.CheckpointRecalled // nothing shows what that one descends from
		maps.DeleteFunc(d.holds, func(sequence uint64, _ bool) bool { return after.CheckpointAt(sequence) == nil })
	}
	return nil
}

// Undoes reports whether an event may take back something that was acknowledged.
func Undoes(e events.Event) bool {
	var d schemas.SandboxEvent
	if e.Type == schemas.EventRolledBack || e.Type == schemas.EventReset || json.Unmarshal(e.Data, &d) != nil {
		return true
	}
	return d.LostMore > 0 || slices.ContainsFunc(d.Lost, func(op schemas.Operation) bool { return op.Type != schemas.EventExecStarted })
}
