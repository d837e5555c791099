package run

import (
	"fmt"
	"slices"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// InSandbox reports whether the service does the step in the run's sandbox.
func InSandbox(step schemas.StepEvent) bool {
	return step.Kind == schemas.StepExec || step.Kind == schemas.StepWrite || step.Kind == schemas.StepRead
}

// SandboxStep returns the open step in the sandbox. There is one at a time, so
// that no step's snapshot holds part of another.
func (s State) SandboxStep() *schemas.StepEvent { return s.findOpen(InSandbox) }

// record starts an event that leaves a step as given. Whatever ends a wait makes a
// waiting run ready.
func (s State) record(eventType string, step schemas.StepEvent) Change {
	c := s.change(eventType)
	if c.Data.Step = &step; s.Status == schemas.RunWaiting {
		c.Data.To = schemas.RunReady
	}
	return c
}

func (s State) checkRoom(id string) error {
	if len(s.Open) >= MaxOpen && s.OpenStep(id) == nil {
		return schemas.Errorf(schemas.CodeTooLarge, "%d steps are waiting or under way already, which is the limit", MaxOpen)
	}
	return nil
}

// Begin logs an attempt before it is made.
func (s State) Begin(step schemas.StepEvent) (Change, error) {
	step.State, step.Epoch = schemas.StepRunning, s.Claim.Epoch
	return s.record(schemas.EventStepStarted, step), s.checkRoom(step.ID)
}

// Await begins a sleep or a wait, whose timer is absolute. A wait whose signal has
// come ends at once.
func (s State) Await(step schemas.StepEvent, now time.Time, d time.Duration) (Change, error) {
	if sent := s.Sent(step.Name); sent != nil && step.Kind == schemas.StepWait {
		return s.End(step, sent.Value, nil), nil
	}
	if step.State = schemas.StepWaiting; d > 0 || step.Kind == schemas.StepSleep {
		step.Until = now.Add(d).UTC()
	}
	return s.record(schemas.EventStepStarted, step), s.checkRoom(step.ID)
}

// Declare puts a check or a goal in force.
func (s State) Declare(step schemas.StepEvent, condition *schemas.Payload) (Change, error) {
	replaces := slices.ContainsFunc(s.Conditions, func(c schemas.Declared) bool { return c.Kind == step.Kind && c.Name == step.Name })
	if len(s.Conditions) >= MaxConditions && !replaces {
		return Change{}, schemas.Errorf(schemas.CodeTooLarge, "the run has %d checks and goals, which is the limit", MaxConditions)
	}
	return s.End(step, condition, nil), nil
}

// End gives a step its result, or its failure.
func (s State) End(step schemas.StepEvent, result, failure *schemas.Payload) Change {
	if step.State, step.Until, step.Result, step.Failure = schemas.StepDone, (time.Time{}), result, failure; failure != nil {
		step.State = schemas.StepFailed
	}
	return s.record(schemas.EventStepFinished, step)
}

// Fail records an attempt that failed. It ends the step unless retry allows another.
func (s State) Fail(step schemas.StepEvent, failure *schemas.Payload, retry *schemas.Retry, now time.Time) (Change, error) {
	if retry == nil || step.Attempt >= retry.Attempts {
		return s.End(step, nil, failure), nil
	}
	backoff := retry.Backoff
	for n := 1; n < step.Attempt && backoff < retry.MaxBackoff; n++ {
		backoff *= 2
	}
	step.State, step.Failure, step.Until = schemas.StepWaiting, failure, now.Add(time.Duration(min(backoff, retry.MaxBackoff))).UTC()
	step.Attempt++
	return s.record(schemas.EventStepRetrying, step), s.checkRoom(step.ID)
}

// NextTimer returns the step whose timer fires first, or nil.
func (s State) NextTimer() (first *schemas.StepEvent) {
	for _, step := range s.Open {
		if !step.Until.IsZero() && (first == nil || step.Until.Before(first.Until)) {
			first = &step
		}
	}
	return first
}

// Fire returns the change for the first timer, or nil if its time has not come.
func (s State) Fire(now time.Time) *Change {
	step := s.NextTimer()
	if step == nil || step.Until.After(now) {
		return nil
	}
	step.State, step.Until = schemas.StepDue, time.Time{}
	switch step.Kind {
	case schemas.StepSleep:
		step.State = schemas.StepDone
	case schemas.StepWait:
		step.State = schemas.StepTimedOut
	}
	return new(s.record(schemas.EventTimerFired, *step))
}

// Doubt blocks the run until someone has settled a step. why ends a sentence.
func (s State) Doubt(name string, step schemas.StepEvent, why string, private *schemas.Payload) Change {
	c := s.Halt(schemas.BlockUnknownOutcome, fmt.Sprintf(
		"step %s, %q, may or may not have happened, since %s: find out, and then `sandstate run settle %s %[1]s` with --result, --fail or --retry",
		step.ID, step.Name, why, name), schemas.BlockEvent{Step: step.ID, Private: private})
	step.State = schemas.StepUnknown
	c.Data.Step = &step
	return c
}

// Unsettled finds a step whose outcome is unknown, by its id or its name.
func (s State) Unsettled(name, which string) (*schemas.StepEvent, error) {
	step := s.findOpen(func(step schemas.StepEvent) bool {
		return step.State == schemas.StepUnknown && (step.ID == which || step.Name == which)
	})
	if err := s.CheckLive(name); err != nil || step != nil {
		return step, err
	}
	return nil, schemas.Errorf(schemas.CodeConflict, "run %q has no step %q whose outcome is unknown: it may have been settled already", name, which)
}

// Settle gives such a step its outcome or, with none, another attempt.
func (s State) Settle(step schemas.StepEvent, result, failure *schemas.Payload) Change {
	c := s.End(step, result, failure)
	if result == nil && failure == nil {
		c.Data.Step.State = schemas.StepDue
		c.Data.Step.Attempt++
	}
	if c.Type = schemas.EventSettled; s.Block != nil && s.Block.Reason == schemas.BlockUnknownOutcome {
		c.Data.To = schemas.RunReady
	}
	return c
}

// Sent returns the signal of that name if it has come before its wait, or nil.
func (s State) Sent(name string) *schemas.Signal {
	if i := slices.IndexFunc(s.Signals, func(sent schemas.Signal) bool { return sent.Name == name }); i >= 0 {
		return &s.Signals[i]
	}
	return nil
}

// WaitFor returns the oldest open wait for a signal, or nil.
func (s State) WaitFor(name string) *schemas.StepEvent {
	return s.findOpen(func(step schemas.StepEvent) bool { return step.Kind == schemas.StepWait && step.Name == name })
}

// Signal answers a wait. If that is nil, it keeps the answer for the first to come.
func (s State) Signal(name string, value *schemas.Payload, wait *schemas.StepEvent) (Change, error) {
	c := s.change(schemas.EventSignalled)
	switch {
	case wait != nil:
		c, value = s.End(*wait, value, nil), nil
	case len(s.Signals) >= MaxSignals:
		return c, schemas.Errorf(schemas.CodeTooLarge, "%d signals have come that the run has not waited for yet, which is the limit", MaxSignals)
	}
	c.Type, c.Data.Signal = schemas.EventSignalled, &schemas.Signal{Name: name, Value: value}
	return c, nil
}
