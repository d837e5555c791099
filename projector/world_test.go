package projector_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/kvbucket"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/projector"
	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // a default: these tests mostly wait for elections
	os.Exit(m.Run())
}

// patience only bounds how long a failing test takes.
const patience = time.Minute

// world is an initialised cluster, and the host agents' side of it.
type world struct {
	*natstest.Cluster
	t     *testing.T
	js    jetstream.JetStream
	log   *events.Log[sandbox.State]
	views map[string]events.View[sandbox.State]
	// appended holds the bytes of every event, in the order of the log.
	appended []string
	logged   lockedBuffer
}

// each runs test on one server and on three. The tests mostly wait, so they overlap.
func each(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) { test(t, newWorld(t, c)) })
}

func newWorld(t *testing.T, c *natstest.Cluster) *world {
	js := c.Connect()
	require.NoError(t, streams.Create(t.Context(), js, c.Replicas))
	require.NoError(t, kvbucket.CreateAll(t.Context(), js, c.Replicas))
	return &world{Cluster: c, t: t, js: js, log: events.NewLog(js, sandbox.Apply), views: map[string]events.View[sandbox.State]{}}
}

func address(name string) schemas.Address {
	return schemas.Address{Namespace: "default", Kind: schemas.KindSandbox, Name: name}
}

func create(s sandbox.State) sandbox.Change {
	spec := schemas.Spec{Image: "tiny", CPUs: 1, Memory: 1 << 28, Durability: schemas.DurabilityStep, Labels: map[string]string{"team": "<a&b>"}}
	return s.Create("uid", spec, sandbox.Start{Snapshot: schemas.Snapshot{Manifest: "image"}}, "host", "incarnation")
}

// grow appends n events to each of the sandboxes, in turn.
func (w *world) grow(n int, names ...string) {
	for range n {
		for _, name := range names {
			switch s := w.views[name].State; s.Status {
			case "":
				w.views[name] = w.log.Start(address(name))
				w.append(name, create(s))
			case schemas.StateStopped:
				w.append(name, s.Start(schemas.ReasonRequested, true, nil))
			default:
				w.append(name, s.Checkpoint(schemas.ReasonPeriodic, schemas.Snapshot{Manifest: "m", Through: s.Sequence}))
			}
		}
	}
}

func (w *world) append(name string, c sandbox.Change) {
	e, err := c.Event(sandbox.Cause{})
	require.NoError(w.t, err)
	w.views[name], err = w.log.Append(w.t.Context(), w.views[name], e)
	require.NoError(w.t, err)
	w.note(address(name))
}

// note records the aggregate's newest event as due on the feed.
func (w *world) note(a schemas.Address) {
	w.eventually(func(t *assert.CollectT) {
		m, err := w.leader(schemas.LogStream).Last(w.t.Context(), a.LogSubject())
		require.NoError(t, err)
		w.appended = append(w.appended, string(m.Data))
	})
}

func (w *world) leader(stream string) streams.Leader { return streams.Leader{JS: w.js, Stream: stream} }

// run starts a projector, and returns a function that stops it.
func (w *world) run(js jetstream.JetStream) (stop func()) {
	ctx, cancel := context.WithCancel(w.t.Context())
	done := make(chan error, 1)
	go func() {
		done <- projector.Run(ctx, projector.Config{Conn: js.Conn(), Logger: slog.New(slog.NewTextHandler(&w.logged, nil))})
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; !js.Conn().IsClosed() {
			assert.NoError(w.t, err)
		}
		if w.t.Failed() {
			w.t.Log(w.logged.String())
		}
	})
	w.t.Cleanup(stop)
	return stop
}

func (w *world) eventually(check func(*assert.CollectT)) {
	w.t.Helper()
	require.EventuallyWithT(w.t, check, patience, 5*time.Millisecond)
}

func (w *world) awaitLogged(text string) {
	w.t.Helper()
	w.eventually(func(t *assert.CollectT) { require.Contains(t, w.logged.String(), text) })
}

// settle waits for the last event to be announced, and then requires that the
// feed holds exactly the events appended, and KV their states.
func (w *world) settle() {
	w.t.Helper()
	w.awaitFeed()
	for name := range w.views {
		w.requireCurrent(w.t, name)
	}
}

func (w *world) awaitFeed() {
	w.t.Helper()
	w.eventually(func(t *assert.CollectT) {
		m, err := w.leader(schemas.FeedStream).Last(w.t.Context(), "sandstate.evt.>")
		require.NoError(t, err)
		require.NotNil(t, m)
		require.Equal(t, w.appended[len(w.appended)-1], string(m.Data))
	})
	require.Equal(w.t, w.appended, w.feed())
}

func (w *world) feed() (announced []string) {
	for _, m := range logtest.Messages(w.t, w.js, schemas.FeedStream) {
		if e, err := events.Decode(m.Data); err == nil {
			require.Equal(w.t, e.Address.FeedSubject(e.Type), m.Subject)
			announced = append(announced, string(m.Data))
		}
	}
	return announced
}

func (w *world) bucket(t require.TestingT) jetstream.KeyValue {
	kv, err := w.js.KeyValue(w.t.Context(), schemas.SandboxBucket)
	require.NoError(t, err)
	return kv
}

// get reads KV as any user would.
func (w *world) get(t require.TestingT, name string) (s schemas.Sandbox) {
	entry, err := w.bucket(t).Get(w.t.Context(), address(name).Key())
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(entry.Value(), &s))
	return s
}

func (w *world) requireCurrent(t require.TestingT, name string) {
	require.Equal(t, w.views[name].State.Describe(address(name)), w.get(t, name))
}

// gate stalls a connection at its first publish under a prefix.
type gate struct {
	prefix        string
	once          sync.Once
	reached, open chan struct{}
}

func (w *world) gated(prefix string) (jetstream.JetStream, *gate) {
	g := &gate{prefix: prefix, reached: make(chan struct{}), open: make(chan struct{})}
	return logtest.Proxy(w.t, w.URL(), func(subject string, _ []byte) bool {
		if strings.HasPrefix(subject, g.prefix) {
			g.once.Do(func() { close(g.reached) })
			select {
			case <-g.open:
			case <-w.t.Context().Done():
				return false
			}
		}
		return true
	}, nil), g
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
