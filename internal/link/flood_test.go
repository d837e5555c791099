package link

import (
	"bytes"
	"context"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// attack is what a guest writes for its nth turn. It never reads after its welcome.
type attack func(n uint64) []byte

// attacker returns a client whose guest attacks until its turns are used up, and then
// keeps the transport open.
func attacker(t *testing.T, next attack, turns *atomic.Int64) *Client {
	c := NewClient(func(ctx context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			hello, err := newScanner(far).next()
			if err == nil {
				_, err = far.Write(frame{kind: kindWelcome, code: version, stream: hello.stream, seq: hello.seq}.appendTo(nil))
			}
			for n := uint64(1); err == nil && turns.Load() > 0; n++ {
				_, err = far.Write(next(n))
				turns.Add(-1)
			}
			if err == nil {
				<-ctx.Done()
			}
		}()
		return near, nil
	})
	t.Cleanup(c.Close)
	return c
}

func neighbour(t *testing.T) *Client {
	w := newWire(echo, false)
	c := NewClient(w.dial)
	t.Cleanup(func() {
		c.Close()
		w.close()
	})
	return c
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAGuestThatFloodsHarmsOnlyItself(t *testing.T) {
	const flood, bound = 16 << 20, 6 << 20
	payload := make([]byte, maxPayload)
	whole := func(k kind) attack {
		return func(n uint64) []byte {
			return frame{kind: k, stream: 2 * n, seq: n, size: maxPayload, payload: payload}.appendTo(nil)
		}
	}
	for name, next := range map[string]attack{
		"noise": func(uint64) []byte { return payload },
		"a frame with no end": func(n uint64) []byte {
			if n == 1 {
				return []byte{escape, opening}
			}
			return payload
		},
		"requests":               whole(kindRequest),
		"replies to nothing":     whole(kindReply),
		"frames of unknown kind": whole(200),
		"one frame again":        func(uint64) []byte { return whole(kindReply)(1) },
		"the largest messages": func(n uint64) []byte {
			f := frame{kind: kindMore, stream: 2, seq: n, payload: payload}
			if n%(MaxMessage/maxPayload) == 1 {
				f.kind, f.size = kindReply, MaxMessage
			}
			return f.appendTo(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var turns atomic.Int64
			turns.Store(flood/maxPayload - 1) // which leaves a large message unfinished
			ctx, beside, before := deadline(t), neighbour(t), liveHeap()
			hostile := attacker(t, next, &turns)
			for turns.Load() > 0 {
				reply, err := beside.Call(ctx, Message{Body: lookalike})
				require.NoError(t, err)
				require.Equal(t, lookalike, reply.Body)
			}
			brief, cancel := context.WithTimeout(ctx, time.Millisecond)
			defer cancel()
			_, err := hostile.Call(brief, Message{})
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.Less(t, liveHeap()-before, int64(bound))
		})
	}
}

func TestAGuestThatAnswersWhatItHasNotReadIsCutOff(t *testing.T) {
	// Streams are easy to guess. Each such answer would leave its request queued for good.
	asked := make(chan uint64)
	var turns atomic.Int64
	turns.Store(1)
	c := attacker(t, func(n uint64) []byte {
		return frame{kind: kindReply, stream: <-asked, seq: n}.appendTo(nil)
	}, &turns)
	result := goCall(deadline(t), c, Message{Body: bytes.Repeat([]byte{1}, MaxMessage)})
	require.Eventually(t, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.calls) == 1
	}, time.Minute, time.Millisecond)
	asked <- 1
	require.ErrorIs(t, <-result, ErrProtocol)
	c.mu.Lock()
	defer c.mu.Unlock()
	require.Empty(t, c.session.large)
}
