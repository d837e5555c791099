// Package sandbox holds the rules of a sandbox's life, with no I/O and no
// clock. A method of State decides on a Change, the caller appends it to the
// log, and Apply folds the event into the next State.
package sandbox

import (
	"cmp"
	"slices"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// The bounds that keep a folded state small.
const (
	// MaxRunning is how many processes may run in one sandbox.
	MaxRunning = 256
	// MaxEnded is how many ended processes are remembered. One event can end all
	// that run, and whoever waits for them must still find them afterwards.
	MaxEnded = 2 * MaxRunning
	// Window is how many other keyed commands are remembered.
	Window = 128
	// attributed is how many ended processes keep their request id and actor.
	attributed = 16
	// MaxRecoveries is how many recoveries may follow one checkpoint.
	MaxRecoveries = 3
)

// State is the fold of one name's events. Its JSON is embedded in the log, so
// it is a permanent format. Nothing that a State refers to is ever changed.
type State struct {
	UID       string           `json:"uid"`
	Status    schemas.State    `json:"status"`
	Reason    string           `json:"reason,omitempty"`
	Detail    string           `json:"detail,omitempty"`
	Sequence  uint64           `json:"sequence"`
	CreatedAt time.Time        `json:"created_at"`
	UpdatedAt time.Time        `json:"updated_at"`
	Spec      schemas.Spec     `json:"spec"`
	Snapshot  schemas.Snapshot `json:"snapshot"`

	// Owner holds the claim. A sandbox that is not running has one only while
	// it is being started.
	Owner Owner `json:"owner,omitzero"`
	// LastOwner ran it last, and may still have its layers or its frozen VM.
	LastOwner Owner `json:"last_owner,omitzero"`
	// Destination is where a move has paused it to go. Whoever wakes it tries there first,
	// and the timekeeper does if nobody else has.
	Destination string `json:"destination,omitempty"`
	// Failure is set from a recovery's first claim until it has been reported.
	Failure Failure `json:"failure,omitzero"`
	// Recoveries counts those begun since the last checkpoint.
	Recoveries int `json:"recoveries,omitempty"`

	// Unsaved lists acknowledged operations that no synced snapshot holds yet,
	// and UnsavedMore counts those that did not fit.
	Unsaved     []schemas.Operation `json:"unsaved,omitempty"`
	UnsavedMore int                 `json:"unsaved_more,omitempty"`

	// Running is in order of start, Ended in order of end. Ended and Commands
	// outlive a deletion, so that their keys do.
	Running  []*Process `json:"running,omitempty"`
	Ended    []*Process `json:"ended,omitempty"`
	Commands []*Command `json:"commands,omitempty"`

	// Base is added to sequences to number the guest's epochs and processes,
	// which must go on rising in memory that came from another sandbox.
	Base  uint64 `json:"base,omitempty"`
	Meter Meter  `json:"meter,omitzero"`
	Retention

	Previews Previews `json:"previews,omitempty"`
	Timeline Timeline `json:"timeline,omitempty"`
	// HeldUntil is when the last hold ends.
	HeldUntil time.Time `json:"held_until,omitzero"`
}

// Owner is one claim on a sandbox.
type Owner struct {
	Host        string `json:"host"`
	Incarnation string `json:"incarnation"`
	// Epoch is the sequence of the claiming event, so it is never used twice.
	Epoch uint64 `json:"epoch"`
}

// Failure is the loss of a running VM.
type Failure struct {
	Reason    string    `json:"reason"`
	Host      string    `json:"host"`
	LastAlive time.Time `json:"last_alive"`
}

// Process is a program that exec started.
type Process struct {
	schemas.Process
	UID string      `json:"uid"`
	Key schemas.Key `json:"key"`
	// RequestID and Actor are dropped once some more have ended, to save room.
	RequestID string `json:"requestid,omitempty"`
	Actor     string `json:"actor,omitempty"`
	Retry     bool   `json:"retry,omitempty"`
	// Since is the sequence of the event that last had it started.
	Since uint64 `json:"since"`
	// Output is the object with its output, once it has exited.
	Output string `json:"output,omitempty"`
}

// Command remembers the outcome of a keyed command other than exec.
type Command struct {
	Key schemas.Key `json:"key"`
	// Sequence is that of the event that settled it.
	Sequence uint64 `json:"sequence"`
	// Pending marks a create whose sandbox has not started yet.
	Pending bool `json:"pending,omitempty"`
}

// Exists reports whether the name stands for a sandbox now.
func (s State) Exists() bool { return s.Status != "" && s.Status != schemas.StateDeleted }

// Claimed reports whether a host holds the sandbox.
func (s State) Claimed() bool { return s.Owner != Owner{} }

// TakesMemory reports whether the sandbox counts against a quota of memory. One that is
// being moved does, so that no other can take its place.
func (s State) TakesMemory() bool { return s.Claimed() || s.Destination != "" }

// Process finds a process of the present sandbox.
func (s State) Process(id string) *Process {
	return s.findProcess(func(p *Process) bool { return p.ID == id && p.UID == s.UID })
}

// ProcessByKey finds the process that an idempotency key started.
func (s State) ProcessByKey(hash string) *Process {
	return s.findProcess(func(p *Process) bool { return p.Key.Hash == hash })
}

func (s State) findProcess(match func(*Process) bool) *Process {
	// A process that a rollback has revived may have ended more than once.
	for _, list := range [][]*Process{s.Running, s.Ended} {
		for _, p := range slices.Backward(list) {
			if match(p) {
				return p
			}
		}
	}
	return nil
}

// CommandByKey finds the command, other than exec, that used a key.
func (s State) CommandByKey(hash string) *Command {
	if i := slices.IndexFunc(s.Commands, func(c *Command) bool { return c.Key.Hash == hash }); i >= 0 {
		return s.Commands[i]
	}
	return nil
}

// Key finds what an idempotency key is bound to.
func (s State) Key(hash string) (schemas.Key, bool) {
	if p := s.ProcessByKey(hash); p != nil {
		return p.Key, true
	}
	if c := s.CommandByKey(hash); c != nil {
		return c.Key, true
	}
	return schemas.Key{}, false
}

// MayHaveForgotten reports whether a key for verb could have been used after the
// event with the given sequence, and have left the state again.
func (s State) MayHaveForgotten(verb string, sequence uint64) bool {
	if verb == schemas.VerbExec {
		return len(s.Ended) == MaxEnded && s.Sequence > sequence+MaxEnded-MaxRunning
	}
	return len(s.Commands) == Window && s.Commands[0].Sequence > sequence+1
}

// Holds reports whether the newest snapshot has the process in its memory.
func (s State) Holds(p *Process) bool { return s.Snapshot.Memory && p.Since <= s.Snapshot.Through }

// Describe returns the sandbox as users see it.
func (s State) Describe(address schemas.Address) schemas.Sandbox {
	out := schemas.Sandbox{
		Namespace: address.Namespace, Name: address.Name, UID: s.UID,
		State: cmp.Or(s.Status, schemas.StateNone), Reason: s.Reason, Detail: s.Detail, Sequence: s.Sequence,
		Labels: s.labels(), Image: s.Spec.Image, CPUs: s.Spec.CPUs, Memory: s.Spec.Memory, Disk: s.Spec.Disk,
		Durability: s.Spec.Durability, EnvNames: s.Spec.EnvNames, CreatedAt: s.CreatedAt, UpdatedAt: s.UpdatedAt,
		Origin: s.Spec.Origin, Idle: cmp.Or(s.Spec.Idle, schemas.IdleNever), Standby: cmp.Or(s.Spec.Standby, schemas.StandbyForever),
		Egress: cmp.Or(s.Spec.Egress, schemas.EgressNone), HeldUntil: s.HeldUntil, StopsAt: s.StopsAt(),
		Drives: s.Spec.Drives, Stores: s.Spec.Stores,
	}
	for _, a := range s.Spec.Volumes {
		out.Volumes = append(out.Volumes, a.Mount)
	}
	if s.Status == schemas.StateRunning {
		out.Host = s.Owner.Host
	}
	if s.Snapshot.Manifest != "" {
		out.Snapshot = &s.Snapshot
	}
	return out
}

// labels is never nil, so that JSON has an object.
func (s State) labels() map[string]string {
	if s.Spec.Labels == nil {
		return map[string]string{}
	}
	return s.Spec.Labels
}
