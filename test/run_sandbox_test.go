package test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

// counting takes a step with the counter of startCounter for each answer, until one is "end".
var counting = flow(func(ctx context.Context) (string, error) {
	for i := 1; ; i++ {
		out, err := workflow.Exec(ctx, "count", shell(step))
		answer, waitErr := workflow.Wait[string](ctx, fmt.Sprint("after-", i), 0)
		if err = errors.Join(err, waitErr); err != nil || answer == "end" {
			return strings.TrimSpace(out.Stdout), err
		}
	}
})

// answer lets a counting run go on after its nth step.
func (r *trip) answer(n int, answer string) {
	r.w.t.Helper()
	require.NoError(r.w.t, r.signal(fmt.Sprint("after-", n), answer, ""))
}

// rest returns once a counting run has taken n steps, and has no worker.
func (r *trip) rest(n int) {
	r.w.t.Helper()
	r.awaitOpen(fmt.Sprint(2 * n))
	r.awaitState(schemas.RunWaiting)
}

func TestARunBringsBackItsSandboxAndForksIt(t *testing.T) {
	eachSizeIfLong(t, func(t *testing.T, w *world) {
		w.host("a")
		w.host("b")
		b := w.create("box", schemas.CreateRequest{Env: map[string]string{"KEPT": "yes"}, Egress: schemas.EgressNone})
		b.startCounter()
		first := b.get().UID
		result := inBackground(w, counting, "run", nil, workflow.InSandbox("box"))
		r := w.trip("run")
		r.answerOnceStarted(1)
		r.rest(2)

		b.sh(step) // this is not the run's, and goes with the sandbox
		b.remove()
		w.collect()
		r.answer(2, "")
		r.rest(3)
		b.requireSteps(3)
		require.Equal(t, "yes", b.sh("echo $KEPT"))
		again := b.get()
		require.NotEqual(t, first, again.UID)
		require.Equal(t, []any{"run", first, schemas.EgressNone}, []any{again.Origin.Run, again.Origin.UID, again.Egress})
		require.Len(t, r.entriesOf(schemas.EventSandboxRestored), 1)

		// The fork has the first step, of a sandbox that is long gone.
		require.Contains(t, w.must("run", "fork", "run", "fork", "--at", "after-1"), "in sandbox fork")
		w.box("fork").requireSteps(1)
		r.answer(3, "end")
		out, err := result()
		require.NoError(t, err)
		require.Equal(t, "3", out)
		w.must("run", "rm", "run")
		w.must("rm", "box", "fork")
		w.collect()
		w.trip("fork").answer(1, "")
		w.trip("fork").answer(2, "end")
		out, err = counting.Resume(w.ctx, w.client, "fork")
		require.NoError(t, err)
		require.Equal(t, "2", out)
		require.Regexp(t, `1 +exec "count" +done: exit 0, 1 \[snapshot \w+\] \(in run\)`, w.must("run", "show", "fork"))
	})
}

func (r *trip) answerOnceStarted(n int) {
	r.awaitOpen(fmt.Sprint(2 * n))
	r.answer(n, "")
}

func TestARunBlocksIfItsSandboxGoesBackOrIsReplaced(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	b := w.create("box", schemas.CreateRequest{})
	b.startCounter()
	w.must("checkpoint", "create", "box", "before")
	resume := func() func() (string, error) { return inBackground(w, counting, "run", nil, workflow.InSandbox("box")) }
	result, r := resume(), w.trip("run")
	r.rest(1)

	// Going back to what holds the last step is no loss to the run.
	w.must("checkpoint", "create", "box", "after")
	b.sh(step)
	w.must("rollback", "box", "after")
	r.answer(1, "")
	r.rest(2)

	back, err := b.Rollback(w.ctx, schemas.RollbackRequest{Checkpoint: "before"})
	require.NoError(t, err)
	r.answer(2, "")
	_, err = result()
	require.Contains(t, requireBlocked(t, schemas.BlockRolledBack, err).Detail, "--adopt")
	b.requireSteps(0)
	w.must("rollback", "box", back.Undo)
	result = resume()
	r.rest(3)
	b.requireSteps(3)

	b.remove()
	w.create("box", schemas.CreateRequest{}).startCounter()
	r.answer(3, "")
	_, err = result()
	requireBlocked(t, schemas.BlockReplaced, err)
	b.requireSteps(0)
	w.must("run", "resume", "run", "--adopt")
	r.answer(4, "end")
	out, err := resume()()
	require.NoError(t, err)
	require.Equal(t, "1", out)
}

func TestChecksHoldAtEveryResumeAndGoalsAtTheEnd(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	lock := []byte("pinned\n")
	code := flow(func(ctx context.Context) (string, error) {
		_, missing := workflow.Exec(ctx, "missing", schemas.ExecRequest{Argv: []string{"no-such-program"}})
		err := errors.Join(
			workflow.WriteFile(ctx, "write", "lock", lock),
			workflow.Check(ctx, "lock", schemas.Condition{Path: "lock", SHA256: fmt.Sprintf("%X", sha256.Sum256(lock))}),
			workflow.Check(ctx, "sane", schemas.Condition{Argv: []string{"test", "!", "-e", "broken"}}),
			workflow.Goal(ctx, "built", schemas.Condition{Argv: []string{"ls", "built"}}))
		_, waitErr := workflow.Wait[any](ctx, "go", 0)
		return string(schemas.CodeOf(missing)), errors.Join(err, waitErr)
	})
	resume := func() func() (string, error) {
		return inBackground(w, code, "run", nil, workflow.InNewSandbox("box", small(schemas.CreateRequest{})))
	}
	result, r, b := resume(), w.trip("run"), w.box("box")
	r.awaitOpen("6")
	r.awaitState(schemas.RunWaiting)
	b.sh("echo drifted >lock; touch broken")
	w.must("run", "signal", "run", "go")
	_, err := result()
	require.Regexp(t, `(?s)^lock: "lock" has the digest \w+, not \w+\nsane: exit status 1$`, requireBlocked(t, schemas.BlockCheckFailed, err).Message)

	b.sh("echo pinned >lock")
	w.must("run", "resume", "run", "--waive", "sane")
	_, err = resume()()
	require.Contains(t, requireBlocked(t, schemas.BlockGoalFailed, err).Message, "No such file")
	said, err := w.try("run", "wait", "run")
	require.Error(t, err)
	require.Contains(t, said, `the goal "built" does not hold`)

	b.sh("touch built")
	out, err := resume()()
	require.NoError(t, err)
	require.Equal(t, "not_found", out)
	var results []string
	for _, e := range r.entries() {
		for _, c := range e.Conditions {
			results = append(results, fmt.Sprint(e.Type, " ", c.Name, " ", c.OK))
		}
	}
	require.Equal(t, []string{
		"blocked lock false", "blocked sane false", "checked lock true", "blocked built false", "checked lock true", "completed built true",
	}, results)
}

// TestTroubleInTheMiddleOfASandboxStep has the step's command wait for a file.
func TestTroubleInTheMiddleOfASandboxStep(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	h := w.host("a")
	w.volume("data")
	b := w.create("box", schemas.CreateRequest{Durability: schemas.DurabilityInterval, Volumes: []schemas.Mount{{Volume: "data", Path: "/data"}}})
	code := flow(func(ctx context.Context) (string, error) {
		var futures []*workflow.Future[string]
		for range 3 {
			futures = append(futures, workflow.Go(ctx, "branch", nil, func(ctx context.Context, _ any) (string, error) {
				out, err := workflow.Exec(ctx, "hold", shell("echo in >>/data/log; until rm go 2>/dev/null; do sleep 0.1; done; echo out >>/data/log"))
				return out.Stdout, err
			}))
		}
		_, err := workflow.All(futures...)
		log, readErr := workflow.ReadFile(ctx, "read", "/data/log")
		return strings.Join(strings.Fields(string(log)), " "), errors.Join(err, readErr)
	})
	awaitLines := func(n int) {
		await(t, "the step to be under way", func() bool {
			out, err := b.try("wc -l </data/log")
			return err == nil && strings.TrimSpace(out.Stdout) == fmt.Sprint(n)
		})
	}
	result := inBackground(w, code, "run", nil, workflow.InSandbox("box"))
	awaitLines(1)
	b.sh("touch go")
	awaitLines(3)

	// The host dies between making the sandbox again and logging that.
	h.dieAt("run-restored")
	_, _ = b.Remove(w.ctx) // its reply may be lost
	h.wait()
	w.hostIn(h.dir, "a")
	awaitLines(3)
	b.sh("touch go")
	awaitLines(5)

	b.stop()
	_, err := result()
	blocked := requireBlocked(t, schemas.BlockUnknownOutcome, err)
	w.must("run", "settle", "run", blocked.Step, "--result", "{}")
	out, err := inBackground(w, code, "run", nil)()
	require.NoError(t, err)
	require.Equal(t, "in out in out in", out)
}

var agentExample = buildOnce("durable-agent", "../examples/durable-agent")

func TestTheDurableAgentExampleSurvivesEverything(t *testing.T) {
	w := newWorld(t, 1)
	hosts := map[string]*host{"a": w.host("a"), "b": w.host("b")}
	program, err := agentExample()
	require.NoError(t, err)
	outbox, r, b := t.TempDir(), w.trip("release"), w.box("release")
	start := func() *daemon {
		return launch(t, "the agent", []string{"NATS_URL=" + w.url}, program, "-outbox", outbox, "-pace", "2", "-lease", "4s")
	}
	reach := func(steps int) {
		await(t, fmt.Sprint("step ", steps+1), func() bool {
			run, _ := r.Get(w.ctx)
			require.Nil(t, run.Block)
			return run.Steps > steps || (run.Steps == steps && len(run.Open) > 0)
		})
	}
	agent := start()
	reach(5)
	agent.kill()
	agent = start()
	reach(6)
	hosts[b.get().Host].destroy()
	reach(7)
	agent.kill()
	b.remove()
	w.collect()
	require.Regexp(t, `release +release +\w+ +7 +release +\w+ +(signal "approval" until|a worker)`, w.must("run", "ls"))
	w.must("run", "signal", "release", "approval", "true")
	agent = start()
	require.Zero(t, agent.wait(), agent.output())

	published, err := filepath.Glob(filepath.Join(outbox, "*"))
	require.NoError(t, err)
	require.Len(t, published, 1)
	report, err := os.ReadFile(published[0])
	require.NoError(t, err)
	require.Regexp(t, `^Version 1.0, drafted at \S+\n1 build\n2 test\n3 sign\n4 package\n$`, string(report))
	require.Contains(t, agent.output(), string(report))
	require.NotEmpty(t, b.eventsOf(schemas.EventRecovered))
	require.Len(t, r.entriesOf(schemas.EventSandboxRestored), 1)
}
