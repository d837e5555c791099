package test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

// The resume contract. Each property is a function that returns its violation, if it finds
// one. prove runs it on sound programs, and then on programs with each of some faults planted.

func prove(t *testing.T, property func(*world) error, faults ...string) {
	t.Parallel()
	t.Run("sound", func(t *testing.T) {
		eachSizeIfLong(t, func(t *testing.T, w *world) { require.NoError(t, property(w)) })
	})
	for _, fault := range faults {
		t.Run(fault, func(t *testing.T) {
			w := newWorld(t, 1)
			w.env = []string{"SANDSTATE_PLANTED=" + fault}
			err := property(w)
			require.Error(t, err, "the test does not notice this fault")
			t.Log(err)
		})
	}
}

func (w *world) planted() bool { return len(w.env) > 0 }

func violation[T comparable](what string, want, got []T) error {
	if !slices.Equal(want, got) {
		return fmt.Errorf("%s: want %v, got %v", what, want, got)
	}
	return nil
}

var tourEffects = []string{"plain/1", "once/1", "flaky/1", "flaky/2", "nested/1", "last/1"}

// finishTour answers a tour, settles its step if that is in doubt, and returns it finished.
// The ledger says whether the step happened.
func (r *trip) finishTour() schemas.Run {
	r.w.t.Helper()
	if err := r.signal("answer", "A", ""); schemas.CodeOf(err) != schemas.CodeConflict {
		require.NoError(r.w.t, err)
	}
	for {
		run := r.awaitState(schemas.RunCompleted, schemas.RunBlocked)
		if run.Block == nil || run.Block.Reason != schemas.BlockUnknownOutcome {
			return run
		}
		settle := schemas.SettleRequest{Step: "once", Retry: true}
		if names, _ := r.effects(); slices.Contains(names, "once/1") {
			settle = schemas.SettleRequest{Step: run.Block.Step, Result: value(nil)}
		}
		_, err := r.Settle(r.w.ctx, settle)
		require.NoError(r.w.t, err)
	}
}

// PC: a worker is killed after each of its durable writes in turn, and no other goes back
// into work that was recorded.
func TestPrefixContinuation(t *testing.T) {
	prove(t, func(w *world) error {
		w.host("a")
		var trips []*trip
		for survived := false; !survived; {
			n := len(trips) + 1
			r := w.startTrip(fmt.Sprint("killed-after-", n), "tour", "")
			worker := w.worker(fmt.Sprint("worker-wrote-", n), "resume", "tour", r.Name())
			await(w.t, "the worker to die or to finish", func() bool {
				if run := r.get(); len(run.Open) == 1 && run.Open[0].Kind == schemas.StepWait && run.State == schemas.RunWaiting {
					require.NoError(w.t, r.signal("answer", "A", ""))
				}
				return worker.exited()
			})
			survived, trips = worker.wait() == 0, append(trips, r)
			require.Contains(w.t, []int{0, -1}, worker.wait(), worker.output())
			if w.planted() && n == 2 {
				break
			}
		}
		w.worker("", "serve")
		for _, r := range trips {
			run := r.finishTour()
			names, _ := r.effects()
			want := slices.Clone(tourEffects)
			if len(r.entriesOf(schemas.EventSettled)) > 0 { // its worker died between the intent and the effect
				want[1] = "once/2"
			}
			if err := violation(r.Name(), want, names); err != nil {
				return err
			}
			require.JSONEq(w.t, `"A"`, string(run.Result))
		}
		require.Greater(w.t, len(trips), 15, "the tour has more writes than that")
		return nil
	}, "replay-ignores-history")
}

// EO, outside a sandbox: a worker is killed between an effect and its record. One step is
// repeated under the same key, and one that is at most once is not repeated.
func TestEffectsOutsideHaveOneKeyOrHappenOnce(t *testing.T) {
	prove(t, func(w *world) error {
		w.host("a")
		keyed, sole := w.startTrip("keyed", "tour", ""), w.startTrip("sole", "tour", "")
		for r, point := range map[*trip]string{keyed: "after-plain", sole: "after-once"} {
			require.Equal(w.t, -1, w.worker(point, "resume", "tour", r.Name()).wait())
		}
		w.worker("", "serve")
		keyed.finishTour()
		names, keys := keyed.effects()
		require.Equal(w.t, append([]string{"plain/1"}, tourEffects...), names)
		require.Equal(w.t, keys[0], keys[1], "a repeat has the same key")
		require.Equal(w.t, keys[3], keys[4], "and so has a retry")
		require.Len(w.t, slices.Compact(keys), 5, "each step has its own")

		sole.finishTour()
		names, _ = sole.effects()
		if err := violation("effects", tourEffects, names); err != nil {
			return err
		}
		require.Len(w.t, sole.entriesOf(schemas.EventSettled), 1)
		return nil
	}, "repeat-in-doubt")
}

// EO, in a sandbox: the worker and the host both die between the sandbox's commit and the run's.
func TestEffectsInASandboxHappenOnce(t *testing.T) {
	prove(t, func(w *world) error {
		h := w.host("a")
		w.create("box", schemas.CreateRequest{})
		points := []string{"run-performed", "run-pinned", "captured", "appended"}
		if testing.Short() || w.planted() {
			points = points[:1]
		}
		for i, point := range points {
			r := w.startTrip(point, "shell", "box")
			h.dieAt(point)
			worker := w.worker("never", "resume", "shell", r.Name())
			h.wait()
			worker.kill()
			h = w.hostIn(h.dir, "a")
			require.Zero(w.t, r.get().Steps)
			worker = w.worker("", "resume", "shell", r.Name())
			var got string
			require.NoError(w.t, json.Unmarshal(r.awaitState(schemas.RunCompleted).Result, &got))
			require.Zero(w.t, worker.wait())
			if err := violation(point, slices.Repeat([]string{"step"}, i+1), strings.Fields(got)); err != nil {
				return err
			}
		}
		return nil
	}, "sandbox-step-unkeyed")
}

// FD: answer A; fork; answer B. The branches hold A and B, and without the fork B is refused.
func TestForkDeterminism(t *testing.T) {
	prove(t, func(w *world) error {
		w.host("a")
		w.worker("", "serve")
		r := w.startTrip("first", "gate", "")
		require.NoError(w.t, r.signal("answer", "A", ""))
		r.awaitOpen("3")
		requireCode(w.t, schemas.CodeConflict, r.signal("answer", "B", "1"))
		w.must("run", "fork", "first", "second", "--at", "1")
		fork := w.trip("second")
		if err := fork.signal("answer", "B", ""); err != nil {
			return err
		}
		var results []string
		for _, r := range []*trip{r, fork} {
			r.awaitOpen("3")
			require.NoError(w.t, r.signal("answer", "!", "3"))
			results = append(results, string(r.awaitState(schemas.RunCompleted).Result))
		}
		_, keys := r.effects()
		require.Len(w.t, slices.Compact(slices.Sorted(slices.Values(keys))), 4, "a fork's steps have keys of their own")
		return violation("results", []string{`"A!"`, `"B!"`}, results)
	}, "fork-keeps-answers")
}

// CV: nothing invalid becomes durable.
func TestCheckpointValidity(t *testing.T) {
	prove(t, func(w *world) error {
		w.host("a")
		r, other := w.startTrip("run", "tour", ""), w.startTrip("other", "tour", "")
		claim := r.claim(time.Hour)
		send := func(r *trip, verb, format string, args ...any) string {
			return string(w.request("sandstate.cmd.default.run."+r.Name()+"."+verb, fmt.Sprintf(format, args...)).Data)
		}
		put := func(r *trip, epoch uint64, data string) string {
			var reply schemas.PutReply
			require.NoError(w.t, json.Unmarshal([]byte(send(r, "put", `{"epoch":%d,"data_base64":%s}`, epoch, value([]byte(data)))), &reply))
			return reply.ID
		}
		spaces := `"` + put(r, claim.Epoch, strings.Repeat(" ", schemas.MaxPiece)) + `",`
		before := r.get().Sequence
		for report, code := range map[string]schemas.Code{
			`"result":{"cut":`:                                                   schemas.CodeInvalid,
			`"result":NaN`:                                                       schemas.CodeInvalid,
			"\"result\":\"\xff\"":                                                schemas.CodeInvalid,
			`"result":1,"failure":{"message":"both"}`:                            schemas.CodeInvalid,
			`"result":"` + strings.Repeat("x", 600<<10) + `"`:                    schemas.CodeTooLarge,
			`"pieces":["` + put(r, claim.Epoch, `{"a":`) + `"]`:                  schemas.CodeInvalid,
			`"pieces":["` + put(other, other.claim(time.Hour).Epoch, `1`) + `"]`: schemas.CodeInvalid,
			`"pieces":[` + strings.Repeat(spaces, 32) + `"` + put(r, claim.Epoch, `1`) + `"]`: schemas.CodeTooLarge,
		} {
			for verb, step := range map[string]string{"finish": `"id":"1","name":"plain",`, "complete": ""} {
				if reply := send(r, verb, `{"epoch":%d,%s%s}`, claim.Epoch, step, report); !strings.Contains(reply, `"code":"`+string(code)) {
					return fmt.Errorf("%s with %.80s: want %s, got %.200s", verb, report, code, reply)
				}
			}
		}
		require.Equal(w.t, before, r.get().Sequence)
		_, err := claim.Release(w.ctx, schemas.ReleaseRequest{})
		require.NoError(w.t, err)
		w.worker("", "serve")
		require.JSONEq(w.t, `"A"`, string(r.finishTour().Result))
		require.NotEmpty(w.t, r.entries())
		return nil
	}, "result-unchecked")
}

// CO: 16 processes race to answer one wait and to resume. The effect behind it fires once,
// and a stray answer is not taken by the next wait.
func TestConsumeOnce(t *testing.T) {
	prove(t, func(w *world) error {
		w.host("a")
		w.host("b")
		r := w.startTrip("run", "gate", "")
		hold := r.ledger + "-holds-gated"
		require.NoError(w.t, os.WriteFile(hold, nil, 0o600))
		resumers := []*daemon{w.worker("", "resume", "gate", "run")}
		r.awaitState(schemas.RunWaiting)
		for range 16 {
			resumers = append(resumers, w.worker("", "resume", "gate", "run", "answer", `"A"`))
		}
		await(w.t, "all to have answered", func() bool {
			names, _ := r.effects()
			return len(names) > 0 && !slices.ContainsFunc(resumers[1:], func(d *daemon) bool { return !strings.Contains(d.output(), "signalled") })
		})
		if _, err := r.Claim(w.ctx, schemas.ClaimRequest{Worker: "rival", Workflow: "gate"}); schemas.CodeOf(err) != schemas.CodeConflict {
			return fmt.Errorf("a rival's claim in the middle of the effect: want a conflict, got %v", err) //nolint:errorlint // it may be nil
		}
		require.NoError(w.t, os.Remove(hold))
		await(w.t, "the second wait", func() bool { run := r.get(); return run.Steps > 2 || (run.Steps == 2 && len(run.Open) == 1) })
		_ = r.signal("answer", "A", "")
		if err := violation("answers taken", []int{1}, []int{len(r.entriesOf(schemas.EventSignalled))}); err != nil {
			return err
		}
		require.NoError(w.t, r.signal("answer", "B", "3"))
		for _, d := range resumers {
			require.Zero(w.t, d.wait(), d.output())
			require.Contains(w.t, d.output(), "result AB")
		}
		names, _ := r.effects()
		return violation("effects", []string{"gated/1", "second/1"}, names)
	}, "signal-any-wait", "claim-steals")
}

// RD: a host that saw it all, one that saw the beginning and one that saw nothing decide
// alike, and so do forks that have the same history.
func TestRecoveryDeterminism(t *testing.T) {
	prove(t, func(w *world) error {
		w.host("a")
		w.host("b")
		sendEach := func(command string, req any) (replies []string) {
			hosts, err := w.client.Hosts(w.ctx)
			require.NoError(w.t, err)
			for _, h := range hosts {
				replies = append(replies, string(w.request("sandstate.host."+h.Incarnation+".default."+command, string(value(req))).Data))
			}
			return replies
		}
		askEach := func(verb string, req any) []string { return sendEach("run.run."+verb, req) }
		// Hosts that know of each other agree on which of them takes the run's commands.
		sendEach("host.list", schemas.Empty{})
		r := w.startTrip("run", "any", "")
		claim := r.claim(time.Hour)
		askEach("history", schemas.Empty{})
		steps := []schemas.StepRequest{
			{ID: "1", Name: "done"}, {ID: "2", Name: "retried"}, {ID: "3", Name: "new"}, {ID: "4", Kind: schemas.StepWait, Name: "answer"},
			{ID: "5", Kind: schemas.StepSleep, Name: "nap", Duration: schemas.Duration(time.Hour)}, {ID: "6", Name: "once", AtMostOnce: true},
		}
		_, err := claim.Finish(w.ctx, schemas.FinishRequest{ID: "1", Name: "done", Report: schemas.Report{Result: value(42)}})
		require.NoError(w.t, err)
		_, err = claim.Finish(w.ctx, schemas.FinishRequest{
			ID: "2", Name: "retried", Report: schemas.Report{Failure: &schemas.Failure{Message: "no"}}, Retry: &schemas.Retry{Attempts: 2, Backoff: schemas.Duration(time.Hour)},
		})
		require.NoError(w.t, err)
		for _, step := range steps[3:] {
			_, err := claim.Step(w.ctx, step)
			require.NoError(w.t, err)
		}
		w.host("c")
		for _, step := range steps[:5] {
			step.Epoch = claim.Epoch
			replies := askEach("step", step)
			if err := violation("the hosts' word on step "+step.ID, slices.Repeat(replies[:1], 3), replies); err != nil {
				return err
			}
		}

		_, err = claim.Release(w.ctx, schemas.ReleaseRequest{})
		require.NoError(w.t, err)
		w.must("run", "fork", "run", "twin")
		w.must("run", "fork", "twin", "triplet")
		for _, name := range []string{"run", "twin", "triplet"} {
			var decisions []string
			claim := w.trip(name).claim(time.Hour)
			for _, req := range steps {
				step, err := claim.Step(w.ctx, req)
				decisions = append(decisions, string(step.State)+string(step.Result)+string(schemas.CodeOf(err)))
			}
			want := []string{"done42", "waiting", "running", "waiting", "waiting", "interrupted"}
			if err := violation(name, want, decisions); err != nil {
				return err
			}
			require.Equal(w.t, schemas.BlockUnknownOutcome, w.trip(name).get().Block.Reason)
		}
		return nil
	}, "trust-old-view")
}

// Liveness: refusing every resume would satisfy the rest. With no client left, and no host
// of those that saw it begin, a dead worker's claim ends and a timer fires. A new worker then finishes.
func TestLiveness(t *testing.T) {
	prove(t, func(w *world) error {
		h := w.host("a")
		orphan, sleeper := w.startTrip("orphan", "tour", ""), w.startTrip("sleeper", "any", "")
		require.Equal(w.t, -1, w.worker("after-nested", "resume", "tour", "orphan").wait())
		claim := sleeper.claim(time.Hour)
		_, err := claim.Step(w.ctx, schemas.StepRequest{ID: "1", Kind: schemas.StepSleep, Name: "nap", Duration: schemas.Duration(3 * time.Second)})
		require.NoError(w.t, err)
		_, err = claim.Release(w.ctx, schemas.ReleaseRequest{Awaiting: []string{"1"}})
		require.NoError(w.t, err)
		h.kill()
		w.hostIn(h.dir, "a")
		require.Equal(w.t, 1, sleeper.awaitState(schemas.RunReady).Steps)

		bound := patience
		if w.planted() {
			bound = 5 * time.Second
		}
		ctx, cancel := context.WithTimeout(w.ctx, bound)
		defer cancel()
		if _, err := orphan.Await(ctx, func(s schemas.RunState) bool { return s == schemas.RunReady }); err != nil {
			return fmt.Errorf("the dead worker keeps its run: %w", err)
		}
		w.worker("", "serve")
		require.JSONEq(w.t, `"A"`, string(orphan.finishTour().Result))
		return nil
	}, "lease-never-ends")
}
