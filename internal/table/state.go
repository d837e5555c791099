package table

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/keys"
	"github.com/sandstate/sandstate/schemas"
)

// State is the fold of a table's events. It has no rows, so it stays small. Its JSON
// is a permanent format.
type State struct {
	UID    string        `json:"uid"`
	Status schemas.State `json:"status"`
	Detail string        `json:"detail,omitempty"`
	// Born is the sequence of the present table's first event.
	Born      uint64         `json:"born"`
	Sequence  uint64         `json:"sequence"`
	CreatedAt time.Time      `json:"created_at"`
	UpdatedAt time.Time      `json:"updated_at"`
	Secret    string         `json:"secret,omitempty"`
	Index     schemas.Index  `json:"index"`
	Settled   uint64         `json:"settled,omitempty"`
	Lost      []schemas.Gap  `json:"lost,omitempty"`
	Totals    schemas.Totals `json:"totals,omitzero"`
	// Keys is of the commands that make, repair and delete it. Rows remember the others.
	Keys keys.Window `json:"keys,omitempty"`
}

var eventTypes = []string{
	schemas.EventCreated, schemas.EventIndexed, schemas.EventSwept, schemas.EventDeleted, schemas.EventReset,
	schemas.EventKeyWritten, schemas.EventKeyAppended, schemas.EventKeyDeleted, schemas.EventKeysChanged,
	schemas.EventFileCreated, schemas.EventFileWritten, schemas.EventFileConflicted, schemas.EventFileChanged,
	schemas.EventFileMoved, schemas.EventFileRemoved, schemas.EventLocksChanged,
}

// Apply folds an event of a store or a drive.
func Apply(s State, e events.Event) (State, error) {
	if !slices.Contains(eventTypes, e.Type) {
		return s, schemas.Errorf(schemas.CodeIncompatible, "the event type %q is newer than this program: upgrade sandstate", e.Type)
	}
	var d schemas.TableEvent
	if err := json.Unmarshal(e.Data, &d); err != nil {
		return s, err
	}
	switch {
	case e.Type == schemas.EventCreated:
		s = State{UID: d.UID, Status: schemas.StateAvailable, Born: e.Sequence, CreatedAt: e.Time, Secret: d.Secret, Keys: s.Keys}
	case e.Type == schemas.EventDeleted, e.Type == schemas.EventReset && d.Index == nil, d.UID != s.UID: // its creation may be lost
		s = State{UID: d.UID, Status: schemas.StateDeleted, CreatedAt: s.CreatedAt, Keys: s.Keys}
		d.Index, d.Totals = nil, nil
	}
	s.Sequence, s.UpdatedAt, s.Settled, s.Keys = e.Sequence, e.Time, max(s.Settled, d.Settled), s.Keys.Add(d.Idempotency, e.Sequence)
	if e.Type == schemas.EventReset {
		s.Detail = d.Detail
	}
	if d.Index != nil {
		s.Index = *d.Index
	}
	if d.Totals != nil {
		s.Totals = *d.Totals
	}
	if d.Lost != nil {
		s.Lost = append(slices.Clip(s.Lost), *d.Lost)
	}
	return s, nil
}

// Exists reports whether the table has been created and not deleted.
func (s State) Exists() bool { return s.Status == schemas.StateAvailable }

// CheckExists gives CodeNotFound unless the table exists.
func (s State) CheckExists(address schemas.Address) error {
	if !s.Exists() {
		return schemas.Errorf(schemas.CodeNotFound, "%s %q does not exist", address.Kind, address.Name)
	}
	return nil
}

func (s State) status() schemas.State {
	if s.Exists() {
		return s.Status
	}
	return schemas.StateDeleted
}

// Store describes a store.
func (s State) Store(address schemas.Address) schemas.Store {
	return schemas.Store{
		Namespace: address.Namespace, Name: address.Name, UID: s.UID, State: s.status(), Detail: s.Detail,
		Sequence: s.Sequence, CreatedAt: s.CreatedAt, UpdatedAt: s.UpdatedAt,
	}
}

// Drive describes a drive.
func (s State) Drive(address schemas.Address) schemas.Drive {
	return schemas.Drive{
		Namespace: address.Namespace, Name: address.Name, UID: s.UID, State: s.status(), Detail: s.Detail, Totals: s.Totals,
		Sequence: s.Sequence, CreatedAt: s.CreatedAt, UpdatedAt: s.UpdatedAt,
	}
}

// Describe is Store or Drive, by the address's kind.
func (s State) Describe(address schemas.Address) any {
	if address.Kind == schemas.KindDrive {
		return s.Drive(address)
	}
	return s.Store(address)
}
