package events_test

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const foldEvery = 128

func TestALongHistory(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		const length = 3*foldEvery + 30
		early := w.grow(t, 0, "a")["a"]
		newest := w.grow(t, length, "a", "b")["a"]
		marks := []uint64{0, 1, 2, foldEvery - 1, foldEvery, foldEvery + 1, 2*foldEvery + 77, length - 1, length}

		t.Run("replay reads only what follows the last fold", func(t *testing.T) {
			w.AwaitReplicas(schemas.LogStream)
			var received atomic.Int64
			log := events.NewLog(logtest.Proxy(t, w.URL(), nil, func(string, []byte) bool { received.Add(1); return true }), apply)
			stale, err := w.log.LoadAt(t.Context(), address("a"), 3)
			require.NoError(t, err)
			for _, from := range []view{early, stale} {
				received.Store(0)
				v, err := log.Refresh(t.Context(), from)
				require.NoError(t, err)
				require.Equal(t, newest, v)
				require.Less(t, received.Load(), int64(foldEvery))
			}
			received.Store(0)
			_, err = log.Refresh(t.Context(), newest)
			require.NoError(t, err)
			require.EqualValues(t, 1, received.Load())
		})
		t.Run("any earlier view can be loaded", func(t *testing.T) {
			for _, sequence := range marks {
				v, err := w.log.LoadAt(t.Context(), address("a"), sequence)
				require.NoError(t, err)
				require.Equal(t, grown(int(sequence)), v.State)
			}
			_, err := w.log.LoadAt(t.Context(), address("a"), length+1)
			requireCode(t, schemas.CodeNotFound, "no event 415", err)
		})
		t.Run("pages have no gaps and no repeats", func(t *testing.T) {
			for _, after := range append(marks, length+5) {
				got, err := w.history(t, "a", after, 67)
				require.NoError(t, err)
				require.Equal(t, span(after+1, length), got)
			}
		})
		t.Run("stepping through the stream agrees with loading", func(t *testing.T) {
			v := early
			for _, m := range logtest.Messages(t, w.js, schemas.LogStream) {
				if m.Subject != address("a").LogSubject() {
					continue
				}
				next, e, err := w.log.Step(v, m.Sequence, m.Header, m.Data)
				require.NoError(t, err)
				if v = next; e.Sequence%64 == 0 {
					loaded, event, err := w.log.LoadPosition(t.Context(), address("a"), m.Sequence)
					require.NoError(t, err)
					require.Equal(t, v, loaded)
					require.Equal(t, e, event)
				}
			}
			require.Equal(t, newest, v)
		})
		t.Run("a name with no events is empty", func(t *testing.T) {
			require.Equal(t, w.log.Start(address("c")), w.load(t, "c"))
			got, err := w.history(t, "c", 0, 10)
			require.NoError(t, err)
			require.Empty(t, got)
		})
	})
}

func TestAReplicaThatLagsOrIsSilentIsNotDamage(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		want := w.grow(t, 6, "a")["a"]
		for _, hidden := range []string{`{"n":1}`, `{"n":3}`, `{"n":5}`, `"specversion"`} {
			// The leader's replies are in base64, so this hides events from direct reads alone.
			lagging := w
			lagging.log = events.NewLog(logtest.Proxy(t, w.URL(), nil, func(_ string, payload []byte) bool {
				return !bytes.Contains(payload, []byte(hidden))
			}), apply)
			require.Equal(t, want, lagging.load(t, "a"))
			got, err := lagging.history(t, "a", 0, 4)
			require.NoError(t, err)
			require.Equal(t, span(1, 6), got)
		}
	})
}

func TestACopyWithOtherStreamSequencesIsTheSameLog(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.grow(t, 5, "gone")
		w.grow(t, foldEvery+10, "a")
		logtest.Renumber(t, w.js, func(m *streams.Message) bool { return !strings.HasSuffix(m.Subject, "gone") })
		require.Equal(t, grown(foldEvery+10), w.load(t, "a").State)
		w.append(t, w.load(t, "a"), add(foldEvery+11))
		require.Equal(t, grown(foldEvery+11), w.load(t, "a").State)
	})
}

func TestANewerFormatIsRefusedByNameAndNeverResetOver(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		v := w.grow(t, 2, "a")["a"]
		last := logtest.Messages(t, w.js, schemas.LogStream)[1]
		_, err := w.js.Publish(t.Context(), last.Subject, bytes.Replace(last.Data, []byte(`"formatversion":1`), []byte(`"formatversion":2`), 1))
		require.NoError(t, err)

		const text = "event format 2 is newer"
		_, err = w.log.Load(t.Context(), address("a"))
		requireCode(t, schemas.CodeIncompatible, text, err)
		_, err = w.log.Refresh(t.Context(), v)
		requireCode(t, schemas.CodeIncompatible, text, err)
		_, _, err = w.log.Salvage(t.Context(), address("a"))
		requireCode(t, schemas.CodeIncompatible, text, err)
		_, err = w.history(t, "a", 0, 10)
		requireCode(t, schemas.CodeIncompatible, text, err)
	})
}
