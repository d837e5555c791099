package projector_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/projector"
	"github.com/sandstate/sandstate/schemas"
)

const bucketStream = "KV_" + schemas.SandboxBucket

func (w *world) rebuild() {
	w.t.Helper()
	require.NoError(w.t, projector.Rebuild(w.t.Context(), w.js.Conn(), nil))
}

func (w *world) awaitCurrent(names ...string) {
	w.t.Helper()
	w.eventually(func(t *assert.CollectT) {
		for _, name := range names {
			w.requireCurrent(t, name)
		}
	})
}

func (w *world) lastSequence(stream string) uint64 {
	info, err := w.leader(stream).Info(w.t.Context())
	require.NoError(w.t, err)
	return info.State.LastSeq
}

func TestKVFollowsANameThroughDeletionAndMatchesTheSchemas(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.run(w.Connect())
		w.views["a"] = w.log.Start(address("a"))
		for _, uid := range []string{"first", "second"} {
			c := create(w.views["a"].State)
			c.Data.UID = uid
			w.append("a", c)
			w.grow(2, "a")
			w.settle()
			s := w.get(t, "a")
			require.Equal(t, []any{uid, schemas.StateRunning, "host"}, []any{s.UID, s.State, s.Host})
			require.NoError(t, schematest.ValidateSandbox(logtest.Messages(t, w.js, bucketStream)[0].Data))
			w.append("a", w.views["a"].State.Delete(schemas.ReasonRequested, ""))
			w.settle()
			require.Empty(t, w.get(t, "a").Host)
		}
		for _, event := range w.feed() {
			require.NoError(t, schematest.ValidateEvent([]byte(event)))
		}
	})
}

func TestADeletedBucketIsFilledAgainAndNothingIsAnnouncedTwice(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.grow(3, "a", "b")
		stops := []func(){w.run(w.Connect()), w.run(w.Connect())}
		w.settle()
		require.NoError(t, w.js.DeleteKeyValue(t.Context(), schemas.SandboxBucket))
		w.grow(1, "a")
		w.awaitCurrent("a", "b")
		w.settle()

		for _, stop := range stops {
			stop()
		}
		require.NoError(t, w.js.DeleteKeyValue(t.Context(), schemas.SandboxBucket))
		w.AwaitReplicas(schemas.FeedStream)
		w.Restart()
		w.run(w.Connect())
		w.awaitCurrent("a", "b")
		w.grow(1, "b")
		w.settle()
		info, err := w.leader(bucketStream).Info(t.Context())
		require.NoError(t, err)
		require.Equal(t, w.Replicas, info.Config.Replicas)
	})
}

func TestRebuildMendsEveryKeyAndAnnouncesNothing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var names []string // enough that the log is scanned, not read name by name
		for i := range 40 {
			names = append(names, fmt.Sprint("s", i))
		}
		w.grow(3, names...)
		w.grow(260, "long")
		requireAll := func() {
			for name := range w.views {
				w.requireCurrent(t, name)
			}
			require.Zero(t, w.lastSequence(schemas.FeedStream))
		}
		require.NoError(t, w.js.DeleteKeyValue(t.Context(), schemas.SandboxBucket))
		var done, total uint64
		require.NoError(t, projector.Rebuild(t.Context(), w.js.Conn(), func(d, all uint64) {
			assert.GreaterOrEqual(t, d, done)
			done, total = d, all
		}))
		require.Equal(t, []uint64{380, 380}, []uint64{done, total})
		requireAll()

		kv := w.bucket(t)
		for key, value := range map[string]string{
			"default.s1": "junk", "default.s2": `{"sequence":999}`, "default.long": `{"sequence":999}`,
			"default.s3": `{"sequence":3,"damage":"none"}`, "default.ghost": `{"sequence":1}`, "stray": "",
		} {
			_, err := kv.PutString(t.Context(), key, value)
			require.NoError(t, err)
		}
		require.NoError(t, kv.Delete(t.Context(), "default.s4"))
		require.NoError(t, kv.Purge(t.Context(), "default.s5"))
		w.rebuild()
		requireAll()
		require.Empty(t, w.get(t, "s3").Damage)
		for _, key := range []string{"default.ghost", "stray"} {
			_, err := kv.Get(t.Context(), key)
			require.ErrorIs(t, err, jetstream.ErrKeyNotFound)
		}

		before := w.lastSequence(bucketStream)
		w.rebuild()
		require.Equal(t, before, w.lastSequence(bucketStream), "a right value is not written again")
	})
}

func TestRebuildFoldsHistoriesThatSpanManyPagesOfTheLog(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var names []string
		for i := range 40 {
			names = append(names, fmt.Sprint("s", i))
		}
		w.grow(27, names...)
		require.NoError(t, w.js.DeleteKeyValue(t.Context(), schemas.SandboxBucket))
		requests, err := w.js.Conn().SubscribeSync("$JS.API.>")
		require.NoError(t, err)
		var done uint64
		require.NoError(t, projector.Rebuild(t.Context(), w.js.Conn(), func(d, _ uint64) { done = d }))
		require.NoError(t, w.js.Conn().Flush())
		n, _, err := requests.Pending()
		require.NoError(t, err)
		require.Positive(t, n)
		for range n {
			m, err := requests.NextMsgWithContext(t.Context())
			require.NoError(t, err)
			require.NotContains(t, m.Subject+string(m.Data), address("s").LogSubject(), "the scan left a history to be read by itself")
		}
		require.EqualValues(t, 40*27, done)
		require.EqualValues(t, 40, w.lastSequence(bucketStream), "each key is written once")
		for _, name := range names {
			w.requireCurrent(t, name)
		}
	})
}

func TestRebuildBesideProjectorsMovesNoKeyBack(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		watcher, err := w.bucket(t).Watch(t.Context(), address("a").Key(), jetstream.UpdatesOnly())
		require.NoError(t, err)
		w.run(w.Connect())
		w.run(w.Connect())
		for range 5 {
			var rebuilds sync.WaitGroup
			rebuilds.Go(func() { assert.NoError(t, projector.Rebuild(t.Context(), w.js.Conn(), nil)) })
			w.grow(10, "a", "b")
			rebuilds.Wait()
		}
		w.settle()
		for last := uint64(0); last < w.views["a"].Sequence(); {
			var s schemas.Sandbox
			require.NoError(t, json.Unmarshal((<-watcher.Updates()).Value(), &s))
			require.Greater(t, s.Sequence, last)
			last = s.Sequence
		}
	})
}

// repair resets a damaged log, as the repair verb does.
func (w *world) repair(name string) {
	v, damage, err := w.log.Salvage(w.t.Context(), address(name))
	require.NoError(w.t, err)
	w.views[name] = v
	w.append(name, v.State.Reset(damage))
}

func TestADamagedAggregateIsMarkedAndHoldsUpNoOther(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.grow(4, "changed")
		w.grow(4, "missing")
		w.grow(4, "whole")
		logtest.Change(t, w.js, address("changed"), 3)
		logtest.Remove(t, w.js, address("missing"), 3)
		w.appended = append(append(w.appended[:2:2], w.appended[4:6]...), w.appended[8:]...)
		w.run(w.Connect())
		w.awaitFeed()
		w.requireCurrent(t, "whole")
		for _, name := range []string{"changed", "missing"} {
			require.Contains(t, w.get(t, name).Damage, "event 3 ")
			w.repair(name)
			w.grow(1, name)
		}
		w.settle()
	})
}

func TestAnUnreadableNewestEventDoesNotRollKVBack(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		w.grow(4, "a", "b")
		stop := w.run(w.Connect())
		w.settle()
		stop()
		w.AwaitReplicas(schemas.LogStream)
		w.Stop()
		for i := range w.Replicas {
			logtest.FlipBit(t, w.StoreDir(i), address("a"), 4)
		}
		w.Restart()
		w.eventually(func(t *assert.CollectT) { require.NoError(t, projector.Rebuild(w.t.Context(), w.js.Conn(), nil)) })
		s := w.get(t, "a")
		require.Contains(t, s.Damage, "event 4 is missing")
		require.EqualValues(t, 4, s.Sequence)

		w.run(w.Connect())
		w.repair("a")
		w.settle()
	})
}

func TestTheFeedWaitsAtANewerFormat(t *testing.T) {
	t.Parallel()
	w := newWorld(t, natstest.Start(t, 1))
	w.grow(2, "a", "b")
	newer := bytes.Replace([]byte(w.appended[2]), []byte(`"formatversion":1`), []byte(`"formatversion":2`), 1)
	_, err := w.js.Publish(t.Context(), address("a").LogSubject(), newer)
	require.NoError(t, err)
	w.grow(1, "b")
	w.appended = w.appended[:4]

	require.Equal(t, schemas.CodeIncompatible, schemas.CodeOf(projector.Rebuild(t.Context(), w.js.Conn(), nil)))
	w.requireCurrent(t, "b")
	w.run(w.Connect())
	w.awaitLogged("cannot go on")
	require.Equal(t, w.appended, w.feed())
}
