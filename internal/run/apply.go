package run

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// Apply folds one event into s. It records what the event says and judges
// nothing, so that it also makes the best of a log with events missing.
func Apply(s State, e events.Event) (State, error) {
	var d schemas.RunEvent
	if err := json.Unmarshal(e.Data, &d); err != nil {
		return s, err
	}
	if d.UID != s.UID || d.To == schemas.RunDeleted {
		s = State{UID: d.UID, Born: e.Sequence, CreatedAt: e.Time, Keys: s.Keys}
	}
	s.Status, s.Sequence, s.UpdatedAt, s.Keys = d.To, e.Sequence, e.Time, s.Keys.Add(d.Key, e.Sequence)
	s.Objects = s.Objects || len(d.Ancestors) > 0 || slices.ContainsFunc(e.Refs, func(id string) bool { return id != d.Secret })
	switch e.Type {
	case schemas.EventCreated:
		s.Workflow, s.Labels, s.Secret, s.Input, s.Ancestors = d.Workflow, d.Labels, d.Secret, d.Input, d.Ancestors
		if d.Progress != nil {
			s.Progress = *d.Progress
		}
	case schemas.EventClaimed:
		s.Claim = Claim{Worker: d.Worker, Epoch: e.Sequence, Lease: d.Lease}
	case schemas.EventChecked:
		s.Claim.Checked = true
	case schemas.EventSignalled:
		if d.Signal != nil && d.Step == nil {
			s.Signals = append(slices.Clip(s.Signals), *d.Signal)
		}
	case schemas.EventCompleted, schemas.EventFailed, schemas.EventCancelled:
		s.Result, s.Failure, s.Open, s.Signals = d.Result, d.Failure, nil, nil
	case schemas.EventReleased, schemas.EventStepStarted, schemas.EventStepFinished, schemas.EventStepRetrying, schemas.EventTimerFired,
		schemas.EventSettled, schemas.EventSandboxRestored, schemas.EventBlocked, schemas.EventResumed, schemas.EventDeleted, schemas.EventReset:
	default:
		return s, schemas.Errorf(schemas.CodeIncompatible, "the event type %.40q is newer than this program: upgrade sandstate", e.Type)
	}
	if d.To != schemas.RunRunning {
		s.Claim = Claim{}
	}
	if d.Block != nil {
		s.Block = &Block{Reason: d.Reason, Detail: d.Detail, BlockEvent: *d.Block}
	} else if d.To != schemas.RunBlocked {
		s.Block = nil
	}
	if d.Sandbox != nil {
		if s.Sandbox != nil {
			d.Sandbox.Spec = cmp.Or(d.Sandbox.Spec, s.Sandbox.Spec)
		}
		s.Sandbox, s.BoundAt = d.Sandbox, e.Sequence
	}
	if len(d.Waived) > 0 {
		s.Conditions = without(s.Conditions, func(c schemas.Declared) bool { return slices.Contains(d.Waived, c.Name) })
	}
	if d.Step != nil {
		s = s.applyStep(*d.Step)
	}
	return s, nil
}

func (s State) applyStep(step schemas.StepEvent) State {
	if !step.State.Ended() {
		step.Failure = nil // the history has it
		s.Open = slices.Clone(s.Open)
		if i := slices.IndexFunc(s.Open, func(o schemas.StepEvent) bool { return o.ID == step.ID }); i >= 0 {
			s.Open[i] = step
		} else {
			s.Open = append(s.Open, step)
		}
		return s
	}
	s.Steps++
	s.Ended = end(s.Ended, step.ID)
	s.Open = without(s.Open, func(o schemas.StepEvent) bool { return Within(o.ID, step.ID) })
	switch {
	case step.Kind == schemas.StepWait:
		s.Signals = without(s.Signals, func(sent schemas.Signal) bool { return sent.Name == step.Name })
	case (step.Kind == schemas.StepCheck || step.Kind == schemas.StepGoal) && step.Result != nil:
		others := without(s.Conditions, func(c schemas.Declared) bool { return c.Kind == step.Kind && c.Name == step.Name })
		s.Conditions = append(others, schemas.Declared{Kind: step.Kind, Name: step.Name, Condition: *step.Result})
	}
	return s
}

// without returns a new list, nil if it is empty.
func without[T any](list []T, drop func(T) bool) []T {
	if kept := slices.DeleteFunc(slices.Clone(list), drop); len(kept) > 0 {
		return kept
	}
	return nil
}
