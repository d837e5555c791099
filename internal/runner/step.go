package runner

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/schemas"
)

func now() time.Time { return time.Now().UTC() }

// step gives a step's outcome if it has one, and otherwise takes it as far as the
// service can within the request's wait.
func (j *job) step(ctx context.Context, req *schemas.StepRequest) (schemas.Step, error) {
	call, err := protocol.CallOf(req)
	if err != nil {
		return schemas.Step{}, err
	}
	for deadline := time.Now().Add(min(time.Duration(req.Wait), maxWait)); ; {
		var s run.State
		step, err := decide(ctx, j, func(t *turn) (schemas.Step, error) {
			step, err := t.advance(req, call)
			s = t.State
			return step, err
		})
		patience := time.Until(deadline)
		if err != nil || step.State.Ended() || (step.Kind == schemas.StepCall && step.State == schemas.StepRunning) {
			return step, err
		}
		if step.State == schemas.StepRunning {
			if done, err := j.drive(ctx, s.UID, *s.OpenStep(req.ID), req, patience); !done || err != nil {
				return step, err
			}
			continue
		}
		if patience <= 0 {
			return step, nil
		} else if !step.Until.IsZero() {
			patience = min(patience, time.Until(step.Until))
		}
		_, err = j.await(ctx, patience, func(now run.State) bool {
			if step.State == schemas.StepDue { // it is in line for the sandbox
				return now.Claim.Epoch != req.Epoch || now.SandboxStep() == nil
			}
			open := now.OpenStep(req.ID)
			return now.Claim.Epoch != req.Epoch || open == nil || open.State != step.State
		})
		if err != nil {
			return step, err
		}
	}
}

// advance appends whatever is due for a step, and returns it as it then stands.
func (t *turn) advance(req *schemas.StepRequest, call schemas.Call) (schemas.Step, error) {
	if err := t.State.CheckWorker(t.name, req.Epoch); err != nil {
		return schemas.Step{}, err
	}
	if err := t.fire(); err != nil {
		return schemas.Step{}, err
	}
	step, known, err := t.match(req.ID, call)
	if err != nil {
		return schemas.Step{}, err
	}
	if !known && (req.Kind != schemas.StepCall || req.AtMostOnce) {
		if err := t.checkAllReached(req.ID, 0); err != nil {
			return schemas.Step{}, err
		}
	}
	var change run.Change
	switch s := t.State; {
	case step.State == schemas.StepUnknown, t.inDoubt(step):
		return schemas.Step{}, t.doubt(step)
	case step.State != schemas.StepDue:
		return t.openStep(step, schemas.MaxPiece)
	case req.Kind == schemas.StepCall && !req.AtMostOnce:
		step.State = schemas.StepRunning
		return t.openStep(step, 0)
	case req.Kind == schemas.StepCall:
		step.AtMostOnce = true
		change, err = s.Begin(step)
	case req.Kind == schemas.StepSleep, req.Kind == schemas.StepWait:
		change, err = s.Await(step, now(), time.Duration(req.Duration))
	case s.Sandbox == nil:
		err = schemas.Errorf(schemas.CodeInvalid, "run %q has no sandbox for step %s, %q: name one when it is started", t.name, req.ID, req.Name)
	case req.Condition != nil:
		var condition *schemas.Payload
		if condition, err = t.seal(req.Condition); err == nil {
			change, err = s.Declare(step, condition)
		}
	case s.SandboxStep() != nil && s.SandboxStep().ID != req.ID:
		return t.openStep(step, 0)
	default:
		change, err = t.beginInSandbox(step)
	}
	if err == nil {
		err = t.append(change)
	}
	if err != nil {
		return schemas.Step{}, err
	}
	return t.openStep(*change.Data.Step, schemas.MaxPiece)
}

// match returns the step that the log has at id, or else a new one that is due. If
// the log has another there, it blocks the run.
func (t *turn) match(id string, call schemas.Call) (step schemas.StepEvent, known bool, err error) {
	found, err := t.recorded(id)
	if err != nil {
		return step, false, err
	}
	if found == nil {
		if err := t.State.CheckPlace(id); err != nil {
			return step, false, err
		}
		input, err := t.seal(sealedInput{call.InputDigest, call.Input})
		if err != nil {
			return step, false, err
		}
		return schemas.StepEvent{ID: id, Kind: call.Kind, Name: call.Name, State: schemas.StepDue, Attempt: 1, Input: *input}, false, nil
	}
	recorded, err := t.openCall(*found)
	if err == nil && (recorded.Kind != call.Kind || recorded.Name != call.Name || recorded.InputDigest != call.InputDigest) {
		err = t.diverge(id, recorded, &call)
	}
	return *found, true, err
}

// checkAllReached blocks the run if its code has ended the step id, or the run,
// without reaching all the steps that the log has inside that.
func (t *turn) checkAllReached(id string, steps int) error {
	missed := t.State.Beyond(id, steps)
	if missed == "" {
		if open := t.State.OpenInside(id); open != nil {
			return schemas.Errorf(schemas.CodeConflict, "step %s, %q, has not ended", open.ID, open.Name)
		}
		return nil
	}
	step, err := t.recorded(missed)
	if err != nil {
		return err
	}
	recorded, err := t.openCall(*step)
	if err != nil {
		return err
	}
	return t.diverge(missed, recorded, nil)
}

func (t *turn) diverge(id string, recorded schemas.Call, replayed *schemas.Call) error {
	private, err := t.seal(sealedBlock{Recorded: &recorded, Replayed: replayed})
	if err != nil {
		return err
	}
	instead := "does not reach it"
	if replayed != nil && replayed.Kind == recorded.Kind && replayed.Name == recorded.Name {
		instead = "gives it another input"
	} else if replayed != nil {
		instead = fmt.Sprintf("has the %s %q there", replayed.Kind, replayed.Name)
	}
	detail := fmt.Sprintf("step %s is the %s %q, and the code %s: fix the code and run it again, or fork the run at that step", id, recorded.Kind, recorded.Name, instead)
	return t.block(t.State.Halt(schemas.BlockDiverged, detail, schemas.BlockEvent{Step: id, Private: private}))
}

// inDoubt reports whether a call that must not repeat began under an earlier claim.
func (t *turn) inDoubt(step schemas.StepEvent) bool {
	return step.Kind == schemas.StepCall && step.State == schemas.StepRunning && step.Epoch != t.State.Claim.Epoch && !failpoint.Planted("repeat-in-doubt")
}

func (t *turn) doubt(step schemas.StepEvent) error {
	why := "its worker was lost while it ran"
	if step.State == schemas.StepUnknown {
		why = "it has not been settled"
	}
	return t.block(t.State.Doubt(t.name, step, why, nil))
}

func (j *job) finish(ctx context.Context, req *schemas.FinishRequest) (schemas.Step, error) {
	call, err := protocol.CallOf(&schemas.StepRequest{
		Kind: schemas.StepCall, Name: req.Name, Input: req.Input, InputDigest: req.InputDigest, InputText: req.InputText,
	})
	if err != nil {
		return schemas.Step{}, err
	}
	return decideFrom(ctx, j, true, func(t *turn) (out schemas.Step, err error) {
		if err := t.State.CheckWorker(t.name, req.Epoch); err != nil {
			return out, err
		}
		step, _, err := t.match(req.ID, call)
		switch {
		case err != nil:
		case step.State == schemas.StepUnknown, t.inDoubt(step):
			err = t.doubt(step)
		case step.State.Ended():
			err = t.checkSameOutcome(step, req.Report)
		case req.Attempt < step.Attempt: // it is a repeat
		case req.Attempt > step.Attempt || step.State == schemas.StepWaiting:
			err = schemas.Errorf(schemas.CodeConflict, "attempt %d at step %s is not due: the step verb says when one is", req.Attempt, req.ID)
		default:
			step, err = t.record(step, req)
		}
		if err != nil {
			return out, err
		}
		return t.openStep(step, 0)
	})
}

// record appends the outcome of an attempt at a call.
func (t *turn) record(step schemas.StepEvent, req *schemas.FinishRequest) (schemas.StepEvent, error) {
	// An attempt that has no result may have stopped short of steps that an earlier one reached.
	if (req.Failure == nil && !req.Unknown) || t.State.OpenInside(step.ID) != nil {
		if err := t.checkAllReached(step.ID, req.Steps); err != nil {
			return step, err
		}
	}
	if req.Unknown {
		private, err := t.seal(sealedBlock{Message: cmp.Or(req.Failure, &schemas.Failure{}).Message})
		if err != nil {
			return step, err
		}
		return step, t.block(t.State.Doubt(t.name, step, "its worker cannot tell", private))
	}
	result, failure, err := t.sealReport(req.Report)
	change := t.State.End(step, result, failure)
	if err == nil && failure != nil {
		change, err = t.State.Fail(step, failure, req.Retry, now())
	}
	if err == nil {
		err = t.append(change)
	}
	return *change.Data.Step, err
}
