package objectstore

import (
	"bytes"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

func TestAnOutageIsUnavailableAndLeavesNoLitter(t *testing.T) {
	ctx, c := t.Context(), natstest.Start(t, 1)
	js := withBucket(t, c, 0)
	s := open(t, js, Options{})
	data := noise(1, 8<<20)
	blob := importBytes(t, s, data[:1<<20])
	stack, err := s.OpenBlob(ctx, blob)
	require.NoError(t, err)
	before := messages(t, js)

	s.buckets.Patience = 0
	_, err = s.Import(ctx, owner, bytes.NewReader(data), int64(len(data)), func(done int64) {
		if done == 6<<20 {
			c.Stop()
		}
	})
	requireCode(t, schemas.CodeUnavailable, err)
	requireCode(t, schemas.CodeUnavailable, stack.Read(ctx, make([]byte, 1), 0))
	requireCode(t, schemas.CodeUnavailable, s.Verify(ctx, blob.Layers...))

	c.Restart()
	require.Eventually(t, func() bool {
		stream, err := js.Stream(ctx, "OBJ_sandstate-blobs-0")
		return err == nil && int(stream.CachedInfo().State.Msgs) == before
	}, time.Minute, 20*time.Millisecond)
}

func TestReadsAndWritesRideOutARestart(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		ctx, js := t.Context(), withBucket(t, c, 0)
		s := open(t, js, Options{})
		s.buckets.Patience = 2 * time.Minute
		data := noise(1, 6<<20)
		first := importBytes(t, s, data[:1<<20])

		var stop atomic.Bool
		verdict := make(chan error)
		go func() {
			err := s.Verify(ctx, first.Layers...)
			for err == nil && !stop.Load() {
				err = s.Verify(ctx, first.Layers...)
			}
			verdict <- err
		}()
		second, err := s.Import(ctx, owner, bytes.NewReader(data), int64(len(data)), func(done int64) {
			if done == 4<<20 {
				c.Restart()
			}
		})
		stop.Store(true)
		require.NoError(t, <-verdict)
		require.NoError(t, err)
		requireBlob(t, s, second, data)
		ordinaryGet(t, js, second.Layers[0])
	})
}

// lossyDialer makes connections that break instead of delivering one ack.
type lossyDialer struct{ acksToPass atomic.Int64 }

type lossyConn struct {
	net.Conn
	dialer *lossyDialer
}

func (d *lossyDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return lossyConn{conn, d}, err
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	acks := int64(bytes.Count(p[:n], []byte(`{"stream":"OBJ_`)))
	if left := c.dialer.acksToPass.Add(-acks); left < 0 && left+acks >= 0 {
		return 0, net.ErrClosed
	}
	return n, err
}

func TestALostAckLeavesOneWholeObject(t *testing.T) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		observer := withBucket(t, c, 0)
		dialer := new(lossyDialer)
		nc, err := nats.Connect(c.URL(), nats.SetCustomDialer(dialer), nats.ReconnectWait(time.Millisecond), nats.ReconnectJitter(0, 0))
		require.NoError(t, err)
		defer nc.Close()
		js, err := jetstream.New(nc)
		require.NoError(t, err)
		s := open(t, js, Options{})

		const perLayer = 4 // two frames, the root and the metadata
		for lost := range perLayer {
			dialer.acksToPass.Store(int64(lost))
			data := noise(byte(lost), 2*frameBytes)
			blob := importBytes(t, s, data)
			require.EqualValues(t, lost+1, nc.Stats().Reconnects)
			requireBlob(t, s, blob, data)
			ordinaryGet(t, observer, blob.Layers[0])
		}
		require.Eventually(t, func() bool { return messages(t, observer) == perLayer*perLayer }, time.Minute, 20*time.Millisecond)
	})
}
