// Package quota keeps a namespace within its limits.
//
// No transaction spans the sandboxes' logs. So a host first appends an admission to
// the namespace's quota, by compare-and-set, and only then claims the sandbox. An
// admission counts until the sandbox's own log has moved on, and says the same itself.
package quota

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/keys"
	"github.com/sandstate/sandstate/schemas"
)

// admissionLife is how long an admission counts whose host has died before the claim.
const admissionLife = time.Minute

// State is the fold of one quota's events, and a permanent format.
type State struct {
	Limits   schemas.Amounts `json:"limits"`
	Stored   schemas.Size    `json:"stored,omitempty"`
	Admitted []Admitted      `json:"admitted,omitempty"`
	Keys     keys.Window     `json:"keys,omitempty"`
}

// Admitted is a recent admission.
type Admitted struct {
	schemas.Admission
	At time.Time `json:"at"`
}

// Address names a namespace's quota.
func Address(namespace string) schemas.Address {
	return schemas.Address{Namespace: schemas.SystemNamespace, Kind: schemas.KindQuota, Name: namespace}
}

// Apply folds one event into s.
func Apply(s State, e events.Event) (State, error) {
	var d schemas.QuotaEvent
	if err := json.Unmarshal(e.Data, &d); err != nil {
		return s, err
	}
	if !slices.Contains([]string{schemas.EventConfigured, schemas.EventAdmitted, schemas.EventMeasured, schemas.EventReset}, e.Type) {
		return s, schemas.Errorf(schemas.CodeIncompatible, "the event type %.40q is newer than this program: upgrade sandstate", e.Type)
	}
	if d.Limits != nil {
		if s.Limits = *d.Limits; s.Limits.Stored == 0 {
			s.Stored = 0
		}
	}
	if d.Stored != nil {
		s.Stored = *d.Stored
	}
	if d.Admitted != nil {
		recent := slices.DeleteFunc(slices.Clone(s.Admitted), func(a Admitted) bool {
			return e.Time.Sub(a.At) > admissionLife || (a.Sandbox == d.Admitted.Sandbox && a.After < d.Admitted.After)
		})
		s.Admitted = append(recent, Admitted{*d.Admitted, e.Time})
	}
	s.Keys = s.Keys.Add(d.Key, e.Sequence)
	return s, nil
}

// Changed returns the limits after a request.
func (s State) Changed(req schemas.QuotaRequest) *schemas.Amounts {
	if req.Sandboxes != nil {
		s.Limits.Sandboxes = *req.Sandboxes
	}
	if req.Memory != nil {
		s.Limits.Memory = *req.Memory
	}
	if req.Stored != nil {
		s.Limits.Stored = *req.Stored
	}
	return &s.Limits
}

func (s State) full() bool { return s.Limits.Stored > 0 && s.Stored >= s.Limits.Stored }

// worthLogging keeps a busy namespace from adding an event at every collection.
func (s State) worthLogging(stored schemas.Size) bool {
	then := s
	s.Stored = stored
	return s.Limits.Stored > 0 && (s.full() != then.full() || max(stored-then.Stored, then.Stored-stored) > then.Stored/100)
}

// tenancy is what one name takes of its namespace's quota, as of an event.
type tenancy struct {
	// messages is how many its log held before it was read, or zero to have it read again.
	// A repaired log may hold fewer than its sequence.
	messages uint64
	sequence uint64
	exists   bool
	memory   schemas.Size
}

// used adds up the sandboxes, and the admissions that may still lead to a claim.
func (s State) used(names map[string]tenancy, except string, now time.Time) schemas.Amounts {
	pending := map[string]schemas.Size{}
	for _, a := range s.Admitted {
		if names[a.Sandbox].sequence <= a.After && now.Sub(a.At) <= admissionLife && a.Sandbox != except {
			pending[a.Sandbox] = max(pending[a.Sandbox], a.Memory)
		}
	}
	used := schemas.Amounts{Sandboxes: len(pending), Stored: s.Stored}
	for _, memory := range pending {
		used.Memory += memory
	}
	for name, t := range names {
		if _, counted := pending[name]; t.exists && !counted && name != except {
			used.Sandboxes, used.Memory = used.Sandboxes+1, used.Memory+t.memory
		}
	}
	return used
}

// refusal says why one more sandbox does not fit beside the others, or is nil.
func (s State) refusal(namespace string, others schemas.Amounts, memory schemas.Size, born bool) error {
	switch limits := s.Limits; {
	case born && limits.Sandboxes > 0 && others.Sandboxes >= limits.Sandboxes:
		return schemas.Errorf(schemas.CodeNoCapacity, "namespace %q has %d sandboxes and its quota is %d: remove one", namespace, others.Sandboxes, limits.Sandboxes)
	case limits.Memory > 0 && memory > limits.Memory-others.Memory:
		return schemas.Errorf(schemas.CodeNoCapacity, "namespace %q runs %v of its quota of %v of memory, and %v more is needed: pause a sandbox",
			namespace, others.Memory, limits.Memory, memory)
	}
	return nil
}

func (s State) limitsStarts() bool { return s.Limits.Sandboxes > 0 || s.Limits.Memory > 0 }
