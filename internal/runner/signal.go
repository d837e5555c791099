package runner

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/schemas"
)

// signal answers one wait, which it names or which is the first for the signal. So
// an answer that is sent twice can never be taken by a later wait.
func (j *job) signal(ctx context.Context, req *schemas.SignalRequest) (schemas.Run, error) {
	return j.steer(ctx, func(t *turn) error {
		if err := t.State.CheckLive(t.name); err != nil {
			return err
		}
		if err := t.fire(); err != nil {
			return err
		}
		wait, err := t.addressee(req)
		if err != nil {
			return err
		}
		switch sent := t.State.Sent(req.Name); {
		case wait != nil && wait.State.Ended():
			return t.checkSameAnswer(req, wait.Result, "its wait at step "+wait.ID)
		case wait == nil && sent != nil:
			return t.checkSameAnswer(req, sent.Value, "its first wait")
		}
		value, err := t.seal(req.Value)
		if err != nil {
			return err
		}
		change, err := t.State.Signal(req.Name, value, wait)
		if err != nil {
			return err
		}
		return t.conclude(change, t.ring())
	})
}

// addressee returns the wait that a signal is for, or nil if that is still to come.
func (t *turn) addressee(req *schemas.SignalRequest) (*schemas.StepEvent, error) {
	if failpoint.Planted("signal-any-wait") {
		return t.State.WaitFor(req.Name), nil
	}
	id := req.Step
	if id == "" {
		var err error
		if id, err = t.firstWait(req.Name); id == "" {
			return nil, err
		}
	}
	step, err := t.recorded(id)
	if err == nil && (step == nil || step.Kind != schemas.StepWait || step.Name != req.Name) {
		err = schemas.Errorf(schemas.CodeNotFound, "run %q has no wait for %q at step %s: `sandstate run show %[1]s` lists its steps", t.name, req.Name, id)
	}
	return step, err
}

// checkSameAnswer accepts only a repeat of the answer that a wait has had. That is
// nil if it timed out.
func (t *turn) checkSameAnswer(req *schemas.SignalRequest, given *schemas.Payload, which string) error {
	var value schemas.Value
	if err := t.ring().Open(t.ctx, given, &value); err != nil {
		return err
	}
	fate, advice := "has had another answer", ""
	if later := t.State.WaitFor(req.Name); later != nil && req.Step == "" {
		fate, advice = "has had its answer", fmt.Sprintf("to answer the one at step %s, give --step %[1]s", later.ID)
	} else if given != nil && sameJSON(value, req.Value) {
		return nil
	}
	if given == nil {
		fate = "has timed out"
	}
	return schemas.Errorf(schemas.CodeConflict, "run %q cannot take the signal %q, since %s %s: %s",
		t.name, req.Name, which, fate, cmp.Or(advice, "`sandstate run fork` makes a run that asks again"))
}
