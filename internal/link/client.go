package link

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

// The pause between dials, and between hellos that get no answer, doubles from
// the first bound to the second.
const (
	minRedial, maxRedial = time.Millisecond, 250 * time.Millisecond
	minHello, maxHello   = 250 * time.Millisecond, 4 * time.Second
)

// Client is the host's end of a link. It trusts nothing that it receives.
type Client struct {
	stop    context.CancelFunc
	stopped chan struct{}
	wake    wakeup

	mu       sync.Mutex
	session  *session
	resuming bool // the guest has welcomed this session before
	calls    map[uint64]call
	streams  uint64
	closed   bool
	dialErr  error
}

// call is a request that waits for its reply.
type call struct {
	request *message
	done    chan<- outcome
}

type outcome struct {
	reply Message
	err   error
}

// NewClient begins a session. It dials in the background, and again after every
// break, until Close. dial must return when its context ends.
func NewClient(dial func(context.Context) (net.Conn, error)) *Client {
	ctx, stop := context.WithCancel(context.Background())
	c := &Client{stop: stop, stopped: make(chan struct{}), wake: make(wakeup, 1), calls: map[uint64]call{}}
	c.reset(nil)
	go c.redial(ctx, dial)
	return c
}

// Close fails pending and later calls with ErrClosed, and returns once the
// transport is closed.
func (c *Client) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.stop()
	<-c.stopped
}

// Call sends a request and waits for its reply. When ctx ends, the handler's
// context is cancelled and the error wraps ctx.Err.
func (c *Client) Call(ctx context.Context, request Message) (Message, error) {
	if len(request.Body) > MaxMessage {
		return Message{}, ErrTooLarge
	}
	if err := ctx.Err(); err != nil {
		return Message{}, err
	}
	done := make(chan outcome, 1)
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return Message{}, ErrClosed
	}
	m := &message{kind: kindRequest, code: request.Code, stream: 2*c.streams + 1, data: request.Body}
	c.streams++
	c.calls[m.stream] = call{m, done}
	c.session.send(m)
	c.mu.Unlock()
	c.wake.signal()

	select {
	case o := <-done:
		return o.reply, o.err
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, pending := c.calls[m.stream]; pending {
		delete(c.calls, m.stream)
		c.session.cancel(m)
		c.wake.signal()
	}
	if c.dialErr != nil {
		return Message{}, fmt.Errorf("%w (dial: %w)", ctx.Err(), c.dialErr)
	}
	return Message{}, ctx.Err()
}

// reset fails the pending calls and begins a new session.
func (c *Client) reset(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.calls {
		call.done <- outcome{err: cause}
	}
	clear(c.calls)
	c.session, c.resuming = &session{id: rand.Uint64()}, false
}

func (c *Client) redial(ctx context.Context, dial func(context.Context) (net.Conn, error)) {
	defer close(c.stopped)
	defer c.reset(ErrClosed)
	for pause := minRedial; ; pause = min(2*pause, maxRedial) {
		conn, err := dial(ctx)
		c.mu.Lock()
		c.dialErr = err
		c.mu.Unlock()
		if err == nil {
			t := &attempt{client: c, id: rand.Uint64(), helloDue: true, welcomed: make(chan struct{})}
			err := t.run(ctx, conn)
			if errors.Is(err, ErrProtocol) || errors.Is(err, ErrReset) {
				c.reset(err)
			} else if t.open {
				pause = minRedial
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}
