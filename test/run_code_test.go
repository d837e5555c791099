package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

// TestWorkflowCode has what the author of a workflow relies on.
func TestWorkflowCode(t *testing.T) {
	together(t, map[string]func(*testing.T, *world, string){
		"known-name": knownName, "diverged": diverged, "retries": retries, "many-futures": manyFutures,
		"mistakes": mistakes, "cancel": cancelled, "handover": handover, "unknown-outcome": unknownOutcome,
		"panics": panics, "outer-context": outerContext, "get-in-goroutines": getInGoroutines, "names": oddNames,
		"deadline": workersDeadline, "closed": closedConnection, "bad-options": badOptions, "stale-offer": staleOffer,
	})
}

func knownName(t *testing.T, w *world, name string) {
	var calls atomic.Int32
	code := workflow.New("sum", func(ctx context.Context, in map[string]int) (int, error) {
		if err := counted(ctx, "count", &calls); err != nil || in["a"] < 0 {
			return 0, errors.New("negative")
		}
		return in["a"] + in["b"], nil
	})
	for range 2 {
		out, err := code.Run(w.ctx, w.client, name, map[string]int{"a": 1, "b": 2})
		require.NoError(t, err)
		require.Equal(t, 3, out)
		_, err = code.Run(w.ctx, w.client, name+"-fails", map[string]int{"a": -1})
		require.Equal(t, &workflow.Failure{Failure: schemas.Failure{Message: "negative"}}, err)
	}
	require.EqualValues(t, 2, calls.Load())
	require.Contains(t, w.must("run", "start", name, "sum", `{ "b": 2, "a": 1 }`), "is completed")
	_, err := code.Run(w.ctx, w.client, name, map[string]int{"a": 2})
	requireCode(t, schemas.CodeConflict, err)
	_, err = flow(func(context.Context) (any, error) { return nil, nil }).Resume(w.ctx, w.client, name)
	requireCode(t, schemas.CodeConflict, err)
}

func diverged(t *testing.T, w *world, name string) {
	ending := func(ctx context.Context, err error) (string, error) {
		answer, waitErr := workflow.Wait[string](ctx, "go", 0)
		return answer, errors.Join(err, waitErr)
	}
	right := flow(func(ctx context.Context) (string, error) {
		_, err := workflow.Step(ctx, "plan", "old input", echo)
		return ending(ctx, err)
	})
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	left := make(chan error)
	go func() { _, err := right.Run(ctx, w.client, name, nil); left <- err }()
	r := w.trip(name)
	r.awaitOpen("2")
	stop()
	require.ErrorIs(t, <-left, context.Canceled)

	for want, code := range map[string]func(context.Context) (string, error){
		`replayed: call "plan" "new input"`: func(ctx context.Context) (string, error) { return workflow.Step(ctx, "plan", "new input", echo) },
		`replayed: call "act" "old input"`:  func(ctx context.Context) (string, error) { return workflow.Step(ctx, "act", "old input", echo) },
		`replayed: sleep "plan" "1s"`:       func(ctx context.Context) (string, error) { return "", workflow.Sleep(ctx, "plan", time.Second) },
		"does not reach it":                 func(context.Context) (string, error) { return "", errors.New("a new bug") },
	} {
		_, err := flow(code).Resume(w.ctx, w.client, name)
		requireBlocked(t, schemas.BlockDiverged, err)
		require.ErrorContains(t, err, `recorded: call "plan" "old input"`)
		require.ErrorContains(t, err, want)
		require.Regexp(t, `recorded +call "plan" "old input"`, w.must("run", "show", name))
	}
	require.NoError(t, r.signal("go", "fixed", ""))
	out, err := right.Resume(w.ctx, w.client, name)
	require.NoError(t, err)
	require.Equal(t, "fixed", out)
}

func retries(t *testing.T, w *world, name string) {
	var inner atomic.Int32
	out, err := inBackground(w, flow(func(ctx context.Context) (texts []string, _ error) {
		for _, fail := range []func(attempt int) error{
			func(attempt int) error { return map[bool]error{true: errors.New("not yet")}[attempt < 4] },
			func(attempt int) error { return fmt.Errorf("attempt %d", attempt) },
			func(attempt int) error { return fmt.Errorf("attempt %d: %w", attempt, workflow.ErrFinal) },
		} {
			attempt, err := workflow.Step(ctx, "try", nil, func(ctx context.Context, _ any) (int, error) {
				return workflow.Attempt(ctx), errors.Join(counted(ctx, "inner", &inner), fail(workflow.Attempt(ctx)))
			}, workflow.Retry(4, 100*time.Millisecond, 300*time.Millisecond))
			texts = append(texts, fmt.Sprint(attempt, err))
		}
		return texts, nil
	}), name, nil, workflow.WithLinger(150*time.Millisecond))()
	require.NoError(t, err)
	require.Equal(t, []string{"4 <nil>", `0 step "try": attempt 4`, `0 step "try": attempt 1: not to be tried again`}, out)
	require.EqualValues(t, 3, inner.Load())
	entries := w.trip(name).entries()
	for i, e := range entries {
		if e.Type == schemas.EventStepRetrying {
			next := slices.IndexFunc(entries[i:], func(e schemas.Entry) bool { return e.Type == schemas.EventTimerFired })
			require.False(t, entries[i+next].Time.Before(e.Step.Until), "an attempt came before its time")
		}
	}
}

func manyFutures(t *testing.T, w *world, name string) {
	const n = 600
	var calls atomic.Int32
	out, err := inBackground(w, flow(func(ctx context.Context) (sum int, _ error) {
		var futures []*workflow.Future[int]
		for i := range n {
			futures = append(futures, workflow.Go(ctx, "one", i, func(_ context.Context, i int) (int, error) { calls.Add(1); return i, nil }))
		}
		outs, err := workflow.All(futures...)
		for _, i := range outs {
			sum += i
		}
		return sum, errors.Join(err, workflow.Sleep(ctx, "for a replay", 200*time.Millisecond))
	}), name, nil)()
	require.NoError(t, err)
	require.Equal(t, n*(n-1)/2, out)
	require.EqualValues(t, n, calls.Load())
}

func mistakes(t *testing.T, w *world, name string) {
	for want, code := range map[string]func(context.Context) (int, error){
		"oh no": func(ctx context.Context) (int, error) {
			return workflow.Go(ctx, "a", 0, func(context.Context, int) (int, error) { panic("oh no") }).Get()
		},
		"is in use": func(ctx context.Context) (int, error) {
			return workflow.Step(ctx, "a", 0, func(context.Context, int) (int, error) { return workflow.Step(ctx, "b", 0, echo) })
		},
		"has no sandbox": func(ctx context.Context) (int, error) { return 0, workflow.WriteFile(ctx, "a", "file", nil) },
	} {
		_, err := flow(code).Run(w.ctx, w.client, name, nil)
		require.Contains(t, requireBlocked(t, schemas.BlockWorker, err).Message, want)
	}
	out, err := flow(func(ctx context.Context) (int, error) {
		_, err := workflow.Step(ctx, "two\nlines", 0, echo)
		requireCode(t, schemas.CodeInvalid, err)
		return workflow.Step(ctx, "a", 7, echo)
	}).Run(w.ctx, w.client, name, nil)
	require.NoError(t, err)
	require.Equal(t, 7, out)
	_, err = workflow.Step(w.ctx, "outside", 0, echo)
	requireCode(t, schemas.CodeInvalid, err)
}

// touchy panics when it is used as an error or as JSON.
type touchy struct{}

func (*touchy) Error() string                { panic("in Error") }
func (*touchy) MarshalJSON() ([]byte, error) { panic("in MarshalJSON") }
func (*touchy) UnmarshalJSON([]byte) error   { panic("in UnmarshalJSON") }

// panics has those in the methods of a workflow's values, which would take every run of
// the worker with them.
func panics(t *testing.T, w *world, name string) {
	for want, code := range map[string]func(context.Context) (any, error){
		"in Error":       func(context.Context) (any, error) { return nil, &touchy{} },
		"in MarshalJSON": func(context.Context) (any, error) { return &touchy{}, nil },
	} {
		inFuture := func(ctx context.Context) (any, error) {
			return workflow.Go(ctx, "a", 0, func(ctx context.Context, _ int) (any, error) { return code(ctx) }).Get()
		}
		for _, code := range []func(context.Context) (any, error){code, inFuture} {
			_, err := flow(code).Run(w.ctx, w.client, name, 1)
			require.Contains(t, requireBlocked(t, schemas.BlockWorker, err).Message, want)
		}
	}
	_, err := workflow.New("flow", echo[touchy]).Resume(w.ctx, w.client, name)
	require.Contains(t, requireBlocked(t, schemas.BlockWorker, err).Message, "in UnmarshalJSON")
}

// outerContext has a future take a place among its caller's steps. A replay, which does
// not call that future, would give the outcome there to the next step.
func outerContext(t *testing.T, w *world, name string) {
	_, err := flow(func(ctx context.Context) (int, error) {
		begun := make(chan bool)
		f := workflow.Go(ctx, "a", 0, func(context.Context, int) (int, error) {
			<-begun
			return workflow.Step(ctx, "b", 0, echo)
		})
		close(begun)
		return f.Get()
	}).Run(w.ctx, w.client, name, nil)
	require.Contains(t, requireBlocked(t, schemas.BlockWorker, err).Message, `step "b" was given a context that is in use`)
	require.Zero(t, w.trip(name).get().Steps)
}

// getInGoroutines must not make a run that has a step under way look idle.
func getInGoroutines(t *testing.T, w *world, name string) {
	var calls atomic.Int32
	_, err := inBackground(w, flow(func(ctx context.Context) (any, error) {
		f := workflow.Go(ctx, "long", nil, func(context.Context, any) (any, error) {
			if calls.Add(1) > 1 {
				return nil, nil
			}
			return flow(func(ctx context.Context) (any, error) {
				return nil, workflow.Sleep(ctx, "past the linger", 200*time.Millisecond)
			}).Run(w.ctx, w.client, name+"-witness", nil)
		})
		var getters sync.WaitGroup
		for range 2 {
			getters.Go(func() { _, _ = f.Get() })
		}
		getters.Wait()
		return f.Get()
	}), name, nil)()
	require.NoError(t, err)
	require.EqualValues(t, 1, calls.Load())
}

func oddNames(t *testing.T, w *world, name string) {
	var calls atomic.Int32
	code, err := workflow.New(" padded ", func(ctx context.Context, _ any) (schemas.Code, error) {
		return schemas.CodeOf(counted(ctx, "cut in a rune: "+"é"[:1], &calls)), nil
	}).Run(w.ctx, w.client, name, nil)
	require.NoError(t, err)
	require.Equal(t, schemas.CodeInvalid, code)
	require.Zero(t, calls.Load(), "a step that cannot be recorded was done")
}

// workersDeadline is hidden, since a rate limiter or a dialer fails by a deadline before the
// context has ended, and that would be recorded as the step's outcome.
func workersDeadline(t *testing.T, w *world, name string) {
	seen, err := inBackground(w, flow(func(ctx context.Context) (bool, error) {
		return workflow.Step(ctx, "look", nil, func(ctx context.Context, _ any) (bool, error) {
			_, seen := ctx.Deadline()
			return seen, nil
		})
	}), name, nil)()
	require.NoError(t, err)
	require.False(t, seen)
}

// closedConnection is no outage to wait out: it never comes back.
func closedConnection(t *testing.T, w *world, name string) {
	conn, err := nats.Connect(w.url)
	require.NoError(t, err)
	defer conn.Close()
	c, err := client.New(conn)
	require.NoError(t, err)
	begun := make(chan bool, 8)
	go func() { <-begun; conn.Close() }()
	code := workflow.New(name, func(ctx context.Context, _ any) (bool, error) { return endless(ctx, begun) })
	ctx, cancel := context.WithTimeout(w.ctx, patience)
	defer cancel()
	_, err = code.Run(ctx, c, name, nil, workflow.WithLease(3*time.Second))
	require.ErrorContains(t, err, "connection closed")
	require.ErrorContains(t, workflow.Serve(ctx, c, []workflow.Definition{code}), "connection closed")
	require.NoError(t, ctx.Err())
}

// badOptions are refused at once, not when the first run comes.
func badOptions(t *testing.T, w *world, name string) {
	code := workflow.New(name, echo[any])
	_, err := code.Run(w.ctx, w.client, name, nil, workflow.WithLease(10))
	require.ErrorContains(t, err, "a lease must be")
	_, err = w.trip(name).Get(w.ctx)
	requireCode(t, schemas.CodeNotFound, err)
	require.ErrorContains(t, workflow.Serve(w.ctx, w.client, []workflow.Definition{code}, workflow.WithLease(10)), "a lease must be")
}

// staleOffer is of a name that has since been removed and started with another workflow.
func staleOffer(t *testing.T, w *world, name string) {
	w.startTrip(name, "another", "")
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	var offers atomic.Int32
	poll := schemas.Address{Namespace: schemas.DefaultNamespace, Kind: schemas.KindWorker, Name: "any"}.CommandSubject(schemas.VerbPoll)
	sub, err := w.conn.Subscribe(poll, func(m *nats.Msg) {
		if !bytes.Contains(m.Data, []byte(name)) {
			return
		} else if offers.Add(1) == 3 {
			stop()
		}
		_ = m.Respond(value(schemas.Offer{Runs: []schemas.Offered{{Name: name, Workflow: name}}}))
	})
	require.NoError(t, err)
	defer func() { _ = sub.Unsubscribe() }()
	require.NoError(t, workflow.Serve(ctx, w.client, []workflow.Definition{workflow.New(name, echo[any])}, workflow.WithLimit(1)))
}

// endless is a step that says when it has begun, and lasts as long as its context.
func endless(ctx context.Context, begun chan<- bool, opts ...workflow.StepOption) (bool, error) {
	return workflow.Step(ctx, "endless", nil, func(ctx context.Context, _ any) (bool, error) {
		begun <- true
		<-ctx.Done()
		return true, nil
	}, opts...)
}

func cancelled(t *testing.T, w *world, name string) {
	begun := make(chan bool, 8)
	result := inBackground(w, flow(func(ctx context.Context) (bool, error) { return endless(ctx, begun) }), name, nil, workflow.WithLease(5*time.Second))
	<-begun
	w.must("run", "cancel", name)
	_, err := result()
	require.ErrorIs(t, err, workflow.ErrCancelled)
	require.Zero(t, w.trip(name).get().Steps)
	w.must("run", "cancel", name)
}

// handover has a worker leave without waiting for its lease. A step that is at most once
// and succeeds meanwhile is recorded.
func handover(t *testing.T, w *world, name string) {
	begun := make(chan bool, 8)
	code := workflow.New(name, func(ctx context.Context, _ any) (bool, error) { return endless(ctx, begun, workflow.AtMostOnce()) })
	_, err := code.Start(w.ctx, w.client, name, nil)
	require.NoError(t, err)
	ctx, stop := context.WithCancel(w.ctx)
	go func() { <-begun; stop() }()
	require.NoError(t, workflow.Serve(ctx, w.client, []workflow.Definition{code}, workflow.WithLease(time.Hour)))
	out, err := code.Resume(w.ctx, w.client, name)
	require.NoError(t, err)
	require.True(t, out)
	require.Empty(t, begun)
}

// TestAWorkerThatIsLeavingKeepsItsRunUntilItsStepReturns has an effect that cannot be
// interrupted, and outlasts both the lease and the time that a last write is given.
func TestAWorkerThatIsLeavingKeepsItsRunUntilItsStepReturns(t *testing.T) {
	skipIfShort(t)
	const lease = 3 * time.Second
	w := newWorld(t, 1)
	w.host("a")
	ctx, stop := context.WithCancel(w.ctx)
	defer stop()
	code := flow(func(ctx context.Context) (string, error) {
		return workflow.Step(ctx, "charge", nil, func(context.Context, any) (string, error) {
			stop()
			witness := w.startTrip("witness", "none", "")
			for range 2 {
				witness.claim(lease)
				witness.awaitState(schemas.RunReady)
			}
			return "charged", nil
		}, workflow.AtMostOnce())
	})
	_, err := code.Run(ctx, w.client, "slow", nil, workflow.WithLease(lease))
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, schemas.RunReady, w.trip("slow").get().State)
	out, err := code.Resume(w.ctx, w.client, "slow")
	require.NoError(t, err)
	require.Equal(t, "charged", out)
}

func unknownOutcome(t *testing.T, w *world, name string) {
	code := flow(func(ctx context.Context) (string, error) {
		return workflow.Step(ctx, "charge", nil, func(context.Context, any) (string, error) {
			return "", fmt.Errorf("the bank hung up: %w", workflow.ErrUnknownOutcome)
		}, workflow.AtMostOnce())
	})
	for range 2 {
		_, err := code.Run(w.ctx, w.client, name, nil)
		require.Contains(t, requireBlocked(t, schemas.BlockUnknownOutcome, err).Message, "the bank hung up")
	}
	require.Regexp(t, name+` .* blocked .* a person: unknown outcome at step 1`, w.must("run", "ls", "--state", "Blocked"))
	w.must("run", "settle", name, "charge", "--result", "ch_1", "--idempotency-key", "k")
	w.must("run", "settle", name, "charge", "--result", "ch_1", "--idempotency-key", "k")
	for _, again := range [][]string{{"--result", "ch_2", "--idempotency-key", "k"}, {"--fail", "no"}} {
		said, err := w.try(append([]string{"run", "settle", name, "charge"}, again...)...)
		require.Error(t, err)
		require.Contains(t, said, "(conflict)")
	}
	out, err := code.Resume(w.ctx, w.client, name)
	require.NoError(t, err)
	require.Equal(t, "ch_1", out)
}
