package events_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

func TestExactlyOneRacerWinsEachAppend(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		var racers []*events.Log[tally]
		for range 6 {
			racers = append(racers, events.NewLog(w.Connect(), apply))
		}
		v := w.log.Start(address("a"))
		for range 40 {
			won := make(chan view, len(racers))
			var race sync.WaitGroup
			for i, log := range racers {
				race.Go(func() {
					next, err := log.Append(t.Context(), v, add(i))
					if err == nil {
						won <- next
						return
					}
					assert.ErrorIs(t, err, events.ErrConflict)
					next, err = log.Refresh(t.Context(), next)
					assert.NoError(t, err)
					assert.Equal(t, v.Sequence()+1, next.Sequence(), "a loser sees what it lost to")
				})
			}
			race.Wait()
			require.Len(t, won, 1)
			v = <-won
			require.Equal(t, v, w.load(t, "a"))
		}
		require.Len(t, logtest.Messages(t, w.js, schemas.LogStream), 40)
	})
}

func isAppend(subject string) bool { return strings.HasPrefix(subject, streams.LogPrefix) }

func isAck(payload []byte) bool {
	return bytes.HasPrefix(payload, []byte(`{"stream":"`+schemas.LogStream))
}

// dropFirst loses the first message that matches, and reports on the channel.
func dropFirst(match func(subject string, payload []byte) bool) (logtest.Filter, chan struct{}) {
	var done atomic.Bool
	dropped := make(chan struct{})
	return func(subject string, payload []byte) bool {
		if !match(subject, payload) || done.Swap(true) {
			return true
		}
		close(dropped)
		return false
	}, dropped
}

func TestAnUnansweredAppendLearnsItsOutcome(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		var cases sync.WaitGroup // each waits out a timeout, so they run at once
		defer cases.Wait()
		for name, c := range map[string]struct {
			stored, rival bool
			err           error
			want          tally
		}{
			"ack-lost":               {stored: true, want: tally{2, 11}},
			"ack-lost-and-followed":  {stored: true, rival: true, want: tally{3, 111}},
			"publish-lost":           {want: tally{2, 11}},
			"publish-lost-overtaken": {rival: true, err: events.ErrConflict, want: tally{2, 101}},
		} {
			cases.Go(func() {
				t.Run(name, func(t *testing.T) {
					v := w.grow(t, 1, name)[name]
					filter, dropped := dropFirst(func(subject string, payload []byte) bool { return isAppend(subject) || isAck(payload) })
					sent, received := filter, logtest.Filter(nil)
					if c.stored {
						sent, received = nil, filter
					}
					release := make(chan struct{})
					log := events.NewLog(logtest.Proxy(t, w.URL(), func(subject string, payload []byte) bool {
						if !isAppend(subject) {
							<-release // it may not look before the rival has moved
						}
						return sent == nil || sent(subject, payload)
					}, received), apply)
					outcome := make(chan error, 1)
					go func() {
						var err error
						v, err = log.Append(t.Context(), v, add(10))
						outcome <- err
					}()
					func() {
						defer close(release)
						if <-dropped; c.rival {
							w.append(t, w.load(t, name), add(100))
						}
					}()
					require.ErrorIs(t, <-outcome, c.err)
					v, err := log.Refresh(t.Context(), v)
					require.NoError(t, err)
					require.Equal(t, c.want, v.State)
				})
			})
		}
	})
}

func TestAnAppendThatGivesUpSaysThatItMayBeStored(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		log := events.NewLog(logtest.Proxy(t, w.URL(), nil, func(string, []byte) bool { cancel(); return false }), apply)
		v, err := log.Append(ctx, log.Start(address("a")), add(1))
		requireCode(t, schemas.CodeUnavailable, "outcome unknown", err)
		_, err = w.log.Append(t.Context(), v, add(1))
		require.ErrorIs(t, err, events.ErrConflict)
		require.Equal(t, grown(1), w.load(t, "a").State)
	})
}

func TestAnAppendWaitsOutARestart(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		v := w.grow(t, 2, "a")["a"]
		outcome := make(chan error, 1)
		w.restart(t, func() {
			go func() {
				_, err := w.log.Append(t.Context(), v, add(3))
				outcome <- err
			}()
		})
		require.NoError(t, <-outcome)
		require.Equal(t, grown(3), w.load(t, "a").State)
	})
}

func TestARefusedAppendStoresNothingAndSaysWhy(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		v := w.grow(t, 1, "a")["a"]
		_, err := w.log.Append(t.Context(), v, events.Event{Type: "added", Data: []byte(`{"n":"one"}`)})
		require.ErrorContains(t, err, "apply added")
		_, err = w.log.Append(t.Context(), v, events.Event{Type: "added", Data: fmt.Appendf(nil, `{"pad":"%s"}`, strings.Repeat("x", 1<<20))})
		requireCode(t, schemas.CodeTooLarge, "max_payload", err)
		_, err = w.log.Append(t.Context(), v, events.Event{Type: "not.a.token", Data: []byte(`{}`)})
		requireCode(t, schemas.CodeInvalid, "not.a.token", err)
		_, err = w.log.Append(t.Context(), w.log.Start(address("a.b")), add(1))
		requireCode(t, schemas.CodeInvalid, "a.b", err)

		stream, err := w.js.Stream(t.Context(), schemas.LogStream)
		require.NoError(t, err)
		cfg := stream.CachedInfo().Config
		limit := func(n int64) {
			cfg.MaxMsgs = n
			_, err := w.js.UpdateStream(t.Context(), cfg)
			require.NoError(t, err)
		}
		limit(1)
		_, err = w.log.Append(t.Context(), v, add(2))
		requireCode(t, schemas.CodeStorageFull, schemas.LogStream, err)
		limit(-1)
		require.Equal(t, grown(2), w.append(t, v, add(2)).State)
		require.Len(t, logtest.Messages(t, w.js, schemas.LogStream), 2)
	})
}

func TestAnEventReadsBackAsItWasGiven(t *testing.T) {
	w := newWorld(t, natstest.Start(t, 1))
	given := add(1)
	given.Data = []byte(`{"n":1,"text":"<a&b> é"}`)
	given.RequestID, given.Actor, given.Refs = `"\ 00`, "Zoë <z@example.org>\r\nX: y", []string{"one", "two"}
	w.append(t, w.log.Start(address("a")), given)
	page, _, err := w.log.Read(t.Context(), address("a"), 0, 1)
	require.NoError(t, err)
	e := page[0]
	require.Equal(t, given, events.Event{Type: e.Type, Data: e.Data, RequestID: e.RequestID, Actor: e.Actor, Refs: e.Refs})
	require.Equal(t, address("a"), e.Address)
	require.Equal(t, logtest.Messages(t, w.js, schemas.LogStream)[0].Data, e.JSON())
}

func TestWithoutTheStreamTheLogSaysWhatToRun(t *testing.T) {
	js := natstest.Start(t, 1).Connect()
	log := events.NewLog(js, apply)
	_, err := log.Load(t.Context(), address("a"))
	requireCode(t, schemas.CodeUnavailable, "sandstate init", err)
}
