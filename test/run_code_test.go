package test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

// TestWorkflowCode has what the author of a workflow relies on.
func TestWorkflowCode(t *testing.T) {
	together(t, map[string]func(*testing.T, *world, string){
		"known-name": knownName, "diverged": diverged, "retries": retries, "many-futures": manyFutures,
		"mistakes": mistakes, "cancel": cancelled, "handover": handover, "unknown-outcome": unknownOutcome,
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
		blocked := requireBlocked(t, schemas.BlockDiverged, err)
		require.Contains(t, blocked.Error(), `recorded: call "plan" "old input"`)
		require.Contains(t, blocked.Error(), want)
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
