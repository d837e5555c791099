package run

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// Change is an event that has been decided on and not yet appended.
type Change struct {
	Type string
	Data schemas.RunEvent
}

// change starts an event that leaves the run in its state.
func (s State) change(eventType string) Change {
	return Change{eventType, schemas.RunEvent{UID: s.UID, To: s.Status}}
}

func (s State) transition(eventType string, to schemas.RunState) Change {
	return Change{eventType, schemas.RunEvent{UID: s.UID, To: to}}
}

// Event returns the change in the form that the log takes. Its refs leave out
// what a fork has from its origin, whose own events name that.
func (c Change) Event(cause sandbox.Cause) (events.Event, error) {
	d := c.Data
	d.Key = cause.Key
	payloads := []*schemas.Payload{d.Input, d.Result, d.Failure}
	if d.Step != nil {
		payloads = append(payloads, &d.Step.Input, d.Step.Result, d.Step.Failure)
	}
	if d.Signal != nil {
		payloads = append(payloads, d.Signal.Value)
	}
	if d.Block != nil {
		payloads = append(payloads, d.Block.Private)
	}
	refs := []string{d.Secret}
	for _, p := range payloads {
		if p != nil {
			refs = append(refs, p.Objects...)
		}
	}
	if b := d.Sandbox; b != nil {
		if refs = append(refs, b.Snapshot.Manifest); b.Spec != nil {
			refs = append(refs, b.Spec.Env)
		}
	}
	// HTML escapes could inflate users' text sixfold.
	var buf strings.Builder
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	err := enc.Encode(d)
	return events.Event{
		Type: c.Type, Data: []byte(strings.TrimSpace(buf.String())), RequestID: cause.RequestID, Actor: cause.Actor,
		Refs: slices.DeleteFunc(refs, func(id string) bool { return id == "" }),
	}, err
}

// Bind makes c also commit a snapshot of the run's sandbox.
func (s State) Bind(c Change, b schemas.RunSandbox) Change {
	if s.Sandbox != nil && s.UID == c.Data.UID {
		before, _ := json.Marshal(s.Sandbox.Spec) // a spec always encodes
		if after, _ := json.Marshal(b.Spec); string(before) == string(after) {
			b.Spec = nil
		}
	}
	c.Data.Sandbox = &b
	return c
}
