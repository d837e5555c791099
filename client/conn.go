package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

const (
	// connBuffer bounds what is queued to be sent, and how far ahead is read.
	connBuffer = 256 << 10
	// connLinger is how long Close waits for a server that takes nothing.
	connLinger = 10 * time.Second
)

var errWriteClosed = errors.New("the connection is closed for writing")

type portAddr string

func (portAddr) Network() string  { return "sandstate" }
func (a portAddr) String() string { return string(a) }

// portConn is a connection to a guest's port. One goroutine pushes and another
// pulls, so that a deadline never leaves a piece's fate in doubt.
type portConn struct {
	sandbox *Sandbox
	x       *exchange
	id      string
	remote  portAddr
	stop    context.CancelFunc
	// writing keeps the bytes of one Write together.
	writing sync.Mutex

	mu sync.Mutex
	// changed is closed and replaced whenever anything below changes.
	changed                     chan struct{}
	readDeadline, writeDeadline time.Time
	closed                      bool

	in      []byte
	readErr error // follows in

	// out is what the guest has not yet taken, and shut says that nothing follows.
	out  []byte
	shut bool
	// fresh says that out has bytes that were never offered. Only they undo a pause.
	fresh    bool
	writeErr error
}

func newPortConn(s *Sandbox, x *exchange, id string, remote portAddr) *portConn {
	ctx, stop := context.WithCancel(context.Background())
	c := &portConn{sandbox: s, x: x, id: id, remote: remote, stop: stop, changed: make(chan struct{})}
	go func() {
		err := c.push(ctx)
		c.update(func() { c.writeErr = cmp.Or(c.writeErr, err) })
	}()
	go func() {
		err := c.pull(ctx)
		c.update(func() { c.readErr, c.writeErr = cmp.Or(c.readErr, err), cmp.Or(c.writeErr, err) })
		stop()
	}()
	return c
}

func (c *portConn) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	c.notify()
}

func (c *portConn) notify() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// await releases c.mu until something changes or deadline, if any, has come.
func (c *portConn) await(deadline time.Time) {
	changed := c.changed
	c.mu.Unlock()
	defer c.mu.Lock()
	var due <-chan time.Time
	if !deadline.IsZero() {
		due = time.After(time.Until(deadline))
	}
	select {
	case <-changed:
	case <-due:
	}
}

func isPast(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

func (c *portConn) fail(op string, err error) error {
	return &net.OpError{Op: op, Net: c.remote.Network(), Addr: c.remote, Err: err}
}

func (c *portConn) Read(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; ; c.await(c.readDeadline) {
		switch {
		case c.closed:
			return 0, c.fail("read", net.ErrClosed)
		case isPast(c.readDeadline):
			return 0, c.fail("read", os.ErrDeadlineExceeded)
		case len(c.in) > 0 || len(p) == 0:
			n := copy(p, c.in)
			if c.in = c.in[n:]; len(c.in) == 0 {
				c.in = nil
			}
			c.notify()
			return n, nil
		case errors.Is(c.readErr, io.EOF):
			return 0, io.EOF
		case c.readErr != nil:
			return 0, c.fail("read", c.readErr)
		}
	}
}

func (c *portConn) Write(p []byte) (n int, err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; ; c.await(c.writeDeadline) {
		switch {
		case c.closed:
			return n, c.fail("write", net.ErrClosed)
		case isPast(c.writeDeadline):
			return n, c.fail("write", os.ErrDeadlineExceeded)
		case c.writeErr != nil:
			return n, c.fail("write", c.writeErr)
		case c.shut:
			return n, c.fail("write", errWriteClosed)
		}
		// There is room for one piece on its way and for the next.
		if more := min(len(p)-n, 2*connBuffer-len(c.out)); more > 0 {
			c.out, c.fresh, n = append(c.out, p[n:n+more]...), true, n+more
			c.notify()
		}
		if n == len(p) {
			return n, nil
		}
	}
}

// CloseWrite ends the server's input after the bytes that are queued.
func (c *portConn) CloseWrite() (err error) {
	c.update(func() {
		if c.shut = true; c.closed {
			err = c.fail("close", net.ErrClosed)
		}
	})
	return err
}

func (c *portConn) Close() error {
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return c.fail("close", net.ErrClosed)
	}
	c.closed, c.in = true, nil
	c.notify()
	err := c.drain()
	c.writeErr = cmp.Or(c.writeErr, net.ErrClosed)
	c.notify()
	c.mu.Unlock()
	c.stop()

	// If this is lost, the guest closes the connection by itself.
	ctx, cancel := context.WithTimeout(context.Background(), c.x.resend)
	defer cancel()
	_, _ = call[schemas.Empty](ctx, c.x, c.sandbox.command(schemas.VerbDisconnect, schemas.DisconnectRequest{ID: c.id, Reset: err != nil}))
	if err != nil {
		return c.fail("close", err)
	}
	return nil
}

// drain waits for the guest to take what is queued.
func (c *portConn) drain() error {
	var patience time.Time
	for left := 0; len(c.out) > 0; {
		if len(c.out) != left {
			left, patience = len(c.out), time.Now().Add(connLinger)
		}
		deadline := patience
		if !c.writeDeadline.IsZero() && c.writeDeadline.Before(deadline) {
			deadline = c.writeDeadline
		}
		if c.writeErr != nil || isPast(deadline) {
			return cmp.Or(c.writeErr, os.ErrDeadlineExceeded)
		}
		c.await(deadline)
	}
	return nil
}

func (c *portConn) LocalAddr() net.Addr  { return portAddr(c.id) }
func (c *portConn) RemoteAddr() net.Addr { return c.remote }

func (c *portConn) SetDeadline(t time.Time) error {
	c.update(func() { c.readDeadline, c.writeDeadline = t, t })
	return nil
}

func (c *portConn) SetReadDeadline(t time.Time) error {
	c.update(func() { c.readDeadline = t })
	return nil
}

func (c *portConn) SetWriteDeadline(t time.Time) error {
	c.update(func() { c.writeDeadline = t })
	return nil
}
