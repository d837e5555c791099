package streams_test

import (
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// drain follows the stream from its start to the given sequence, and fails at any error.
func drain(t *testing.T, l streams.Leader, through uint64, after func(read uint64)) {
	tail, err := l.Tail(t.Context(), 0)
	require.NoError(t, err)
	defer tail.Close(t.Context())
	for next := uint64(1); next <= through; {
		batch, err := tail.Next(t.Context())
		require.NoError(t, err)
		for _, m := range batch {
			require.Equal(t, next, m.Sequence)
			next++
		}
		after(next - 1)
	}
}

func TestATailAsksAgainUntilItsConsumerIsHeardOf(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1)
	js := c.Connect()
	require.NoError(t, streams.Create(t.Context(), js, 1))
	fill(t, js, subjectA, 3, 0)
	late := logtest.Proxy(t, c.URL(), logtest.LateConsumers(t, js, 2), nil)
	drain(t, streams.Leader{JS: late, Stream: schemas.LogStream}, 3, func(uint64) {})
}

func TestASlowReaderOfABacklogHasNoMessageDropped(t *testing.T) {
	t.Parallel()
	// After the first two, each batch ends just as the client asks for more.
	const first, backlog = 2, 1500
	js := natstest.Start(t, 1).Connect()
	require.NoError(t, streams.Create(t.Context(), js, 1))
	fill(t, js, subjectA, first, 0)
	var drops atomic.Int64
	js.Conn().SetErrorHandler(func(*nats.Conn, *nats.Subscription, error) { drops.Add(1) })
	log, err := js.Stream(t.Context(), schemas.LogStream)
	require.NoError(t, err)
	drain(t, streams.Leader{JS: js, Stream: schemas.LogStream}, first+backlog, func(read uint64) {
		if read == first {
			fill(t, js, subjectA, backlog, 0)
		}
		// The reader goes on only when the server has sent all that was asked for.
		for busy := true; busy; {
			info := <-log.ListConsumers(t.Context()).Info()
			require.NotNil(t, info)
			busy = info.NumWaiting > 0 && info.NumPending > 0
		}
	})
	require.Zero(t, drops.Load())
}
