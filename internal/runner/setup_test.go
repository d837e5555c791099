package runner_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/runner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// world is a runner on a real log and store. It plays the host itself, with no VMs.
type world struct {
	*runner.Runner
	t  *testing.T
	js jetstream.JetStream
	// beforeAppend, if set, runs once before the runner's next append.
	beforeAppend func()
	// sandboxDown fails every command on a sandbox.
	sandboxDown bool
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, js: natstest.Start(t, 1).Connect()}
	require.NoError(t, streams.Create(t.Context(), w.js, 1))
	require.NoError(t, objectstore.AddBucket(t.Context(), w.js, 0, 1, 0))
	return w.another()
}

// another returns a second host on the same NATS.
func (w *world) another() *world {
	store, err := objectstore.Open(w.t.Context(), w.js, objectstore.Options{})
	require.NoError(w.t, err)
	w.t.Cleanup(store.Close)
	other := &world{t: w.t, js: w.js}
	other.Runner = runner.New(runner.Config{
		Conn: w.js.Conn(), Log: events.NewLog(w.js, run.Apply), SandboxLog: events.NewLog(w.js, sandbox.Apply),
		Store: store, Host: other, Logger: slog.New(slog.DiscardHandler),
	})
	return other
}

func (w *world) Fenced() error {
	if hook := w.beforeAppend; hook != nil {
		w.beforeAppend = nil
		hook()
	}
	return nil
}

func (w *world) Join(_ context.Context, _ string, work func(context.Context) (any, error)) (any, error) {
	return work(w.t.Context())
}

var errDown = schemas.Errorf(schemas.CodeUnavailable, "no host takes it")

func (w *world) Send(_ context.Context, _ runner.Order, reply any) error {
	if w.sandboxDown {
		return errDown
	}
	return json.Unmarshal([]byte(`{"stdout":"out","exit_code":0}`), reply)
}

func (w *world) Pin(_ context.Context, o runner.Order, use func(schemas.RunSandbox) error) error {
	return use(schemas.RunSandbox{
		Name: o.Address.Name, UID: "u1", Sequence: 1, Base: 1, Source: schemas.Origin{Sandbox: o.Address.Name, UID: "u1"},
		Snapshot: schemas.Snapshot{Manifest: "manifest", Memory: true, Through: 1},
		Spec:     &schemas.Spec{Image: "tiny", CPUs: 1, Memory: 1 << 28, Disk: 1 << 30, Durability: schemas.DurabilityStep, Env: "env"},
	})
}

func (w *world) Restore(context.Context, runner.Order, schemas.RunSandbox, schemas.Origin) error {
	return errDown
}

// createSandbox logs the sandbox that Pin describes.
func (w *world) createSandbox(name string) {
	first := w.SandboxLog.Start(schemas.Address{Namespace: "default", Kind: schemas.KindSandbox, Name: name})
	_, err := w.SandboxLog.Append(w.t.Context(), first, events.Event{
		Type: schemas.EventCreated, Data: []byte(`{"uid":"u1","from":"none","to":"paused","spec":{"image":"tiny"}}`),
	})
	require.NoError(w.t, err)
}

// try sends a command under a new key.
func (w *world) try(name, verb string, request any) (any, error) {
	return w.tryKeyed(name, verb, request, schemas.Key{Hash: rand.Text(), Verb: verb, Digest: "digest"})
}

func (w *world) tryKeyed(name, verb string, request any, key schemas.Key) (any, error) {
	if err := protocol.Normalize(request); err != nil {
		return nil, err
	}
	return w.Handle(w.t.Context(), runner.Command{Address: run.Address("default", name), Verb: verb, Request: request, Cause: sandbox.Cause{Key: &key}})
}

func (w *world) must(name, verb string, request any) any {
	w.t.Helper()
	reply, err := w.try(name, verb, request)
	require.NoError(w.t, err)
	return reply
}

func (w *world) refuses(code schemas.Code, name, verb string, request any) {
	w.t.Helper()
	_, err := w.try(name, verb, request)
	require.Equal(w.t, code, schemas.CodeOf(err), "%s %.200s: %v", verb, value(request), err)
}

// begin starts a run, in a new sandbox if one is named, and claims it.
func (w *world) begin(name, box string) (epoch uint64) {
	w.t.Helper()
	if box != "" {
		w.createSandbox(box)
	}
	w.must(name, schemas.VerbStart, &schemas.StartRequest{Workflow: "flow", Sandbox: box})
	return w.claim(name)
}

func (w *world) claim(name string) (epoch uint64) {
	w.t.Helper()
	epoch = w.must(name, schemas.VerbClaim, &schemas.ClaimRequest{Workflow: "flow", Worker: "worker"}).(schemas.Claim).Epoch
	w.must(name, schemas.VerbCheck, &schemas.EpochRequest{Epoch: epoch})
	return epoch
}

func (w *world) get(name string) schemas.Run {
	w.t.Helper()
	return w.must(name, schemas.VerbGet, &schemas.RunGetRequest{}).(schemas.Run)
}

// retry fails an attempt at a call, and returns once the next is due.
func (w *world) retry(name string, epoch uint64, id string, attempt int) {
	w.t.Helper()
	w.must(name, schemas.VerbFinish, &schemas.FinishRequest{
		Epoch: epoch, ID: id, Name: "call", Attempt: attempt, Retry: &schemas.Retry{Attempts: 9, Backoff: 1},
		Report: schemas.Report{Failure: &schemas.Failure{Message: "attempt " + strconv.Itoa(attempt)}},
	})
	step := w.must(name, schemas.VerbStep, &schemas.StepRequest{Epoch: epoch, ID: id, Name: "call", Wait: schemas.Duration(time.Minute)})
	require.Equal(w.t, schemas.StepRunning, step.(schemas.Step).State)
}

func value(v any) schemas.Value {
	data, _ := json.Marshal(v)
	return data
}
