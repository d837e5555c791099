// Package volume holds the rules of a volume's life, with no I/O and no clock.
//
// While a volume is attached, its contents are those in its holder's newest
// snapshot, and its own log has only the ones that it was attached with.
package volume

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/keys"
	"github.com/sandstate/sandstate/schemas"
)

// State is the fold of one name's events, and a permanent format.
type State struct {
	UID       string           `json:"uid"`
	Status    schemas.State    `json:"status"`
	Detail    string           `json:"detail,omitempty"`
	Sequence  uint64           `json:"sequence"`
	CreatedAt time.Time        `json:"created_at"`
	UpdatedAt time.Time        `json:"updated_at"`
	Head      schemas.Contents `json:"head"`
	Holder    schemas.Holder   `json:"holder,omitzero"`
	Source    string           `json:"source,omitempty"`
	// Fresh marks a clone that still has the holder for which it was made.
	Fresh bool        `json:"fresh,omitempty"`
	Keys  keys.Window `json:"keys,omitempty"`
}

// Apply folds one event into s.
func Apply(s State, e events.Event) (State, error) {
	var d schemas.VolumeEvent
	if err := json.Unmarshal(e.Data, &d); err != nil {
		return s, err
	}
	switch e.Type {
	case schemas.EventCreated, schemas.EventAttached, schemas.EventDetached, schemas.EventGrown, schemas.EventDeleted, schemas.EventReset:
	default:
		return s, schemas.Errorf(schemas.CodeIncompatible, "the event type %.40q is newer than this program: upgrade sandstate", e.Type)
	}
	if d.UID != s.UID {
		s = State{UID: d.UID, CreatedAt: e.Time, Keys: s.Keys, Source: d.Source, Fresh: d.Source != ""}
	}
	s.Status, s.Detail, s.Sequence, s.UpdatedAt, s.Keys = d.To, d.Detail, e.Sequence, e.Time, s.Keys.Add(d.Key, e.Sequence)
	if d.Head != nil {
		s.Head = *d.Head
	}
	if d.To == schemas.StateDeleted {
		s.Head = schemas.Contents{}
	}
	s.Head.Size = d.Size
	if d.To != schemas.StateAttached {
		s.Holder, s.Fresh = schemas.Holder{}, false
	} else if d.Holder != nil {
		s.Holder = *d.Holder
	}
	return s, nil
}

// Address names a volume.
func Address(namespace, name string) schemas.Address {
	return schemas.Address{Namespace: namespace, Kind: schemas.KindVolume, Name: name}
}

// Exists reports whether the name stands for a volume now.
func (s State) Exists() bool { return s.Status != "" && s.Status != schemas.StateDeleted }

// Attached reports whether the volume's own log names a holder.
func (s State) Attached() bool { return s.Status == schemas.StateAttached }

// CheckExists returns the error for a command on a name with no volume.
func (s State) CheckExists(name string) error {
	if !s.Exists() {
		return schemas.Errorf(schemas.CodeNotFound, "volume %q does not exist: `sandstate volume create %[1]s` makes it", name)
	}
	return nil
}

// CheckAvailable returns the error for taking or deleting the volume.
func (s State) CheckAvailable(name string) error {
	if s.Attached() {
		return schemas.Errorf(schemas.CodeConflict,
			"volume %q is attached to sandbox %q: stop that and detach it, or remove that", name, s.Holder.Sandbox)
	}
	return s.CheckExists(name)
}

// CheckFree returns the error for creating a name that is in use.
func (s State) CheckFree(name string) error {
	if s.Exists() {
		return schemas.Errorf(schemas.CodeAlreadyExists, "volume %q already exists", name)
	}
	return nil
}

// Describe returns the volume as users see it.
func (s State) Describe(address schemas.Address) schemas.Volume {
	return schemas.Volume{
		Namespace: address.Namespace, Name: address.Name, UID: s.UID, State: cmp.Or(s.Status, schemas.StateNone), Detail: s.Detail,
		Size: s.Head.Size, Sandbox: s.Holder.Sandbox, Path: s.Holder.Path, Source: s.Source,
		Sequence: s.Sequence, CreatedAt: s.CreatedAt, UpdatedAt: s.UpdatedAt,
	}
}
