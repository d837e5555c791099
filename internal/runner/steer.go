package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/seal"
	"github.com/sandstate/sandstate/schemas"
)

func (j *job) start(ctx context.Context, req *schemas.StartRequest) (schemas.Run, error) {
	return j.steer(ctx, func(t *turn) error {
		if t.State.Exists() {
			return t.checkSameStart(req)
		}
		if err := t.provide(req); err != nil {
			return err
		}
		secret, err := t.vault.NewSecret(t.ctx, t.next())
		ring := seal.Ring{Vault: t.vault, Secrets: []string{secret}}
		var input *schemas.Payload
		if err == nil && req.Input != nil {
			input, err = ring.Seal(t.ctx, t.next(), req.Input)
		}
		if err != nil {
			return err
		}
		return t.concludeWith(req.Sandbox, run.Create(uuid.NewString(), secret, *req, input), ring)
	})
}

// checkSameStart refuses a start that means another run than the one with its name.
func (t *turn) checkSameStart(req *schemas.StartRequest) error {
	s := t.State
	var input schemas.Value
	if err := t.ring().Open(t.ctx, s.Input, &input); err != nil {
		return err
	}
	var other string
	switch {
	case req.Workflow != s.Workflow:
		other = fmt.Sprintf("the workflow %q", s.Workflow)
	case req.Sandbox != "" && s.Sandbox == nil:
		other = "no sandbox"
	case req.Sandbox != "" && req.Sandbox != s.Sandbox.Name:
		other = fmt.Sprintf("the sandbox %q", s.Sandbox.Name)
	case req.Input != nil && !sameJSON(req.Input, input):
		other = "another input"
	default:
		return nil
	}
	return schemas.Errorf(schemas.CodeConflict, "run %q exists, with %s: resume it as it is, choose another name, or `sandstate run rm %[1]s`", t.name, other)
}

func sameJSON(a, b schemas.Value) bool {
	first, firstErr := protocol.Digest(a)
	second, secondErr := protocol.Digest(b)
	return firstErr == nil && secondErr == nil && first == second
}

// provide creates a new run's sandbox, if that is asked for and missing.
func (t *turn) provide(req *schemas.StartRequest) error {
	if req.CreateSandbox == nil {
		return nil
	}
	o := t.order(req.Sandbox)
	box, err := t.SandboxLog.Load(t.ctx, o.Address)
	if err != nil || box.State.Exists() {
		return err
	}
	o.Verb, o.Request, o.Key = schemas.VerbCreate, req.CreateSandbox, fmt.Sprintf("start %s %d", t.name, box.Sequence())
	if err := t.Host.Send(t.ctx, o, &schemas.Sandbox{}); schemas.CodeOf(err) != schemas.CodeAlreadyExists {
		return err
	}
	return nil
}

// concludeWith is conclude for a change that takes the named sandbox, if any, as it
// is now.
func (t *turn) concludeWith(sandbox string, change run.Change, ring seal.Ring) error {
	if sandbox == "" {
		return t.conclude(change, ring)
	}
	return t.Host.Pin(t.ctx, t.order(sandbox), func(b schemas.RunSandbox) error { return t.conclude(t.State.Bind(change, b), ring) })
}

func (j *job) resume(ctx context.Context, req *schemas.RunResumeRequest) (schemas.Run, error) {
	return j.steer(ctx, func(t *turn) error {
		change, err := t.State.Resume(t.name, *req)
		switch {
		case change == nil:
			return err
		case req.Adopt:
			if err := t.checkBetweenSteps(); err != nil {
				return err
			}
			return t.concludeWith(t.State.Sandbox.Name, *change, t.ring())
		}
		return t.conclude(*change, t.ring())
	})
}

func (j *job) settle(ctx context.Context, req *schemas.SettleRequest) (schemas.Run, error) {
	return j.steer(ctx, func(t *turn) error {
		step, err := t.State.Unsettled(t.name, req.Step)
		if err != nil {
			return err
		}
		// An outcome in the sandbox goes with a snapshot of what the step left there.
		inSandbox := run.InSandbox(*step) && !req.Retry
		if inSandbox {
			if err := t.checkUnchanged(); err != nil {
				return err
			}
		}
		var result, failure *schemas.Payload
		if req.Result != nil {
			result, err = t.seal(req.Result)
		} else if !req.Retry {
			failure, err = t.seal(schemas.Failure{Message: req.Failure})
		}
		switch change := t.State.Settle(*step, result, failure); {
		case err != nil:
			return err
		case inSandbox:
			return t.concludeWith(t.State.Sandbox.Name, change, t.ring())
		default:
			return t.conclude(change, t.ring())
		}
	})
}

func (j *job) cancel(ctx context.Context) (schemas.Run, error) {
	return j.steer(ctx, func(t *turn) error {
		if err := t.State.CheckLive(t.name); err == nil {
			return t.conclude(t.State.Cancel(), seal.Ring{})
		} else if t.State.Status != schemas.RunCancelled {
			return err
		}
		return nil
	})
}

// remove depends on nothing but the log, so it always works.
func (j *job) remove(ctx context.Context) (schemas.Run, error) {
	for {
		v, damage, err := j.Log.Salvage(ctx, j.Address)
		if err != nil {
			return schemas.Run{}, err
		}
		defer j.vault.Forget(v.State.Secret)
		if damage == "" {
			return j.steer(ctx, func(t *turn) error {
				if err := t.State.CheckExists(t.name); err != nil {
					return err
				}
				return t.conclude(t.State.Delete(""), seal.Ring{})
			})
		}
		t := j.on(ctx, v)
		if err := t.conclude(v.State.Delete(damage), seal.Ring{}); !errors.Is(err, events.ErrConflict) {
			return t.State.Describe(j.Address), err
		}
	}
}
