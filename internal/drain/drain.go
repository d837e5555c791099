// Package drain is the aggregate of a host's name: whether it may run sandboxes.
// It is in the log and not in a lease, so that it outlasts the host's restarts.
package drain

import (
	"encoding/json"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/keys"
	"github.com/sandstate/sandstate/schemas"
)

// State is the fold of one name's events, and a permanent format.
type State struct {
	Drained bool        `json:"drained,omitempty"`
	Keys    keys.Window `json:"keys,omitempty"`
}

// Address names a host's log.
func Address(host string) schemas.Address {
	return schemas.Address{Namespace: schemas.SystemNamespace, Kind: schemas.KindHost, Name: host}
}

// Apply folds one event into s.
func Apply(s State, e events.Event) (State, error) {
	var d schemas.HostEvent
	if err := json.Unmarshal(e.Data, &d); err != nil {
		return s, err
	}
	if e.Type != schemas.EventDrained && e.Type != schemas.EventUndrained && e.Type != schemas.EventReset {
		return s, schemas.Errorf(schemas.CodeIncompatible, "the event type %.40q is newer than this program: upgrade sandstate", e.Type)
	}
	return State{Drained: d.Drained, Keys: s.Keys.Add(d.Key, e.Sequence)}, nil
}

// Event makes the event that has d's effect. One that names damage is a reset.
func Event(d schemas.HostEvent, requestID, actor string) (e events.Event, err error) {
	e = events.Event{Type: schemas.EventUndrained, RequestID: requestID, Actor: actor}
	if d.Detail != "" {
		e.Type = schemas.EventReset
	} else if d.Drained {
		e.Type = schemas.EventDrained
	}
	e.Data, err = json.Marshal(d)
	return e, err
}
