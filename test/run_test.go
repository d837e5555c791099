package test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

// trip is a run whose helpers fail the test on an error.
type trip struct {
	*client.Run
	w *world
	// ledger is the file in which the test worker counts the run's effects.
	ledger string
}

func (w *world) trip(name string) *trip { return &trip{Run: w.client.Run(name), w: w} }

// startTrip starts a run of one of the test worker's workflows.
func (w *world) startTrip(name, flow, sandbox string) *trip {
	w.t.Helper()
	r := w.trip(name)
	r.ledger = filepath.Join(w.t.TempDir(), "ledger")
	_, err := r.Start(w.ctx, schemas.StartRequest{Workflow: flow, Input: value(r.ledger), Sandbox: sandbox})
	require.NoError(w.t, err)
	return r
}

// in returns the world as a subtest sees it.
func (w *world) in(t testing.TB) *world {
	sub := *w
	sub.t = t
	return &sub
}

func value(v any) schemas.Value {
	data, _ := json.Marshal(v)
	return data
}

func (r *trip) get() schemas.Run {
	r.w.t.Helper()
	run, err := r.Get(r.w.ctx)
	require.NoError(r.w.t, err)
	return run
}

func (r *trip) awaitState(states ...schemas.RunState) schemas.Run {
	r.w.t.Helper()
	ctx, cancel := context.WithTimeout(r.w.ctx, patience)
	defer cancel()
	run, err := r.Await(ctx, func(s schemas.RunState) bool {
		return slices.Contains(states, s) || s.Finished() || s == schemas.RunBlocked
	})
	if err != nil {
		require.FailNow(r.w.t, "the run is stuck", "%v: it is %s", err, value(r.get()))
	}
	require.Contains(r.w.t, states, run.State, "%+v %+v", run.Block, run.Failure)
	return run
}

// awaitOpen returns once the step with an id has begun in the log.
func (r *trip) awaitOpen(id string) {
	r.w.t.Helper()
	await(r.w.t, "step "+id+" to begin", func() bool {
		run, err := r.Get(r.w.ctx)
		return err == nil && slices.ContainsFunc(run.Open, func(s schemas.Step) bool { return s.ID == id })
	})
}

func (r *trip) signal(name string, v any, step string) error {
	_, err := r.Signal(r.w.ctx, schemas.SignalRequest{Name: name, Value: value(v), Step: step})
	return err
}

// entries returns the history, and checks each stored event against its schema.
func (r *trip) entries() (all []schemas.Entry) {
	r.w.t.Helper()
	for entry, err := range r.History(r.w.ctx) {
		require.NoError(r.w.t, err)
		all = append(all, entry)
	}
	for raw, err := range r.Events(r.w.ctx, 0) {
		require.NoError(r.w.t, err)
		require.NoError(r.w.t, schematest.ValidateEvent(raw))
	}
	return all
}

func (r *trip) entriesOf(eventType string) []schemas.Entry {
	r.w.t.Helper()
	return slices.DeleteFunc(r.entries(), func(e schemas.Entry) bool { return e.Type != eventType })
}

// effects returns the ledger's lines, as NAME/ATTEMPT, and their idempotency keys.
func (r *trip) effects() (names, keys []string) {
	text, _ := os.ReadFile(r.ledger)
	for line := range strings.Lines(string(text)) {
		name, key, _ := strings.Cut(strings.TrimSpace(line), " ")
		names, keys = append(names, name), append(keys, key)
	}
	return names, keys
}

func (r *trip) claim(lease time.Duration) *client.Claim {
	r.w.t.Helper()
	claim, err := r.Claim(r.w.ctx, schemas.ClaimRequest{Worker: "by hand", Workflow: r.get().Workflow, Lease: schemas.Duration(lease)})
	require.NoError(r.w.t, err)
	return claim
}

func buildOnce(name, pkg string) func() (string, error) {
	return sync.OnceValues(func() (string, error) {
		path := filepath.Join(scratch, name)
		if out, err := exec.Command("go", "build", "-tags=failpoints", "-o", path, pkg).CombinedOutput(); err != nil {
			return "", errors.New(string(out))
		}
		return path, nil
	})
}

var workerProgram = buildOnce("worker", "./worker")

// worker starts a worker process, which kills itself at the failpoint dieAt, if any.
// One that is meant to die has a short lease, and any other a lease that no load ends.
func (w *world) worker(dieAt string, args ...string) *daemon {
	w.t.Helper()
	program, err := workerProgram()
	require.NoError(w.t, err)
	failpoints, lease := w.t.TempDir(), "1m"
	if dieAt != "" {
		lease = "3s"
		require.NoError(w.t, os.WriteFile(filepath.Join(failpoints, dieAt), nil, 0o600))
	}
	env := append([]string{"NATS_URL=" + w.url, "LEASE=" + lease, "SANDSTATE_FAILPOINTS=" + failpoints}, w.env...)
	return launch(w.t, "a worker", env, append([]string{program}, args...)...)
}

// outcome is what a run in the background came to.
type outcome[Out any] struct {
	out Out
	err error
}

// inBackground runs a workflow in this process, until the test ends.
func inBackground[In, Out any](w *world, flow *workflow.Workflow[In, Out], name string, in In, opts ...workflow.Option) func() (Out, error) {
	ctx, cancel := context.WithTimeout(w.ctx, 3*patience)
	done := make(chan outcome[Out], 1)
	go func() {
		out, err := flow.Run(ctx, w.client, name, in, append([]workflow.Option{workflow.WithLease(time.Minute), workflow.WithLinger(0)}, opts...)...)
		done <- outcome[Out]{out, err}
	}()
	result := sync.OnceValues(func() (Out, error) {
		o := <-done
		return o.out, o.err
	})
	w.t.Cleanup(func() {
		cancel()
		_, _ = result()
	})
	return result
}

func requireBlocked(t testing.TB, reason string, err error) schemas.Block {
	t.Helper()
	blocked, ok := errors.AsType[*workflow.Blocked](err)
	require.True(t, ok, "it is not blocked: %v", err)
	require.Equal(t, reason, blocked.Reason, blocked.Error())
	return blocked.Block
}

// echo is a step that returns its input.
func echo[T any](_ context.Context, in T) (T, error) { return in, nil }
