package link

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"
)

func echo(_ context.Context, m Message) Message { return m }

func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// lookalike is a payload of whole frames that would each do harm if believed.
var lookalike = slices.Concat(
	frame{kind: kindHello, code: version, stream: 7, seq: 7}.appendTo(nil),
	frame{kind: kindRequest, code: 9999, stream: 1, seq: 1}.appendTo(nil),
	frame{kind: kindAck, ack: 1 << 50}.appendTo(nil),
)

var payloads = rapid.Custom(func(t *rapid.T) []byte {
	size := rapid.OneOf(
		rapid.IntRange(0, 300), rapid.IntRange(maxPayload-1, maxPayload+1), rapid.IntRange(0, window+maxPayload),
	).Draw(t, "size")
	noise := make([]byte, 997)
	_, _ = rand.NewChaCha8([32]byte{rapid.Byte().Draw(t, "seed")}).Read(noise)
	unit := [][]byte{noise, lookalike, {escape, escape, opening, 1, 2, 3, escape, closing}}[rapid.IntRange(0, 2).Draw(t, "pattern")]
	return bytes.Repeat(unit, size/len(unit)+1)[:size]
})

var faults = rapid.Custom(func(t *rapid.T) fault {
	at := rapid.OneOf(rapid.IntRange(0, 200), rapid.IntRange(0, 200<<10))
	return fault{at.Draw(t, "to guest"), at.Draw(t, "to host"), rapid.IntRange(0, 16<<10).Draw(t, "remains")}
})

func TestBreaksNeitherLoseNorRepeatCalls(t *testing.T) {
	ctx := deadline(t)
	rapid.Check(t, func(rt *rapid.T) {
		bodies := rapid.SliceOfN(payloads, 1, 6).Draw(rt, "bodies")
		var mu sync.Mutex
		runs := map[uint16]int{}
		w := newWire(func(_ context.Context, m Message) Message {
			mu.Lock()
			defer mu.Unlock()
			runs[m.Code]++
			return m
		}, rapid.Bool().Draw(rt, "serial"), rapid.SliceOfN(faults, 0, 6).Draw(rt, "faults")...)
		defer w.close()
		c := NewClient(w.dial)
		defer c.Close()

		var g errgroup.Group
		want := map[uint16]int{}
		for i, body := range bodies {
			want[uint16(i)] = 1
			g.Go(func() error {
				reply, err := c.Call(ctx, Message{uint16(i), body})
				if err == nil && (reply.Code != uint16(i) || !bytes.Equal(reply.Body, body)) {
					return errors.New("a reply is not its request's echo")
				}
				return err
			})
		}
		require.NoError(rt, g.Wait())
		mu.Lock()
		defer mu.Unlock()
		require.Equal(rt, want, runs)
	})
}

// After a restore each end may hold any part of what the old session sent.
func TestNewSessionStartsAmidHalfFrames(t *testing.T) {
	ctx := deadline(t)
	rapid.Check(t, func(rt *rapid.T) {
		body := payloads.Draw(rt, "body")
		body = body[:min(len(body), maxPayload)]
		old := frame{kind: kindRequest, code: 9999, size: uint32(len(body)), stream: 1, seq: 1, payload: body}.appendTo(nil)
		cut := rapid.IntRange(0, len(old)-1).Draw(rt, "cut")

		var stale atomic.Bool
		w := newWire(func(_ context.Context, m Message) Message {
			stale.CompareAndSwap(false, m.Code == 9999)
			return m
		}, true)
		defer w.close()
		conn, _ := w.dial(ctx)
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		_, err := conn.Write(append(frame{kind: kindHello, code: version, stream: 1}.appendTo(nil), old[:cut]...))
		require.NoError(rt, err)
		require.NoError(rt, conn.Close())
		w.mu.Lock()
		w.remains = slices.Concat(old[cut:], frame{kind: kindReply, stream: 1, seq: 1}.appendTo(nil), old[:cut])
		w.mu.Unlock()

		c := NewClient(w.dial)
		defer c.Close()
		reply, err := c.Call(ctx, Message{1, []byte("new")})
		require.NoError(rt, err)
		require.Equal(rt, Message{1, []byte("new")}, reply)
		require.False(rt, stale.Load())
		w.mu.Lock()
		defer w.mu.Unlock()
		require.Equal(rt, 2, w.dials, "the first dial of the new session is enough")
	})
}

// blocked returns a handler that waits for its cancellation if the code is 1.
func blocked() (h Handler, started, cancelled chan struct{}) {
	started, cancelled = make(chan struct{}, 1), make(chan struct{}, 1)
	return func(ctx context.Context, m Message) Message {
		if m.Code == 1 {
			started <- struct{}{}
			<-ctx.Done()
			cancelled <- struct{}{}
		}
		return m
	}, started, cancelled
}

func goCall(ctx context.Context, c *Client, m Message) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := c.Call(ctx, m)
		done <- err
	}()
	return done
}

func TestCancellationReachesTheHandler(t *testing.T) {
	handle, started, cancelled := blocked()
	w := newWire(handle, true)
	defer w.close()
	c := NewClient(w.dial)
	defer c.Close()
	ctx, cancel := context.WithCancel(t.Context())
	done := goCall(ctx, c, Message{Code: 1})
	<-started
	cancel()
	require.ErrorIs(t, <-done, context.Canceled)
	<-cancelled
}

func TestNewSessionCancelsTheOldOnesCalls(t *testing.T) {
	handle, started, cancelled := blocked()
	w := newWire(handle, true)
	defer w.close()
	old := NewClient(w.dial)
	done := goCall(t.Context(), old, Message{Code: 1})
	<-started
	old.Close()
	require.ErrorIs(t, <-done, ErrClosed)
	require.ErrorIs(t, <-goCall(t.Context(), old, Message{}), ErrClosed)

	c := NewClient(w.dial)
	defer c.Close()
	require.NoError(t, <-goCall(deadline(t), c, Message{}))
	<-cancelled
}

func TestForgottenSessionFailsItsCallsAndBeginsAgain(t *testing.T) {
	handle, started, _ := blocked()
	w := newWire(handle, true)
	defer w.close()
	c := NewClient(w.dial)
	defer c.Close()
	ctx := deadline(t)
	done := goCall(ctx, c, Message{Code: 1})
	<-started
	w.server.EndSession()
	require.ErrorIs(t, <-goCall(ctx, c, Message{}), ErrReset)
	require.ErrorIs(t, <-done, ErrReset)
	require.NoError(t, <-goCall(ctx, c, Message{}))
}

// gate counts the bytes of a guest's end, and freezes it while it is shut.
type gate struct {
	net.Conn
	open  chan struct{}
	moved atomic.Int64
}

func (g *gate) Read(p []byte) (int, error) {
	<-g.open
	n, err := g.Conn.Read(p)
	g.moved.Add(int64(n))
	return n, err
}

func (g *gate) Write(p []byte) (int, error) {
	g.moved.Add(int64(len(p)))
	return g.Conn.Write(p)
}

func TestFrozenGuestEndsNothingAndIdleLinkIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		g := &gate{Conn: far, open: make(chan struct{})}
		go func() { _ = NewServer(echo).Serve(g) }()
		c := NewClient(func(context.Context) (net.Conn, error) { return near, nil })
		defer c.Close()
		done := goCall(t.Context(), c, Message{Body: make([]byte, MaxMessage)})
		time.Sleep(time.Hour) // on the bubble's clock
		require.Empty(t, done)
		close(g.open)
		require.NoError(t, <-done)

		synctest.Wait()
		before := g.moved.Load()
		time.Sleep(24 * time.Hour)
		require.Equal(t, before, g.moved.Load())
		require.ErrorIs(t, <-goCall(t.Context(), c, Message{Body: make([]byte, MaxMessage+1)}), ErrTooLarge)
	})
}

func TestDeadlineNamesTheFailingDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewClient(func(context.Context) (net.Conn, error) { return nil, errors.New("no such socket") })
		defer c.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := <-goCall(ctx, c, Message{})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "no such socket")
	})
}
