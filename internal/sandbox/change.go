package sandbox

import (
	"encoding/json"
	"strings"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// Change is an event that has been decided on and not yet appended.
type Change struct {
	Type string
	Data schemas.SandboxEvent
}

// Cause is the command behind a change. It is zero when a host acts unasked.
type Cause struct {
	RequestID, Actor string
	// Key is set on the change that settles the command.
	Key *schemas.Key
}

// Unkeyed returns the cause for a change that does not settle the command.
func (c Cause) Unkeyed() Cause { return Cause{RequestID: c.RequestID, Actor: c.Actor} }

// Event returns the change in the form that the log takes.
func (c Change) Event(cause Cause) (events.Event, error) {
	d := c.Data
	d.Key = cause.Key
	var refs []string
	if d.Snapshot != nil {
		refs = append(refs, d.Snapshot.Manifest)
	}
	if d.Checkpoint != nil && d.Checkpoint.Snapshot != nil {
		refs = append(refs, d.Checkpoint.Snapshot.Manifest)
	}
	if d.Spec != nil {
		refs = append(refs, d.Spec.Env)
	}
	if d.Key != nil {
		refs = append(refs, d.Key.Record)
	}
	if d.Process != nil {
		refs = append(refs, d.Process.Output)
	}
	if d.Pin != nil {
		refs = append(refs, d.Pin.Snapshot.Manifest, d.Pin.Env)
	}
	for _, p := range d.Inherited {
		refs = append(refs, p.Record)
	}
	seen := map[string]bool{"": true}
	refs = without(append(refs, d.Mapped), func(id string) (again bool) {
		again, seen[id] = seen[id], true
		return again
	})
	// HTML escapes could inflate users' text sixfold, beyond what NATS accepts.
	var buf strings.Builder
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	err := enc.Encode(d)
	return events.Event{Type: c.Type, Data: []byte(strings.TrimSpace(buf.String())), RequestID: cause.RequestID, Actor: cause.Actor, Refs: refs}, err
}

// change starts an event that leaves the state as it is.
func (s State) change(eventType string) Change {
	return Change{Type: eventType, Data: schemas.SandboxEvent{
		UID: s.UID, Host: s.Owner.Host, Incarnation: s.Owner.Incarnation, Epoch: s.Owner.Epoch,
	}}
}

// transition starts an event that changes the state, and is enough to bill from.
func (s State) transition(eventType string, to schemas.State, reason string) Change {
	c := s.change(eventType)
	c.Data.From, c.Data.To, c.Data.Reason = s.Status, to, reason
	c.Data.CPUs, c.Data.Memory, c.Data.Labels = s.Spec.CPUs, s.Spec.Memory, s.labels()
	return c
}

// interruptAll ends every process but the services, which only a deletion ends.
// If c has the sandbox run, it starts those again.
func (s State) interruptAll(c *Change) {
	c.Data.Interrupted, c.Data.Retried = nil, nil
	for _, p := range s.Running {
		switch {
		case !p.Restart || c.Data.To == schemas.StateDeleted:
			c.Data.Interrupted = append(c.Data.Interrupted, p.ID)
		case c.Data.To == schemas.StateRunning:
			c.Data.Retried = append(c.Data.Retried, p.ID)
		}
	}
}

// fallBack makes c go on from the newest snapshot, from its disks alone unless
// memory is set, and name the acknowledged operations that this gives up.
func (s State) fallBack(c *Change, memory bool) {
	snapshot := s.Snapshot
	snapshot.Memory = snapshot.Memory && memory
	c.Data.Snapshot = &snapshot
	c.Data.Lost = without(s.Unsaved, func(op schemas.Operation) bool {
		return snapshot.Memory && op.Sequence <= snapshot.Through
	})
	c.Data.LostMore = s.UnsavedMore
	if snapshot.Memory {
		c.Data.LostMore = s.unlistedAfter(snapshot.Through)
	}
}

// unlistedAfter bounds how many of the operations that Unsaved has no room for
// follow the given sequence. They are all older than those that it lists.
func (s State) unlistedAfter(sequence uint64) int {
	if len(s.Unsaved) == 0 {
		return 0
	}
	end := s.Unsaved[0].Sequence
	return int(min(uint64(s.UnsavedMore), end-min(end, sequence+1)))
}
