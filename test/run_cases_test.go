package test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

// together runs tests side by side, on two hosts that they share. Each has a name for its run.
func together(t *testing.T, tests map[string]func(*testing.T, *world, string)) {
	eachSize(t, func(t *testing.T, w *world) {
		w.host("a")
		w.host("b")
		var all sync.WaitGroup
		for name, test := range tests {
			all.Go(func() { t.Run(name, func(t *testing.T) { test(t, w.in(t), name) }) })
		}
		all.Wait()
	})
}

func flow[Out any](code func(context.Context) (Out, error)) *workflow.Workflow[any, Out] {
	return workflow.New("flow", func(ctx context.Context, _ any) (Out, error) { return code(ctx) })
}

// counted is a step that counts its calls.
func counted(ctx context.Context, name string, calls *atomic.Int32) error {
	_, err := workflow.Step(ctx, name, nil, func(context.Context, any) (int32, error) { return calls.Add(1), nil })
	return err
}

// TestCasesFromOtherFrameworks has the cases that their users have hit. The first, of an
// answer and a fork, is TestForkDeterminism.
func TestCasesFromOtherFrameworks(t *testing.T) {
	together(t, map[string]func(*testing.T, *world, string){
		"two-waits-one-answer": twoWaitsOneAnswer, "parallel-waits-in-reverse": parallelWaitsInReverse,
		"signal-races-deadline": signalRacesDeadline, "step-outlasts-lease": stepOutlastsLease, "stalled-worker": stalledWorker,
		"nested-step-then-wait": nestedStepThenWait, "invalid-value": invalidValue, "sibling-forks": siblingForks, "late-write": lateWrite,
	})
}

func twoWaitsOneAnswer(t *testing.T, w *world, name string) {
	result := inBackground(w, flow(func(ctx context.Context) (string, error) {
		first, err := workflow.Wait[string](ctx, "go", 0)
		second, again := workflow.Wait[string](ctx, "go", 0)
		return first + second, errors.Join(err, again)
	}), name, nil)
	r := w.trip(name)
	r.awaitOpen("1")
	require.NoError(t, r.signal("go", "A", ""))
	r.awaitOpen("2")
	require.Equal(t, 1, r.awaitState(schemas.RunWaiting).Steps)
	require.ErrorContains(t, r.signal("go", "A", ""), "--step 2")
	require.NoError(t, r.signal("go", "A", "1"), "the same answer again does nothing")
	require.Equal(t, 1, r.get().Steps)
	require.NoError(t, r.signal("go", "B", "2"))
	out, err := result()
	require.NoError(t, err)
	require.Equal(t, "AB", out)
	requireCode(t, schemas.CodeConflict, r.signal("go", "B", "2"))
	requireCode(t, schemas.CodeNotFound, w.trip("nobody").signal("go", "B", ""))
}

func parallelWaitsInReverse(t *testing.T, w *world, name string) {
	signals := []string{"a", "b", "c"}
	result := inBackground(w, flow(func(ctx context.Context) ([]string, error) {
		var futures []*workflow.Future[string]
		for _, signal := range signals {
			futures = append(futures, workflow.Go(ctx, "ask", signal, func(ctx context.Context, signal string) (string, error) {
				return workflow.Wait[string](ctx, signal, 0)
			}))
		}
		return workflow.All(futures...)
	}), name, nil)
	r := w.trip(name)
	r.awaitOpen("3.1")
	for i := 2; i >= 0; i-- {
		require.Len(t, r.awaitState(schemas.RunWaiting).Open, i+1)
		require.NoError(t, r.signal(signals[i], strings.ToUpper(signals[i]), ""))
	}
	out, err := result()
	require.NoError(t, err)
	require.Equal(t, []string{"A", "B", "C"}, out)
}

func signalRacesDeadline(t *testing.T, w *world, name string) {
	var rounds sync.WaitGroup
	for i := range 12 {
		var calls atomic.Int32
		code := flow(func(ctx context.Context) (string, error) {
			answer, err := workflow.Wait[string](ctx, "go", time.Second)
			if errors.Is(err, workflow.ErrTimeout) {
				answer, err = "late", nil
			}
			return answer, errors.Join(err, counted(ctx, "effect", &calls))
		})
		r := w.trip(fmt.Sprint(name, i))
		resumers := []func() (string, error){inBackground(w, code, r.Name(), nil), inBackground(w, code, r.Name(), nil)}
		rounds.Go(func() {
			run, err := r.Await(w.ctx, func(s schemas.RunState) bool { return s == schemas.RunWaiting || s.Finished() })
			for schemas.CodeOf(err) == schemas.CodeNotFound {
				run, err = r.Await(w.ctx, func(s schemas.RunState) bool { return s == schemas.RunWaiting || s.Finished() })
			}
			if len(run.Open) > 0 {
				time.Sleep(time.Until(run.Open[0].Until) - time.Duration(i*i)*time.Millisecond) // it aims the race, and any outcome will do
			}
			want, state := "in time", schemas.StepDone
			if err := r.signal("go", want, ""); err != nil {
				assert.Equal(t, schemas.CodeConflict, schemas.CodeOf(err), err)
				want, state = "late", schemas.StepTimedOut
			}
			for _, result := range resumers {
				out, err := result()
				assert.NoError(t, err)
				assert.Equal(t, want, out)
			}
			var ends []schemas.StepState
			for _, e := range r.entries() {
				if e.Step != nil && e.Step.ID == "1" && e.Step.State.Ended() {
					ends = append(ends, e.Step.State)
				}
			}
			assert.Equal(t, []schemas.StepState{state}, ends)
			assert.EqualValues(t, 1, calls.Load())
		})
	}
	rounds.Wait()
}

func stepOutlastsLease(t *testing.T, w *world, name string) {
	const lease = 3 * time.Second
	var calls atomic.Int32
	code := flow(func(ctx context.Context) (any, error) {
		return workflow.Step(ctx, "long", nil, func(context.Context, any) (any, error) {
			calls.Add(1)
			// Two claims that began after this one, and were not renewed, run out meanwhile.
			witness := w.startTrip(name+"-witness", "none", "")
			for range 2 {
				witness.claim(lease)
				witness.awaitState(schemas.RunReady)
			}
			return nil, nil
		})
	})
	for _, result := range []func() (any, error){
		inBackground(w, code, name, nil, workflow.WithLease(lease)), inBackground(w, code, name, nil, workflow.WithLease(lease)),
	} {
		_, err := result()
		require.NoError(t, err)
	}
	require.EqualValues(t, 1, calls.Load())
	require.Len(t, w.trip(name).entriesOf(schemas.EventClaimed), 1)
}

func stalledWorker(t *testing.T, w *world, name string) {
	r := w.startTrip(name, "tour", "")
	hold := r.ledger + "-holds-plain"
	require.NoError(t, os.WriteFile(hold, nil, 0o600))
	stalled := w.worker("never", "resume", "tour", name)
	await(t, "the first effect", func() bool { names, _ := r.effects(); return len(names) > 0 })
	stalled.signal(syscall.SIGSTOP)
	r.awaitState(schemas.RunReady)
	epoch := r.entriesOf(schemas.EventClaimed)[0].Sequence
	reply := w.request("sandstate.cmd.default.run."+name+".finish", fmt.Sprintf(`{"epoch":%d,"id":"1","name":"plain"}`, epoch))
	require.Contains(t, string(reply.Data), `"code":"interrupted"`)

	// It wakes under a rival's claim, and does nothing more until that has ended.
	rival := r.claim(time.Hour)
	require.NoError(t, os.Remove(hold))
	tap, err := w.conn.SubscribeSync("sandstate.cmd.default.run." + name + ".get")
	require.NoError(t, err)
	require.NoError(t, w.conn.Flush())
	stalled.signal(syscall.SIGCONT)
	_, err = tap.NextMsgWithContext(w.ctx)
	require.NoError(t, errors.Join(err, tap.Unsubscribe()))
	names, _ := r.effects()
	require.Equal(t, []string{"plain/1"}, names)
	require.Zero(t, r.get().Steps)
	_, err = rival.Release(w.ctx, schemas.ReleaseRequest{})
	require.NoError(t, err)
	r.finishTour()
}

func nestedStepThenWait(t *testing.T, w *world, name string) {
	var calls, outers atomic.Int32
	result := inBackground(w, flow(func(ctx context.Context) (bool, error) {
		return workflow.Step(ctx, "outer", nil, func(ctx context.Context, _ any) (bool, error) {
			outers.Add(1)
			if err := counted(ctx, "inner", &calls); err != nil {
				return false, err
			}
			return workflow.Wait[bool](ctx, "go", 0)
		})
	}), name, nil)
	r := w.trip(name)
	r.awaitOpen("1.2")
	r.awaitState(schemas.RunWaiting)
	require.NoError(t, r.signal("go", true, ""))
	out, err := result()
	require.NoError(t, err)
	require.True(t, out)
	require.Equal(t, [2]int32{1, 2}, [2]int32{calls.Load(), outers.Load()}, "the outer code is replayed, and the inner step is not")
}

func invalidValue(t *testing.T, w *world, name string) {
	var calls atomic.Int32
	result := inBackground(w, flow(func(ctx context.Context) (codes []schemas.Code, _ error) {
		for _, bad := range []any{math.NaN(), func() {}, schemas.Value(`{"a":1,"a":2}`), strings.Repeat("x", 17<<20)} {
			_, err := workflow.Step(ctx, "bad", nil, func(context.Context, any) (any, error) { calls.Add(1); return bad, nil }, workflow.Retry(3, 0, 0))
			codes = append(codes, schemas.CodeOf(err))
		}
		return codes, workflow.Sleep(ctx, "for a replay", 200*time.Millisecond)
	}), name, nil)
	out, err := result()
	require.NoError(t, err)
	require.Equal(t, []schemas.Code{schemas.CodeInvalid, schemas.CodeInvalid, schemas.CodeInvalid, schemas.CodeTooLarge}, out)
	require.EqualValues(t, 4, calls.Load())
	require.Len(t, w.trip(name).entriesOf(schemas.EventStepFinished), 4)
}

func siblingForks(t *testing.T, w *world, name string) {
	var next atomic.Int32
	code := flow(func(ctx context.Context) ([2]int32, error) {
		draw := func(context.Context, any) (int32, error) { return next.Add(1), nil }
		shared, err := workflow.Step(ctx, "shared", nil, draw)
		own, again := workflow.Step(ctx, "own", nil, draw)
		return [2]int32{shared, own}, errors.Join(err, again, workflow.Sleep(ctx, "for a replay", 200*time.Millisecond))
	})
	_, err := code.Run(w.ctx, w.client, name, nil)
	require.NoError(t, err)
	w.must("run", "fork", name, name+"-1", "--at", "own")
	w.must("run", "fork", name, name+"-2", "--at", "own")
	for range 2 {
		for i, run := range []string{name, name + "-1", name + "-2"} {
			out, err := code.Resume(w.ctx, w.client, run, workflow.WithLinger(0))
			require.NoError(t, err)
			require.Equal(t, [2]int32{1, int32(2 + i)}, out)
		}
	}
}

func lateWrite(t *testing.T, w *world, name string) {
	r := w.startTrip(name, "any", "")
	claim := r.claim(time.Hour)
	w.must("run", "rm", name)
	for _, startAgain := range []bool{false, true} {
		if startAgain {
			w.startTrip(name, "any", "").claim(time.Hour)
		}
		_, err := claim.Finish(w.ctx, schemas.FinishRequest{ID: "1", Name: "late"})
		requireCode(t, schemas.CodeInterrupted, err)
		_, err = claim.Complete(w.ctx, schemas.Report{})
		requireCode(t, schemas.CodeInterrupted, err)
		run, err := r.Get(w.ctx)
		require.Equal(t, startAgain, err == nil, err)
		require.Zero(t, run.Steps)
	}
}
