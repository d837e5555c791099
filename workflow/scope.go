package workflow

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// maxFutures bounds the steps that one scope has under way beside its own code.
	maxFutures = 256
	// pollWait is how long the service may hold back its word on a step.
	pollWait = schemas.Duration(2 * time.Second)
)

// scope is the code of a run, or of one attempt at a step. It numbers the steps
// that this code begins, so it serves one goroutine.
type scope struct {
	*session
	// id, key and attempt are the step's.
	id, key string
	attempt int
	// again says that an earlier attempt may have recorded steps since the history was read.
	again bool
	// sole says that the step is at most once, and so has none inside it.
	sole bool

	inUse atomic.Bool
	count int
	// futures counts those under way, and parent is the goroutine that began them. The
	// session's branches guard both.
	futures int
	parent  string
}

// strayed reports whether the scope's futures are under way and the caller is not the
// code that began them. A step of such a caller would have another place in each replay.
func (sc *scope) strayed() bool {
	sc.mu.Lock()
	futures, parent := sc.futures, sc.parent
	sc.mu.Unlock()
	return futures > 0 && goroutine() != parent
}

type scopeKey struct{}

func scopeOf(ctx context.Context) *scope {
	sc, _ := ctx.Value(scopeKey{}).(*scope)
	return sc
}

// invoke runs the scope's code, and waits for the futures that it has begun.
func (sc *scope) invoke(ctx context.Context, code func(context.Context) (any, error)) (out any, err error) {
	defer sc.inUse.Store(true)
	defer sc.park(func() bool { return sc.futures == 0 })
	defer sc.contain(&err)
	return code(context.WithValue(ctx, scopeKey{}, sc))
}

// place is a step at its place in the code.
type place struct {
	*scope
	req  schemas.StepRequest
	call schemas.Call
}

// enter gives a step the next place in its scope, which is in use until leave. A
// request that can never be valid takes no place.
func enter(ctx context.Context, req schemas.StepRequest) (p place, leave func(), err error) {
	sc := scopeOf(ctx)
	switch {
	case sc == nil:
		return p, nil, schemas.Errorf(schemas.CodeInvalid, "step %q needs the context that a workflow or one of its steps was given", req.Name)
	case sc.ctx.Err() != nil:
		return p, nil, context.Cause(sc.ctx)
	case sc.sole:
		return p, nil, sc.block("step %q is inside a step that is at most once, which can have none", req.Name)
	case !utf8.ValidString(req.Name):
		return p, nil, schemas.Errorf(schemas.CodeInvalid, "the step's name is not valid UTF-8: %.80q", req.Name)
	case sc.strayed() || !sc.inUse.CompareAndSwap(false, true):
		return p, nil, sc.block("step %q was given a context that is in use or has ended: give a step inside another the context of that one, "+
			"and use workflow.Go in place of goroutines", req.Name)
	}
	leave = func() { sc.inUse.Store(false) }
	if req.ID = strconv.Itoa(sc.count + 1); sc.id != "" {
		req.ID = sc.id + "." + req.ID
	}
	p.scope, p.req = sc, req
	if err = protocol.Normalize(&p.req); err == nil {
		p.call, err = protocol.CallOf(&p.req)
	}
	if err != nil {
		leave()
		return p, nil, err
	}
	p.req.InputDigest = p.call.InputDigest
	sc.count++
	return p, leave, nil
}

// replay returns the step if the history has it ended, and as the code has it. If the
// history may have anything else there, ask is set: the service is the judge of that.
func (p place) replay() (ended *schemas.Step, ask bool, err error) {
	value, found := p.recorded.LoadAndDelete(p.req.ID)
	if !found || failpoint.Planted("replay-ignores-history") {
		return nil, p.again, nil
	}
	step := value.(*schemas.Step)
	if !step.State.Ended() || step.Kind != p.call.Kind || step.Name != p.call.Name || step.InputDigest != p.call.InputDigest {
		return nil, true, nil
	}
	if step.ResultPieces > 0 {
		step.Result, err = send(p.ctx, p.session, func() (schemas.Value, error) { return p.run.Result(p.ctx, *step) })
	}
	return step, false, err
}

// ask returns the step once it has ended or, if it is a call, once that is to be made.
func (p place) ask() (schemas.Step, error) {
	req, waiting := p.req, false
	if req.Kind != schemas.StepCall && req.Kind != schemas.StepSleep && req.Kind != schemas.StepWait {
		req.Wait = pollWait
	}
	for ; ; req.Wait = pollWait {
		step, err := send(p.ctx, p.session, func() (schemas.Step, error) { return p.claim.Step(p.ctx, req) })
		if over := step.State.Ended() || (step.State == schemas.StepRunning && req.Kind == schemas.StepCall); err != nil || over {
			failpoint.Count("worker-wrote")
			return step, err
		}
		if step.State == schemas.StepWaiting && !waiting {
			failpoint.Count("worker-wrote")
			waiting = true
			defer p.await(req.ID)()
		}
	}
}

// outcome gives the code what a step came to.
func outcome[Out any](p place, step schemas.Step) (out Out, err error) {
	if step.Failure != nil {
		return out, &Failure{Step: step.Name, Failure: *step.Failure}
	}
	if out, err = decode[Out](step.Result); err != nil {
		return out, p.block("the outcome of step %s, %q, does not fit %T: %v; fix the code, or fork the run at that step", step.ID, step.Name, out, err)
	}
	return out, nil
}
