// Package workflow runs ordinary Go code durably: a run's place in its work survives
// its worker, its host and its sandbox.
//
//	var agent = workflow.New("agent", func(ctx context.Context, task string) (string, error) {
//		plan, err := workflow.Step(ctx, "plan", task, askModel)
//		if err != nil {
//			return "", err
//		}
//		out, err := workflow.Exec(ctx, "apply", schemas.ExecRequest{Argv: plan})
//		return out.Stdout, err
//	})
//
//	result, err := agent.Run(ctx, c, "task-17", "fix the build", workflow.InSandbox("web"))
//
// A run resumes by running its code again from the top, with each step that has ended
// giving its recorded outcome at once. So the code between steps must do the same each
// time: time, randomness and all that touches the outside belong in steps. Use [Go]
// in place of goroutines, and pass every error of a step up that you do not expect,
// since that is also how a run is made to let go of its worker.
//
// Inputs and results travel as JSON. Code sees a result as JSON gives it back, the
// first time too.
package workflow

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// Workflow is code under the name by which workers know it.
type Workflow[In, Out any] struct {
	name string
	fn   func(context.Context, In) (Out, error)
}

// Definition is a [Workflow] of any types.
type Definition interface {
	Name() string
	// prepare returns the code, bound to a run's input.
	prepare(input schemas.Value) (func(context.Context) (any, error), error)
}

// New defines a workflow. An error from fn fails the run for good.
func New[In, Out any](name string, fn func(context.Context, In) (Out, error)) *Workflow[In, Out] {
	return &Workflow[In, Out]{strings.TrimSpace(name), fn}
}

// Name returns the workflow's name.
func (w *Workflow[In, Out]) Name() string { return w.name }

func (w *Workflow[In, Out]) prepare(input schemas.Value) (func(context.Context) (any, error), error) {
	in, err := decode[In](input)
	return func(ctx context.Context) (any, error) { return w.fn(ctx, in) }, err
}

func decode[T any](v schemas.Value) (out T, err error) {
	if v != nil {
		err = json.Unmarshal(v, &out)
	}
	return out, err
}

// Start starts a run and leaves it to the workers. A known name gives that run, or
// [schemas.CodeConflict] if that has another workflow, input or sandbox.
func (w *Workflow[In, Out]) Start(ctx context.Context, c *client.Client, name string, in In, opts ...Option) (schemas.Run, error) {
	req := configure(c, opts).start
	input, err := protocol.Marshal(in)
	if err != nil {
		return schemas.Run{}, schemas.Errorf(schemas.CodeInvalid, "the input of run %q is not JSON: %v", name, err)
	}
	req.Workflow, req.Input = w.name, input
	return c.Run(name).Start(ctx, req)
}

// Run starts a run or finds the one that has the name, and then is like [Workflow.Resume].
func (w *Workflow[In, Out]) Run(ctx context.Context, c *client.Client, name string, in In, opts ...Option) (out Out, err error) {
	cfg := configure(c, opts)
	if err := cfg.checkClaim(w.name); err != nil {
		return out, err
	}
	run, err := w.Start(ctx, c, name, in, opts...)
	if err != nil {
		return out, err
	}
	return w.work(ctx, c.Run(name), run, cfg)
}

// Resume works on a run in this process whenever no other worker does, and returns
// as [Workflow.Result] does. A run that is blocked gets one more try first. If ctx
// ends, the run is left ready for another worker.
func (w *Workflow[In, Out]) Resume(ctx context.Context, c *client.Client, name string, opts ...Option) (out Out, err error) {
	cfg := configure(c, opts)
	if err := cfg.checkClaim(w.name); err != nil {
		return out, err
	}
	run, err := c.Run(name).Get(ctx)
	if err != nil {
		return out, err
	}
	return w.work(ctx, c.Run(name), run, cfg)
}

func (w *Workflow[In, Out]) work(ctx context.Context, r *client.Run, run schemas.Run, cfg settings) (out Out, err error) {
	if run.Workflow != w.name {
		return out, schemas.Errorf(schemas.CodeConflict, "run %q is of the workflow %q, not %q", run.Name, run.Workflow, w.name)
	}
	if run.State == schemas.RunBlocked && run.Block.Reason != schemas.BlockUnknownOutcome {
		if run, err = r.Resume(ctx, schemas.RunResumeRequest{}); schemas.CodeOf(err) == schemas.CodeConflict {
			run, err = r.Get(ctx)
		}
	}
	for uid := run.UID; err == nil; {
		if run.State == schemas.RunReady {
			err = take(ctx, r, w, cfg)
		}
		if err == nil {
			run, err = await(ctx, r, cfg, func(s schemas.RunState) bool { return s != schemas.RunRunning && s != schemas.RunWaiting })
		}
		if err == nil && run.UID != uid {
			err = schemas.Errorf(schemas.CodeNotFound, "run %q was deleted", run.Name)
		} else if err == nil && run.State != schemas.RunReady {
			return outcomeOf[Out](run)
		}
	}
	return out, err
}

// Result waits for a run without working on it. The error is a *[Failure] if it has
// failed, a *[Blocked] if it is blocked, and [ErrCancelled] if it was cancelled.
func (w *Workflow[In, Out]) Result(ctx context.Context, c *client.Client, name string) (out Out, err error) {
	run, err := await(ctx, c.Run(name), configure(c, nil), func(s schemas.RunState) bool { return s.Finished() || s == schemas.RunBlocked })
	if err != nil {
		return out, err
	}
	return outcomeOf[Out](run)
}

func await(ctx context.Context, r *client.Run, cfg settings, done func(schemas.RunState) bool) (schemas.Run, error) {
	return persist(ctx, cfg, func() (schemas.Run, error) { return r.Await(ctx, done) })
}

func outcomeOf[Out any](run schemas.Run) (out Out, err error) {
	switch {
	case run.Block != nil:
		return out, &Blocked{Run: run.Name, Block: *run.Block}
	case run.Failure != nil:
		return out, &Failure{Failure: *run.Failure}
	case run.State != schemas.RunCompleted:
		return out, fmt.Errorf("run %q: %w", run.Name, ErrCancelled)
	}
	if out, err = decode[Out](run.Result); err != nil {
		err = schemas.Errorf(schemas.CodeInvalid, "the result of run %q does not fit %T: %v", run.Name, out, err)
	}
	return out, err
}
