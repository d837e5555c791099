package port

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	// A piece is large while all that are kept stay within the budget, and is
	// small beyond it, so that no connection waits for another's client.
	largePiece = 256 << 10
	smallPiece = 16 << 10
	budget     = 4 << 20
	// socketBuffer stops the kernel from growing each buffer to megabytes.
	socketBuffer = 256 << 10
)

var errGone = guestproto.Errorf(guestproto.CodeInterrupted, "the connection is closed: it was disconnected, or its client was silent for too long")

type conn struct {
	// dialled is closed once dialErr is final.
	dialled chan struct{}
	dialErr error
	// socket is set once, and with calls and ticksLeft is guarded by Table.mu.
	socket           *net.TCPConn
	calls, ticksLeft int

	in, out half
	// sent and shut are guarded by in.turn, and the next three by out.turn.
	sent    int64
	shut    bool
	start   int64 // the offset of piece
	eof     bool
	readErr error

	held   *atomic.Int64
	mu     sync.Mutex
	piece  []byte
	closed bool
}

// half is one direction of a socket.
type half struct {
	// turn is a lock that can be waited for with a context.
	turn        chan struct{}
	once        func(func(fd uintptr)) error
	whenReady   func(func(fd uintptr) bool) error
	setDeadline func(time.Time) error
}

func newConn(held *atomic.Int64) *conn { return &conn{dialled: make(chan struct{}), held: held} }

func (c *conn) attach(socket *net.TCPConn) error {
	c.socket = socket
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	c.in = half{make(chan struct{}, 1), raw.Control, raw.Write, socket.SetWriteDeadline}
	c.out = half{make(chan struct{}, 1), raw.Control, raw.Read, socket.SetReadDeadline}
	return errors.Join(socket.SetReadBuffer(socketBuffer), socket.SetWriteBuffer(socketBuffer))
}

func (c *conn) close(reset bool) {
	if c.socket != nil {
		if reset {
			_ = c.socket.SetLinger(0)
		}
		_ = c.socket.Close()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held.Add(-int64(cap(c.piece)))
	c.piece, c.closed = nil, true
}

// keep replaces the piece that is kept.
func (c *conn) keep(piece []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.closed {
		c.held.Add(int64(cap(piece) - cap(c.piece)))
		c.piece = piece
	}
}

func (c *conn) kept() (piece []byte, open bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.piece, !c.closed
}

// take reports whether it got the turn. A free one is taken even if ctx is over.
func (h *half) take(ctx context.Context) bool {
	select {
	case h.turn <- struct{}{}:
		return true
	default:
	}
	select {
	case h.turn <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// try calls step once, and again whenever the socket is ready, until it returns
// true or ctx ends. It fails only if the connection is closed.
func (h *half) try(ctx context.Context, step func(fd uintptr) bool) error {
	var done bool
	if h.once(func(fd uintptr) { done = step(fd) }) != nil {
		return errGone
	} else if done || ctx.Err() != nil {
		return nil
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = h.setDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	err := h.whenReady(step)
	if !stop() {
		<-interrupted
		_ = h.setDeadline(time.Time{})
	}
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		return errGone
	}
	return nil
}

func (c *conn) send(ctx context.Context, req guestproto.SendRequest) (guestproto.SendResult, error) {
	if len(req.Data) == 0 && !req.EOF {
		return guestproto.SendResult{Done: true}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, req.Wait)
	defer cancel()
	if !c.in.take(ctx) {
		return guestproto.SendResult{}, nil
	}
	defer func() { <-c.in.turn }()
	end := req.Offset + int64(len(req.Data))
	switch {
	case req.Offset < 0 || req.Offset > c.sent:
		return guestproto.SendResult{}, guestproto.Errorf(guestproto.CodeInvalid, "the connection has had %d bytes, so it cannot continue at %d", c.sent, req.Offset)
	case c.shut && end > c.sent, req.EOF && end < c.sent:
		return guestproto.SendResult{}, guestproto.Errorf(guestproto.CodeInvalid, "no bytes can follow a connection's eof")
	}
	var failure error
	err := c.in.try(ctx, func(fd uintptr) bool {
		for failure == nil && c.sent < end {
			n, err := unix.SendmsgN(int(fd), req.Data[c.sent-req.Offset:], nil, nil, unix.MSG_NOSIGNAL)
			switch {
			case err == nil:
				c.sent += int64(n)
			case errors.Is(err, syscall.EAGAIN):
				return false
			case !errors.Is(err, syscall.EINTR):
				failure = guestproto.Errorf(guestproto.CodeInterrupted, "the server has closed the connection: %v", err)
			}
		}
		return true
	})
	if err = errors.Join(err, failure); err != nil {
		return guestproto.SendResult{}, err
	}
	if req.EOF && c.sent == end && !c.shut {
		c.shut = true
		_ = c.socket.CloseWrite() // fails only if the server has gone, which a read reports
	}
	return guestproto.SendResult{Taken: int(min(c.sent, end) - req.Offset), Done: c.sent >= end}, nil
}

func (c *conn) receive(ctx context.Context, req guestproto.ReceiveRequest) (guestproto.Received, error) {
	ctx, cancel := context.WithTimeout(ctx, req.Wait)
	defer cancel()
	if !c.out.take(ctx) {
		return guestproto.Received{}, nil
	}
	defer func() { <-c.out.turn }()
	piece, open := c.kept()
	switch end := c.start + int64(len(piece)); {
	case !open:
		return guestproto.Received{}, errGone
	case req.Offset < c.start || req.Offset > end:
		return guestproto.Received{}, guestproto.Errorf(guestproto.CodeInvalid,
			"the connection can be read from an offset between %d and %d, and not from %d", c.start, end, req.Offset)
	case req.Offset < end:
		return guestproto.Received{Data: piece[req.Offset-c.start:], EOF: c.eof}, nil
	}
	c.start, piece = req.Offset, nil
	c.keep(nil)
	err := c.out.try(ctx, func(fd uintptr) bool {
		piece = c.read(int(fd))
		return len(piece) > 0 || c.eof || c.readErr != nil
	})
	if err == nil && len(piece) == 0 {
		err = c.readErr
	}
	return guestproto.Received{Data: piece, EOF: c.eof}, err
}

// read takes and keeps what the socket holds, without waiting. It looks for the
// end behind a piece too, which saves a short reply a round trip.
func (c *conn) read(fd int) (piece []byte) {
	for !c.eof && c.readErr == nil {
		size := 1
		if len(piece) == 0 {
			size, _ = unix.IoctlGetInt(fd, unix.TIOCINQ) // an error shows in the read
			size = min(max(size, 1), largePiece)
			if c.held.Load()+int64(size) > budget {
				size = min(size, smallPiece)
			}
		}
		buf, flags := make([]byte, size), 0
		if len(piece) > 0 {
			flags = unix.MSG_PEEK
		}
		switch n, _, err := unix.Recvfrom(fd, buf, flags); {
		case errors.Is(err, syscall.EINTR):
		case errors.Is(err, syscall.EAGAIN), err == nil && n > 0 && len(piece) > 0:
			return piece
		case err != nil:
			c.readErr = guestproto.Errorf(guestproto.CodeInterrupted, "the server has broken the connection: %v", err)
		case n == 0:
			c.eof = true
		default:
			piece = buf[:n]
			c.keep(piece)
		}
	}
	return piece
}
