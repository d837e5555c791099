package workflow

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// StepOption configures a step.
type StepOption func(*call)

// Retry has a step that fails tried up to attempts times in all. The pause starts at
// backoff and doubles, up to most; zero means 1 s and 100 times backoff. Steps that
// have ended inside it are not done again, so give retries to the innermost.
func Retry(attempts int, backoff, most time.Duration) StepOption {
	return func(c *call) {
		c.retry = &schemas.Retry{Attempts: attempts, Backoff: schemas.Duration(backoff), MaxBackoff: schemas.Duration(most)}
	}
}

// AtMostOnce is for an effect that must not repeat and takes no idempotency key. If its
// worker is lost while it runs, the run blocks until someone settles the step.
func AtMostOnce() StepOption { return func(c *call) { c.req.AtMostOnce = true } }

// call is a step that the worker does itself.
type call struct {
	place
	retry *schemas.Retry
}

// Step calls fn, unless the run's history has its outcome. name and in must be the same
// in every replay. fn may have steps of its own, with the context that it is given.
//
// If the worker is lost before the outcome is recorded, fn is called again. Give [Key]
// to whatever it changes, or use [AtMostOnce].
//
// A replay does not call fn, so the code after it must not rely on what fn does to in or
// to variables: return that.
//
// An error from fn is recorded, and comes back as a *[Failure]. So does a result that
// is not JSON or is over 16 MiB.
func Step[In, Out any](ctx context.Context, name string, in In, fn func(context.Context, In) (Out, error), opts ...StepOption) (out Out, err error) {
	c, leave, err := enterCall(ctx, name, in, opts)
	if err != nil {
		return out, err
	}
	defer leave()
	return perform(ctx, c, in, fn)
}

// Key returns an idempotency key for the step whose context this is. It is the same in
// every attempt and on every worker, and another in a fork.
func Key(ctx context.Context) string {
	if sc := scopeOf(ctx); sc != nil {
		return sc.key
	}
	return ""
}

// Attempt returns which attempt at its step this is, from 1. One that a lost worker
// made is not counted.
func Attempt(ctx context.Context) int {
	if sc := scopeOf(ctx); sc != nil {
		return sc.attempt
	}
	return 0
}

// Now is a step that gives the time at which it was first reached.
func Now(ctx context.Context) (time.Time, error) {
	return Step(ctx, "now", nil, func(context.Context, any) (time.Time, error) { return time.Now().UTC(), nil })
}

// enterCall sends no input, however large: only its digest, and its beginning to show.
func enterCall(ctx context.Context, name string, in any, opts []StepOption) (c call, leave func(), err error) {
	for _, opt := range opts {
		opt(&c)
	}
	input, err := protocol.Marshal(in)
	if err == nil {
		c.req.InputDigest, err = protocol.Digest(schemas.Value(input))
	}
	if err != nil {
		return c, nil, schemas.Errorf(schemas.CodeInvalid, "the input of step %q is not JSON: %v", name, err)
	}
	if c.retry != nil {
		if err := protocol.Normalize(&schemas.FinishRequest{ID: "1", Name: name, Retry: c.retry}); err != nil {
			return c, nil, err
		}
	}
	c.req.Name, c.req.InputText = name, protocol.Cut(string(input[:min(len(input), 2*protocol.MaxShown)]), protocol.MaxShown)
	c.place, leave, err = enter(ctx, c.req)
	return c, leave, err
}

func perform[In, Out any](ctx context.Context, c call, in In, fn func(context.Context, In) (Out, error)) (out Out, err error) {
	ended, ask, err := c.replay()
	if err != nil {
		return out, err
	} else if ended != nil {
		return outcome[Out](c.place, *ended)
	}
	step := schemas.Step{Attempt: 1}
	for ask = ask || c.req.AtMostOnce; ; ask = true {
		if ask {
			if step, err = c.ask(); err != nil {
				return out, err
			}
		}
		if !step.State.Ended() {
			step, err = c.try(ctx, step.Attempt, func(ctx context.Context) (any, error) { return fn(ctx, in) }, func(v schemas.Value) error {
				_, err := decode[Out](v)
				return err
			})
		}
		if err != nil {
			return out, err
		} else if step.State.Ended() {
			return outcome[Out](c.place, step)
		}
	}
}

// try makes one attempt and records it. readable checks that a result can be read back.
func (c call) try(ctx context.Context, attempt int, fn func(context.Context) (any, error), readable func(schemas.Value) error) (step schemas.Step, err error) {
	if err := c.lease.hold(c.ctx); err != nil {
		return step, err
	}
	inner := &scope{session: c.session, id: c.req.ID, attempt: attempt, again: c.again || attempt > 1, sole: c.req.AtMostOnce}
	inner.key, _ = protocol.Digest([]string{c.claim.UID, c.req.ID, c.req.Name, c.req.InputDigest}) // strings always encode
	out, err := inner.invoke(ctx, fn)

	// Once the session ends, only what can never be done again is worth recording.
	writing := c.ctx
	if c.req.AtMostOnce && err == nil {
		var stop context.CancelFunc
		writing, stop = outlast(c.worker)
		defer stop()
	} else if c.ctx.Err() != nil {
		return step, context.Cause(c.ctx)
	}
	req := schemas.FinishRequest{ID: c.req.ID, Name: c.req.Name, InputDigest: c.req.InputDigest, InputText: c.req.InputText, Attempt: attempt}
	refuse := func(code schemas.Code, err error) {
		req.Result, req.Failure = nil, failureOf(fmt.Errorf("its result was refused: %w", err))
		req.Failure.Code = code
	}
	if req.Steps = inner.count; err != nil {
		if req.Failure, req.Unknown = failureOf(err), errors.Is(err, ErrUnknownOutcome); !errors.Is(err, ErrFinal) {
			req.Retry = c.retry
		}
	} else if req.Result, err = protocol.Marshal(out); err != nil {
		refuse(schemas.CodeInvalid, err)
	} else if err := readable(req.Result); err != nil {
		refuse(schemas.CodeInvalid, err)
	}
	step, err = write(writing, c.session, func() (schemas.Step, error) {
		step, err := c.claim.Finish(writing, req)
		if code := schemas.CodeOf(err); req.Result != nil && (code == schemas.CodeInvalid || code == schemas.CodeTooLarge) {
			refuse(code, err)
			return c.claim.Finish(writing, req)
		}
		return step, err
	})
	if step.ResultPieces > 0 {
		step.Result = req.Result
	}
	return step, err
}
