package projector_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/projector"
	"github.com/sandstate/sandstate/schemas"
)

func TestWithoutInitRunSaysSo(t *testing.T) {
	conn := natstest.Start(t, 1).Connect().Conn()
	require.ErrorContains(t, projector.Run(t.Context(), projector.Config{Conn: conn}), "sandstate init")
	require.ErrorContains(t, projector.Rebuild(t.Context(), conn, nil), "sandstate init")
}

func TestReadyMeansTheBucketIsFilled(t *testing.T) {
	w := newWorld(t, natstest.Start(t, 1))
	w.grow(3, "a")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	require.NoError(t, projector.Run(ctx, projector.Config{Conn: w.js.Conn(), Ready: func() {
		w.requireCurrent(t, "a")
		cancel()
	}}))
}

func TestALateProjectorAnnouncesEveryKindFromTheStart(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.grow(140, "a", "b")
		other := events.NewLog(w.js, func(n int, _ events.Event) (int, error) { return n + 1, nil })
		image := schemas.Address{Namespace: "_system", Kind: schemas.KindImage, Name: "base"}
		_, err := other.Append(t.Context(), other.Start(image), events.Event{Type: schemas.EventImported, Data: json.RawMessage(`{}`)})
		require.NoError(t, err)
		w.note(image)
		w.run(w.Connect())
		w.append("a", w.views["a"].State.Delete(schemas.ReasonRequested, ""))
		w.settle()
		require.Equal(t, schemas.StateDeleted, w.get(t, "a").State)
	})
}

func TestRivalsAnnounceEachEventOnceAndOnlyAfterKVHasIt(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		const rounds, stride = 6, 10
		names := []string{"a", "b", "c"}
		consumer, err := w.js.OrderedConsumer(t.Context(), schemas.FeedStream, jetstream.OrderedConsumerConfig{})
		require.NoError(t, err)
		seen := make(chan struct{}, rounds*stride*len(names))
		subscriber, err := consumer.Consume(func(m jetstream.Msg) {
			w.checkKVHas(m.Data())
			seen <- struct{}{}
		})
		require.NoError(t, err)
		defer subscriber.Stop()
		w.run(w.Connect())
		w.run(w.Connect())
		for range rounds {
			doomed := w.Connect()
			stop := w.run(doomed)
			w.grow(stride, names...)
			doomed.Conn().Close()
			stop()
		}
		w.settle()
		for range cap(seen) {
			<-seen
		}
	})
}

// checkKVHas is a subscriber that reads KV once for an event.
func (w *world) checkKVHas(data []byte) {
	e, err := events.Decode(data)
	assert.NoError(w.t, err)
	assert.GreaterOrEqual(w.t, w.get(w.t, e.Address.Name).Sequence, e.Sequence)
}

// The points at which a projector makes a durable write.
var writePoints = map[string]string{"kv": "$KV.", "feed": "sandstate.evt.", "mark": streams.ProgressPrefix + "feed"}

func TestAStalledProjectorMovesNothingBack(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.grow(1, "a")
		for _, prefix := range writePoints {
			stop := w.run(w.Connect())
			w.grow(1, "a")
			w.settle()
			stop()

			w.grow(2, "a")
			js, gate := w.gated(prefix)
			stopStalled := w.run(js)
			<-gate.reached
			stop = w.run(w.Connect())
			w.grow(3, "a")
			w.settle()
			stop()

			watcher, err := w.bucket(t).WatchAll(t.Context(), jetstream.UpdatesOnly())
			require.NoError(t, err)
			close(gate.open)
			w.grow(1, "a")
			w.settle()
			var next schemas.Sandbox
			require.NoError(t, json.Unmarshal((<-watcher.Updates()).Value(), &next))
			require.Equal(t, w.views["a"].Sequence(), next.Sequence, "the first write after a stall at %s", prefix)
			require.NoError(t, watcher.Stop())
			stopStalled()
		}
	})
}

func TestAKilledProjectorLeavesNoGapAndNoDuplicate(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		for _, prefix := range writePoints {
			stop := w.run(w.Connect())
			w.grow(1, "a", "b")
			w.settle()
			stop()

			w.grow(2, "a", "b")
			js, gate := w.gated(prefix)
			stop = w.run(js)
			<-gate.reached
			js.Conn().Close()
			stop()
		}
		w.run(w.Connect())
		w.grow(1, "a")
		w.settle()
	})
}

func TestAnEmptiedFeedIsNotFilledAgain(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		setMaxAge := func(age time.Duration) {
			info, err := w.leader(schemas.FeedStream).Info(t.Context())
			require.NoError(t, err)
			info.Config.MaxAge, info.Config.Duplicates = age, 0
			_, err = w.js.UpdateStream(t.Context(), info.Config)
			require.NoError(t, err)
		}
		expire := func() {
			setMaxAge(100 * time.Millisecond)
			w.eventually(func(t *assert.CollectT) { require.Empty(t, w.feed()) })
			setMaxAge(time.Hour)
		}
		remake := func() {
			require.NoError(t, w.js.DeleteStream(t.Context(), schemas.FeedStream))
			require.NoError(t, streams.Create(t.Context(), w.js, w.Replicas))
		}
		for _, empty := range []func(){expire, remake, expire, func() {}} {
			stop := w.run(w.Connect())
			w.grow(2, "a", "b")
			w.settle()
			w.awaitMark()
			stop()
			empty()
			w.appended = nil
		}
	})
}

// awaitMark waits until the end of the log is noted outside the feed.
func (w *world) awaitMark() {
	w.eventually(func(t *assert.CollectT) {
		log, err := w.leader(schemas.LogStream).Info(w.t.Context())
		require.NoError(t, err)
		m, err := w.leader(streams.Progress).Last(w.t.Context(), writePoints["mark"])
		require.NoError(t, err)
		require.NotNil(t, m)
		var mark struct{ Position uint64 }
		require.NoError(t, json.Unmarshal(m.Data, &mark))
		require.Equal(t, log.State.LastSeq, mark.Position)
	})
}

func TestStrayMessagesDisturbNothing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.run(w.Connect())
		for _, subject := range []string{"sandstate.evt.stray", "sandstate.log.stray", "sandstate.log.a.b.c.d"} {
			w.grow(1, "a")
			w.settle()
			_, err := w.js.Publish(t.Context(), subject, []byte("hello"))
			require.NoError(t, err)
		}
		w.grow(1, "a")
		w.settle()
		w.awaitLogged("not an event")
	})
}

func TestAProjectorRidesOutARestartOfNATS(t *testing.T) {
	each(t, func(_ *testing.T, w *world) {
		w.run(w.Connect())
		w.grow(5, "a", "b")
		w.Restart()
		w.grow(5, "a", "b")
		w.settle()
	})
}

func TestARenumberedLogIsFollowedFromTheSameEvent(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.grow(3, "gone")
		w.grow(3, "a")
		w.run(w.Connect())
		w.settle()
		logtest.Renumber(t, w.js, func(m *streams.Message) bool { return m.Subject != address("gone").LogSubject() })
		delete(w.views, "gone")
		var err error
		w.views["a"], err = w.log.Load(t.Context(), address("a"))
		require.NoError(t, err)
		w.grow(5, "a")
		w.settle()
		_, err = w.bucket(t).Get(t.Context(), address("gone").Key())
		require.ErrorIs(t, err, jetstream.ErrKeyNotFound)
	})
}

func TestALogThatIsStillBeingCopiedBackIsNotAnnouncedAgain(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.grow(3, "a", "b")
		w.run(w.Connect())
		w.settle()
		backup := logtest.Messages(t, w.js, schemas.LogStream)
		require.NoError(t, w.js.DeleteStream(t.Context(), schemas.LogStream))
		require.NoError(t, streams.Create(t.Context(), w.js, w.Replicas))
		w.awaitLogged("replaced or cut short")
		for _, m := range backup {
			_, err := w.js.PublishMsg(t.Context(), &nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data})
			require.NoError(t, err)
		}
		w.grow(1, "a")
		w.settle()
	})
}
