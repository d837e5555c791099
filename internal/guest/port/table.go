// Package port holds a guest's connections to the servers on its own localhost.
//
// A connection belongs to the table and not to a call, so it lasts through any
// snapshot. The kernel's socket buffers give the back-pressure: the table keeps
// only the last piece that it has served of each connection.
package port

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// A connection that no call names is reset after so many ticks. Counting them
// makes a jump of the clock, as at a resume, worth only one.
const (
	tick = 5 * time.Second
	// patientTicks outlasts a client's retries.
	patientTicks = 13
	// briefTicks applies until the first use, and after a restore: no disconnect
	// reaches a paused guest, and a server may take one client at a time.
	briefTicks = 3
)

const dialPatience = 10 * time.Second

// Table is safe for concurrent use.
type Table struct {
	// held counts the bytes of all the pieces that are kept.
	held atomic.Int64

	mu       sync.Mutex
	conns    map[string]*conn
	epoch    uint64
	timeline string
	// ticker is nil while there are no connections, so an idle guest sleeps.
	ticker *time.Timer
}

// NewTable returns an empty table.
func NewTable() *Table { return &Table{conns: map[string]*conn{}} }

// SetEpoch tells the table of a restore, if the epoch is a new one.
func (t *Table) SetEpoch(epoch uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if epoch != t.epoch {
		t.epoch = epoch
		for _, c := range t.conns {
			c.ticksLeft = briefTicks
		}
	}
}

// Connect opens a connection.
func (t *Table) Connect(ctx context.Context, req guestproto.ConnectRequest) error {
	if req.ID == "" || len(req.ID) > guestproto.MaxID || req.Port < 1 || req.Port > 65535 {
		return guestproto.Errorf(guestproto.CodeInvalid, "a connection needs an id, and a port from 1 to 65535")
	}
	c, isNew, err := t.admit(req)
	if err != nil {
		return err
	}
	if isNew {
		// A repeat may be waiting, so the dial outlasts this call.
		go t.open(req, c)
	}
	select {
	case <-c.dialled:
		return c.dialErr
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *Table) admit(req guestproto.ConnectRequest) (c *conn, isNew bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if req.Timeline != t.timeline {
		t.timeline = req.Timeline
		t.resetAll()
	}
	if c := t.conns[req.ID]; c != nil {
		return c, false, nil
	}
	if len(t.conns) >= guestproto.MaxConnections {
		return nil, false, guestproto.Errorf(guestproto.CodeNoCapacity, "the sandbox already has %d connections open: close one", guestproto.MaxConnections)
	}
	c = newConn(&t.held)
	c.ticksLeft, t.conns[req.ID] = patientTicks, c
	if t.ticker == nil {
		t.ticker = time.AfterFunc(tick, t.age)
	}
	return c, true, nil
}

func (t *Table) open(req guestproto.ConnectRequest, c *conn) {
	socket, err := dial(req.Port)
	t.mu.Lock()
	defer t.mu.Unlock()
	defer close(c.dialled)
	if err == nil {
		err = c.attach(socket)
	}
	switch {
	case t.conns[req.ID] != c:
		c.dialErr = errGone
		c.close(true)
	case err != nil:
		c.dialErr = err
		t.drop(req.ID, true)
	default:
		c.ticksLeft = briefTicks
	}
}

// dial names addresses, so that nothing depends on the image's /etc/hosts.
func dial(port int) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: dialPatience, KeepAlive: -1}
	socket, err := dialer.Dial("tcp4", "127.0.0.1:"+strconv.Itoa(port))
	if errors.Is(err, syscall.ECONNREFUSED) {
		if socket, err = dialer.Dial("tcp6", "[::1]:"+strconv.Itoa(port)); err != nil && !isTimeout(err) {
			return nil, guestproto.Errorf(guestproto.CodeNotFound, "nothing listens on port %d of the sandbox's localhost: start the server first", port)
		}
	}
	switch {
	case isTimeout(err):
		return nil, guestproto.Errorf(guestproto.CodeNoCapacity, "the server on port %d has accepted no connection for %v", port, dialPatience)
	case err != nil:
		return nil, err
	}
	return socket.(*net.TCPConn), nil
}

func isTimeout(err error) bool {
	e, ok := errors.AsType[net.Error](err)
	return ok && e.Timeout()
}

// Send writes what a connection has not had of a piece.
func (t *Table) Send(ctx context.Context, req guestproto.SendRequest) (guestproto.SendResult, error) {
	c, done, err := t.use(req.ID)
	if err != nil {
		return guestproto.SendResult{}, err
	}
	defer done()
	return c.send(ctx, req)
}

// Receive reads a piece. The last one can be read again.
func (t *Table) Receive(ctx context.Context, req guestproto.ReceiveRequest) (guestproto.Received, error) {
	c, done, err := t.use(req.ID)
	if err != nil {
		return guestproto.Received{}, err
	}
	defer done()
	return c.receive(ctx, req)
}

// use keeps a connection from ageing until done is called.
func (t *Table) use(id string) (c *conn, done func(), err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c = t.conns[id]; c == nil || c.socket == nil {
		return nil, nil, errGone
	}
	c.calls, c.ticksLeft = c.calls+1, patientTicks
	return c, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		c.calls--
	}, nil
}

// Disconnect closes a connection, if it is open.
func (t *Table) Disconnect(req guestproto.DisconnectRequest) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drop(req.ID, req.Reset)
	return nil
}

// Close resets every connection.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.resetAll()
}

func (t *Table) resetAll() {
	for id := range t.conns {
		t.drop(id, true)
	}
}

func (t *Table) drop(id string, reset bool) {
	if c := t.conns[id]; c != nil {
		delete(t.conns, id)
		c.close(reset)
	}
	if len(t.conns) == 0 && t.ticker != nil {
		t.ticker.Stop()
		t.ticker = nil
	}
}

// age is one tick.
func (t *Table) age() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, c := range t.conns {
		if c.calls == 0 {
			if c.ticksLeft--; c.ticksLeft <= 0 {
				t.drop(id, true)
			}
		}
	}
	if t.ticker != nil {
		t.ticker.Reset(tick)
	}
}
