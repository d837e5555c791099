package workflow

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// partingGrace is how long a worker that is told to stop gives each of its last writes.
const partingGrace = 5 * time.Second

// session is a worker's work on a run under one claim.
type session struct {
	settings
	run   *client.Run
	claim *client.Claim
	// ctx is the code's. Its cause says why the session ends.
	ctx    context.Context
	cancel context.CancelCauseFunc
	ending atomic.Pointer[ending]
	// worker ends when the worker is told to stop.
	worker context.Context
	lease  lease
	branches

	// recorded has the newest record of each step, until the code reaches it.
	recorded sync.Map
}

// ending is why a session has ended, unless its worker was told to stop.
type ending struct {
	error
	// release is how to give the claim up, or nil if that has ended.
	release *schemas.ReleaseRequest
}

var errSuspended = errors.New("the run goes on waiting without a worker")

// end ends the session, unless it has ended, and returns the error for its code.
func (s *session) end(why error, release *schemas.ReleaseRequest) error {
	s.ending.CompareAndSwap(nil, &ending{why, release})
	s.cancel(why)
	return context.Cause(s.ctx)
}

// outlast returns a context for one write. It ends partingGrace after ctx does, or after
// now if that has ended.
func outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	parting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unwatch := context.AfterFunc(ctx, func() { time.AfterFunc(partingGrace, cancel) })
	return parting, func() {
		unwatch()
		cancel()
	}
}

// undated hides a worker's deadline from a run's code. Dialers and rate limiters fail by
// a deadline before their context has ended, and that would become the step's outcome.
type undated struct{ context.Context }

func (undated) Deadline() (time.Time, bool) { return time.Time{}, false }

// acquire claims a run. It returns nil if another worker was first, or if the name no
// longer stands for a run of the workflow.
func acquire(ctx context.Context, r *client.Run, workflow string, cfg settings) (*client.Claim, error) {
	parting, stop := outlast(ctx)
	defer stop()
	cfg.claim.Workflow = workflow
	key := client.IdempotencyKey(rand.Text())
	claim, err := persist(ctx, cfg, func() (*client.Claim, error) { return r.Claim(parting, cfg.claim, key) })
	switch schemas.CodeOf(err) {
	case schemas.CodeConflict, schemas.CodeNotFound:
		return nil, nil
	case schemas.CodeInvalid:
		run, unread := persist(ctx, cfg, func() (schemas.Run, error) { return r.Get(ctx) })
		if schemas.CodeOf(unread) == schemas.CodeNotFound || (unread == nil && run.Workflow != workflow) {
			return nil, nil
		}
	}
	return claim, err
}

// take works on a run, if it can claim that, until the claim ends. It keeps the lease
// until the code has returned, even once ctx has ended.
func take(ctx context.Context, r *client.Run, w Definition, cfg settings) error {
	asked := time.Now()
	claim, err := acquire(ctx, r, w.Name(), cfg)
	if claim == nil {
		return err
	}
	failpoint.Count("worker-wrote")
	s := &session{settings: cfg, run: r, claim: claim, worker: ctx}
	s.ctx, s.cancel = context.WithCancelCause(undated{ctx})
	defer s.cancel(nil)
	s.branches.start(cfg.linger, func(awaiting []string) { _ = s.end(errSuspended, &schemas.ReleaseRequest{Awaiting: awaiting}) })
	s.lease.extend(asked.Add(time.Duration(claim.Lease)))
	var renewing sync.WaitGroup
	held, stop := context.WithCancel(context.WithoutCancel(ctx))
	renewing.Go(func() { s.renew(held) })
	defer renewing.Wait()
	defer stop()

	if s.execute(w) != nil {
		s.release()
	}
	return nil
}

// execute returns nil once the run has finished. Otherwise the session has ended.
func (s *session) execute(w Definition) (err error) {
	defer s.contain(&err)
	if s.claim.Unchecked {
		if _, err := write(s.ctx, s, func() (any, error) { return nil, s.claim.Check(s.ctx) }); err != nil {
			return err
		}
	}
	if !s.claim.Fresh {
		if _, err := send(s.ctx, s, func() (any, error) { return nil, s.load() }); err != nil {
			return err
		}
	}
	code, err := w.prepare(s.claim.Input)
	if err != nil {
		return s.block("the run's input does not fit its code: %v", err)
	}
	root := &scope{session: s}
	out, err := root.invoke(s.ctx, code)
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	report := schemas.Report{Steps: root.count}
	if err != nil {
		report.Failure = failureOf(err)
	} else if report.Result, err = protocol.Marshal(out); err != nil {
		return s.block("the run's result is not JSON: %v", err)
	}
	_, err = write(s.ctx, s, func() (schemas.Run, error) { return s.claim.Complete(s.ctx, report) })
	return err
}

func failureOf(err error) *schemas.Failure {
	return &schemas.Failure{Message: protocol.Cut(err.Error(), protocol.MaxFailure)}
}

func (s *session) load() error {
	for entry, err := range s.run.History(s.ctx) {
		if err != nil {
			return err
		} else if entry.Step != nil {
			s.recorded.Store(entry.Step.ID, entry.Step)
		}
	}
	return nil
}

// release gives up the claim of a session that has ended. If that fails, the lease runs out.
func (s *session) release() {
	req := cmp.Or(s.ending.Load(), &ending{release: &schemas.ReleaseRequest{}}).release
	if req == nil {
		return
	}
	parting, stop := outlast(s.worker)
	defer stop()
	_, err := s.claim.Release(parting, *req)
	if failpoint.Count("worker-wrote"); err != nil && schemas.CodeOf(err) != schemas.CodeInterrupted {
		s.logger.Warn("could not release a run", "run", s.run.Name(), "error", err)
	}
}

// block ends the session, to block the run.
func (s *session) block(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	return s.end(err, &schemas.ReleaseRequest{Block: protocol.Cut(err.Error(), protocol.MaxFailure)})
}

// contain turns a panic into a block, so that fixed code can go on from there.
func (s *session) contain(err *error) {
	if p := recover(); p != nil {
		*err = s.block("panic: %v\n\n%s", p, debug.Stack())
	}
}

// send makes a call until it is answered. Any error ends the session.
func send[T any](ctx context.Context, s *session, call func() (T, error)) (T, error) {
	reply, err := persist(ctx, s.settings, call)
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return reply, context.Cause(s.ctx)
	case schemas.CodeOf(err) == schemas.CodeInterrupted:
		return reply, s.end(err, nil)
	}
	return reply, s.block("%w", err)
}

// write is send for a call that may append.
func write[T any](ctx context.Context, s *session, call func() (T, error)) (T, error) {
	defer failpoint.Count("worker-wrote")
	return send(ctx, s, call)
}
