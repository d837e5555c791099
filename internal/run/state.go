// Package run holds the rules of a durable run, with no I/O and no clock. A
// method of State decides on a Change, the caller appends it to the log, and Apply
// folds the event into the next State.
//
// The state knows which steps have ended, and only the history knows how. That
// keeps it small however long the run is.
package run

import (
	"cmp"
	"time"

	"github.com/sandstate/sandstate/internal/keys"
	"github.com/sandstate/sandstate/schemas"
)

// The bounds that keep a folded state small.
const (
	// MaxOpen is how many steps may wait, or be under way in the service, at once.
	MaxOpen = 512
	// MaxSpans bounds how far out of order parallel steps may end.
	MaxSpans = 4096
	// MaxSignals is how many signals may have come before their waits.
	MaxSignals    = 64
	MaxConditions = 32
	// MaxAncestors bounds a chain of forks.
	MaxAncestors = 64
	// shownOpen is how many open steps a description lists.
	shownOpen = 64
)

// State is the fold of one name's events. Its JSON is embedded in the log, so it
// is a permanent format. Nothing that a State refers to is ever changed.
type State struct {
	UID      string            `json:"uid"`
	Status   schemas.RunState  `json:"status"`
	Workflow string            `json:"workflow"`
	Labels   map[string]string `json:"labels,omitempty"`
	// Born is the sequence of the present run's first event.
	Born      uint64    `json:"born"`
	Sequence  uint64    `json:"sequence"`
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`

	Secret    string             `json:"secret,omitempty"`
	Ancestors []schemas.Ancestor `json:"ancestors,omitempty"`
	Input     *schemas.Payload   `json:"input,omitempty"`
	Result    *schemas.Payload   `json:"result,omitempty"`
	Failure   *schemas.Payload   `json:"failure,omitempty"`
	// Objects says that some event names another object than a secret.
	Objects bool `json:"objects,omitempty"`

	Claim Claim  `json:"claim,omitzero"`
	Block *Block `json:"block,omitempty"`
	schemas.Progress
	// Signals have come before their waits.
	Signals []schemas.Signal `json:"signals,omitempty"`

	Sandbox *schemas.RunSandbox `json:"sandbox,omitempty"`
	// BoundAt is the sequence of the event that set Sandbox.
	BoundAt uint64 `json:"bound_at,omitempty"`

	// Keys outlive a deletion.
	Keys keys.Window `json:"keys,omitempty"`
}

// Claim is a worker's hold on a run.
type Claim struct {
	Worker string `json:"worker"`
	// Epoch is the sequence of the claiming event, so it is never used twice.
	Epoch uint64           `json:"epoch"`
	Lease schemas.Duration `json:"lease"`
	// Checked says that the sandbox and the checks have passed under this claim.
	Checked bool `json:"checked,omitempty"`
}

// Block is why a run cannot go on.
type Block struct {
	Reason string `json:"reason"`
	Detail string `json:"detail"`
	schemas.BlockEvent
}

// Address names a run.
func Address(namespace, name string) schemas.Address {
	return schemas.Address{Namespace: namespace, Kind: schemas.KindRun, Name: name}
}

// Exists reports whether the name stands for a run now.
func (s State) Exists() bool { return s.Status != "" && s.Status != schemas.RunDeleted }

// Secrets lists the objects with the keys of the run's history, its own last.
func (s State) Secrets() (ids []string) {
	if !s.Exists() {
		return nil
	}
	for _, a := range s.Ancestors {
		ids = append(ids, a.Secret)
	}
	return append(ids, s.Secret)
}

// CheckExists returns the error for a command on a name with no run.
func (s State) CheckExists(name string) error {
	switch {
	case s.Exists():
		return nil
	case s.Status == schemas.RunDeleted:
		return schemas.Errorf(schemas.CodeNotFound, "run %q was deleted", name)
	}
	return schemas.Errorf(schemas.CodeNotFound, "run %q does not exist: `sandstate run ls` lists those that do", name)
}

// CheckLive returns the error for a command on a run that has finished.
func (s State) CheckLive(name string) error {
	if s.Exists() && s.Status.Finished() {
		return schemas.Errorf(schemas.CodeConflict, "run %q has finished, as %s: `sandstate run fork` makes another that goes on from one of its steps", name, s.Status)
	}
	return s.CheckExists(name)
}

// CheckEpoch returns the error for a worker whose claim has ended.
func (s State) CheckEpoch(name string, epoch uint64) error {
	switch {
	case epoch == 0:
		return schemas.Errorf(schemas.CodeInvalid, "epoch is missing: claim gives one")
	case s.Claim.Epoch == epoch:
		return nil
	case s.Status == "":
		return s.CheckExists(name)
	case s.Block != nil:
		return schemas.Errorf(schemas.CodeInterrupted, "run %q is blocked: %s", name, s.Block.Detail)
	case s.Status == schemas.RunRunning:
		return schemas.Errorf(schemas.CodeInterrupted, "the claim on run %q has ended, and worker %q has it now", name, s.Claim.Worker)
	}
	return schemas.Errorf(schemas.CodeInterrupted, "the claim on run %q has ended, and the run is %s", name, s.Status)
}

// Unchecked reports whether the claim's worker has yet to send check.
func (s State) Unchecked() bool { return s.Sandbox != nil && !s.Claim.Checked }

// CheckWorker is CheckEpoch for a command that takes the run on.
func (s State) CheckWorker(name string, epoch uint64) error {
	err := s.CheckEpoch(name, epoch)
	if err == nil && s.Unchecked() {
		return schemas.Errorf(schemas.CodeConflict, "run %q has a sandbox, so a claim must be followed by check", name)
	}
	return err
}

// Describe returns the run as users see it, without what is sealed.
func (s State) Describe(address schemas.Address) schemas.Run {
	out := schemas.Run{
		Namespace: address.Namespace, Name: address.Name, UID: s.UID, Workflow: s.Workflow, State: cmp.Or(s.Status, schemas.RunDeleted),
		Sequence: s.Sequence, Labels: s.Labels, Worker: s.Claim.Worker, Steps: s.Steps, CreatedAt: s.CreatedAt, UpdatedAt: s.UpdatedAt,
	}
	if out.Labels == nil {
		out.Labels = map[string]string{}
	}
	if s.Sandbox != nil {
		out.Sandbox = s.Sandbox.Name
	}
	for _, step := range s.Open[:min(len(s.Open), shownOpen)] {
		out.Open = append(out.Open, DescribeStep(step))
	}
	if b := s.Block; b != nil {
		out.Block = &schemas.Block{Reason: b.Reason, Detail: b.Detail, Step: b.Step}
	}
	if n := len(s.Ancestors); n > 0 {
		out.Origin = &s.Ancestors[n-1].RunOrigin
	}
	return out
}

// DescribeStep returns a step as users see it, without what is sealed.
func DescribeStep(e schemas.StepEvent) schemas.Step {
	return schemas.Step{
		ID: e.ID, Call: schemas.Call{Kind: e.Kind, Name: e.Name}, State: e.State, Attempt: e.Attempt, AtMostOnce: e.AtMostOnce, Until: e.Until,
	}
}
