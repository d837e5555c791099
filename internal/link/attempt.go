package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

// attempt is a client's use of one transport.
type attempt struct {
	client *Client
	// id is echoed by the guest. All that precedes the echo is the remains of
	// an earlier transport, perhaps of another session.
	id       uint64
	welcomed chan struct{}

	// Guarded by client.mu.
	helloDue bool
	open     bool // welcomed is closed
}

// run serves the session until the transport is of no more use, and says why.
func (t *attempt) run(ctx context.Context, conn net.Conn) error {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() {
		t.repeatHello(ctx)
		<-ctx.Done()
		_ = conn.Close()
	})
	wg.Go(func() {
		defer cancel()
		writeFrames(conn, t.next, t.client.wake, ctx.Done())
	})
	for frames := newScanner(conn); ; {
		f, err := frames.next()
		if errors.Is(err, errLost) && !t.open {
			continue
		}
		if err == nil {
			err = t.receive(f)
		}
		if err != nil {
			return err
		}
	}
}

// repeatHello covers a channel that drops what it gets before the guest opens it.
func (t *attempt) repeatHello(ctx context.Context) {
	for pause := minHello; ; pause = min(2*pause, maxHello) {
		select {
		case <-time.After(pause):
		case <-t.welcomed:
			return
		case <-ctx.Done():
			return
		}
		t.client.mu.Lock()
		t.helloDue = true
		t.client.mu.Unlock()
		t.client.wake.signal()
	}
}

func (t *attempt) next() (frame, bool) {
	c := t.client
	c.mu.Lock()
	defer c.mu.Unlock()
	if t.open {
		return c.session.next()
	}
	hello := frame{kind: kindHello, code: version, stream: c.session.id, seq: t.id, ack: c.session.received}
	if c.resuming {
		hello.flags = flagResume
	}
	due := t.helloDue
	t.helloDue = false
	return hello, due
}

func (t *attempt) receive(f frame) error {
	c := t.client
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.wake.signal()
	if !t.open {
		return t.handshake(f)
	}
	if f.kind == kindResync {
		return errLost
	}
	m, err := c.session.receive(f)
	if m == nil || m.kind != kindReply {
		return err
	}
	call, pending := c.calls[m.stream]
	if !pending {
		return nil
	}
	// A guest that guessed at streams could otherwise have requests pile up unread.
	if !call.request.left {
		return fmt.Errorf("%w: a reply to a request that has not been sent", ErrProtocol)
	}
	delete(c.calls, m.stream)
	call.done <- outcome{reply: Message{Code: m.code, Body: m.data}}
	return nil
}

func (t *attempt) handshake(f frame) error {
	c := t.client
	if f.stream != c.session.id || f.seq != t.id {
		return nil
	}
	switch f.kind {
	case kindRefuse:
		return ErrReset
	case kindWelcome:
		if f.code == 0 {
			return fmt.Errorf("%w: a welcome with no version", ErrProtocol)
		}
		t.open, c.resuming = true, true
		close(t.welcomed)
		c.session.rewind()
		return c.session.acknowledge(f.ack)
	default:
		return nil
	}
}
