package events_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // a default: these tests mostly wait for elections
	os.Exit(m.Run())
}

// patience only bounds how long a failing test takes.
const patience = time.Minute

// tally is a state that shows which events went into it.
type tally struct {
	Events int `json:"events"`
	Sum    int `json:"sum"`
}

type view = events.View[tally]

func apply(s tally, e events.Event) (tally, error) {
	var d struct{ N int }
	err := json.Unmarshal(e.Data, &d)
	return tally{s.Events + 1, s.Sum + d.N}, err
}

func add(n int) events.Event {
	return events.Event{Type: "added", Data: fmt.Appendf(nil, `{"n":%d}`, n)}
}

func reset() events.Event { return events.Event{Type: schemas.EventReset, Data: []byte(`{}`)} }

// grown is the state after the first n events that grow appends.
func grown(n int) tally { return tally{n, n * (n + 1) / 2} }

func address(name string) schemas.Address {
	return schemas.Address{Namespace: "default", Kind: "tally", Name: name}
}

type world struct {
	*natstest.Cluster
	js  jetstream.JetStream
	log *events.Log[tally]
}

// each runs test on one server and on three. The tests mostly wait, so they overlap.
func each(t *testing.T, test func(*testing.T, world)) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) { test(t, newWorld(t, c)) })
}

func newWorld(t *testing.T, c *natstest.Cluster) world {
	js := c.Connect()
	require.NoError(t, streams.Create(t.Context(), js, c.Replicas))
	return world{c, js, events.NewLog(js, apply)}
}

// grow starts each aggregate with n events, in turn, and returns their views.
func (w world) grow(t *testing.T, n int, names ...string) map[string]view {
	views := map[string]view{}
	for _, name := range names {
		views[name] = w.log.Start(address(name))
	}
	for i := range n {
		for _, name := range names {
			views[name] = w.append(t, views[name], add(i+1))
		}
	}
	return views
}

func (w world) append(t *testing.T, v view, e events.Event) view {
	t.Helper()
	v, err := w.log.Append(t.Context(), v, e)
	require.NoError(t, err)
	return v
}

func (w world) load(t *testing.T, name string) view {
	t.Helper()
	v, err := w.log.Load(t.Context(), address(name))
	require.NoError(t, err)
	return v
}

// history reads page after page, to the end or to the first error.
func (w world) history(t *testing.T, name string, after uint64, limit int) (sequences []uint64, err error) {
	for more := true; more; {
		var page []events.Event
		if page, more, err = w.log.Read(t.Context(), address(name), after, limit); err != nil {
			break
		}
		require.LessOrEqual(t, len(page), limit)
		require.False(t, more && len(page) == 0, "an empty page promises more")
		for _, e := range page {
			sequences, after = append(sequences, e.Sequence), e.Sequence
		}
	}
	return sequences, err
}

func span(from, through uint64) (sequences []uint64) {
	for s := from; s <= through; s++ {
		sequences = append(sequences, s)
	}
	return sequences
}

// restart runs meanwhile with the servers stopped, once every replica has the
// whole log, and waits until the log has a leader again.
func (w world) restart(t *testing.T, meanwhile func()) {
	w.AwaitReplicas(schemas.LogStream)
	w.Stop()
	meanwhile()
	w.Restart()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := streams.Leader{JS: w.js, Stream: schemas.LogStream}.Next(t.Context(), ">", 1)
		require.NoError(c, err)
	}, patience, 10*time.Millisecond)
}

func requireCode(t *testing.T, code schemas.Code, text string, err error) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.Equal(t, code, schemas.CodeOf(err), err.Error())
}
