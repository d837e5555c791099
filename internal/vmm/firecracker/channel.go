package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/sandstate/sandstate/internal/link"
)

// maxPoll bounds the pause between tries of a guest that is still booting.
const maxPoll = 8 * poll

// channel is the one vsock connection to the guest agent. A snapshot resets it
// in the guest without telling this end, so this end is closed first, and the
// next dial waits for the thaw instead of failing and backing off.
type channel struct {
	mu     sync.Mutex
	isOpen bool
	opened chan struct{} // closed while isOpen
	conn   net.Conn
}

func (c *channel) open() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isOpen {
		c.isOpen = true
		close(c.opened)
	}
}

func (c *channel) shut() {
	c.mu.Lock()
	if c.isOpen {
		c.isOpen, c.opened = false, make(chan struct{})
	}
	c.mu.Unlock()
	c.replace(nil)
}

// replace closes the connection before conn. It reports whether the channel is
// open, and gives what to wait on if not.
func (c *channel) replace(conn net.Conn) (isOpen bool, opened <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		_ = c.conn.Close()
	}
	c.conn = conn
	return c.isOpen, c.opened
}

// errNoAnswer means that the guest is not listening yet, or that a snapshot came between.
var errNoAnswer = errors.New("the guest agent does not answer on vsock")

func (m *machine) Dial(ctx context.Context) (net.Conn, error) {
	for pause := poll; ; pause = min(2*pause, maxPoll) {
		_, opened := m.channel.replace(nil)
		select {
		case <-opened:
		case <-m.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if err := m.Err(); err != nil {
			return nil, err
		}
		conn, err := m.connect(ctx)
		if !errors.Is(err, errNoAnswer) {
			return conn, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", err, ctx.Err())
		}
	}
}

func (m *machine) connect(ctx context.Context) (net.Conn, error) {
	conn, err := m.dial(ctx, vsockSocket)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	isOpen, _ := m.channel.replace(conn)
	answered := isOpen && handshake(conn)
	if !stop() || !answered {
		_ = conn.Close()
		return nil, errNoAnswer
	}
	return conn, nil
}

// handshake asks for the agent's port. It reads the answer a byte at a time,
// since what follows is the guest's.
func handshake(conn net.Conn) bool {
	const maxAnswer = 32
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", link.VsockPort); err != nil {
		return false
	}
	answer := make([]byte, maxAnswer)
	for i := range answer {
		if _, err := io.ReadFull(conn, answer[i:i+1]); err != nil {
			return false
		}
		if answer[i] == '\n' {
			return strings.HasPrefix(string(answer), "OK ")
		}
	}
	return false
}
