package network

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

const (
	// maxConnections counts one from its SYN until the stack holds nothing of it.
	maxConnections = 512
	// tcpBuffer is the most that the stack holds of each direction.
	tcpBuffer    = 128 << 10
	dialPatience = 30 * time.Second
)

// keepAlive finds a dead peer within three minutes.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: 15 * time.Second, Count: 8}

// serveTCP answers a SYN only once the outside has, so that a refusal there is
// a refusal in the guest.
func (n *Network) serveTCP(req *tcp.ForwarderRequest) {
	if !take(n.connections) {
		req.Complete(true)
		return
	}
	defer func() { <-n.connections }()
	_, to := endpoints(req.ID())
	if to == resolver {
		if inside := accept(req); inside != nil {
			defer inside.close()
			n.answerStream(inside)
		}
		return
	}
	to = dialled(to)
	select {
	case <-n.recall(to):
	case <-n.ctx.Done():
	}
	f := n.admit("tcp", to)
	if f == nil {
		req.Complete(true)
		return
	}
	defer f.end()
	outside, err := f.dial()
	if err != nil {
		req.Complete(true)
		return
	}
	if inside := accept(req); inside != nil {
		defer inside.close()
		n.relay(f.ctx, inside, outside.(*net.TCPConn))
	}
}

// guestConn is the guest's side of a connection.
type guestConn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
	// hungUp is closed once it was reset, or both ends have finished and the
	// guest has acknowledged all. What the guest sent may still be unread.
	hungUp chan struct{}
}

// accept returns nil if the handshake fails.
func accept(req *tcp.ForwarderRequest) *guestConn {
	var events waiter.Queue
	hungUp := make(chan struct{})
	hangUp := sync.OnceFunc(func() { close(hungUp) })
	events.EventRegister(new(waiter.NewFunctionEntry(waiter.EventHUp, func(waiter.EventMask) { hangUp() })))
	endpoint, err := req.CreateEndpoint(&events)
	if req.Complete(err != nil); err != nil {
		return nil
	}
	return &guestConn{gonet.NewTCPConn(&events, endpoint), endpoint, hungUp}
}

func (c *guestConn) wasReset() bool { return tcp.EndpointState(c.endpoint.State()) == tcp.StateError }

// close resets the connection unless it has finished.
func (c *guestConn) close() {
	c.endpoint.Abort()
	c.endpoint.Close()
}

// probe finds out when a guest that has finished sending drops its socket,
// which it does in silence.
func (c *guestConn) probe(after time.Duration) {
	_ = c.endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(after)))
	c.endpoint.SocketOptions().SetKeepAlive(true)
}

// relay copies both ways, each to its own end. Unless both end cleanly, closing
// the two sides afterwards resets them.
func (n *Network) relay(ctx context.Context, inside *guestConn, outside *net.TCPConn) {
	n.use(1)
	peerDone := sync.OnceFunc(func() { n.use(-1) })
	defer peerDone()
	up, down := pour(outside, inside, func() { n.use(0) }), pour(inside, outside, func() { n.wire.awaitRoom(ctx) })
	for hungUp, clean := inside.hungUp, true; ; {
		select {
		case err := <-up:
			// If the peer has stopped reading, its last words may still be due.
			if up, clean = nil, err == nil && !inside.wasReset(); clean {
				_ = outside.CloseWrite()
				inside.probe(n.probeAfter)
			}
		case err := <-down:
			if down = nil; err != nil {
				return
			}
			peerDone()
			_ = inside.CloseWrite()
		case <-hungUp:
			if hungUp = nil; down != nil || inside.wasReset() {
				return
			}
		case <-ctx.Done():
			return
		}
		if up == nil && down == nil {
			if !clean {
				return
			}
			_ = outside.SetLinger(-1)
			inside.awaitLastAck(ctx)
			return
		}
	}
}

// awaitLastAck waits, once both ends have finished, until the guest has acknowledged all.
// If the stack has had to send its FIN again, it forgets that the guest's has come. It
// then stays in FIN-WAIT-2, and no event says so.
func (c *guestConn) awaitLastAck(ctx context.Context) {
	for tcp.EndpointState(c.endpoint.State()) != tcp.StateFinWait2 {
		select {
		case <-c.hungUp:
			return
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
	}
}

// pour copies in the background, and reports nil at the end of the stream.
func pour(to io.Writer, from io.Reader, beforeWrite func()) <-chan error {
	done := make(chan error, 1)
	go func() {
		buf := make([]byte, 2*mtu)
		for {
			n, err := from.Read(buf)
			if n > 0 {
				beforeWrite()
				_, err = to.Write(buf[:n])
			}
			if errors.Is(err, io.EOF) && n == 0 {
				done <- nil
				return
			} else if err != nil {
				done <- err
				return
			}
		}
	}()
	return done
}
