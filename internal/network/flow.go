package network

import (
	"context"
	"net"
	"net/netip"
	"sync"

	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/schemas"
)

// flow is a TCP connection or a run of datagrams that the policy has allowed.
type flow struct {
	protocol string
	// to is the address that is dialled, and names what had resolved to it by then.
	to    netip.AddrPort
	names []string
	// ctx ends with the flow.
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	outside net.Conn
}

// dialled returns the address that a guest's destination stands for.
func dialled(to netip.AddrPort) netip.AddrPort {
	if to.Addr() == egress.Gateway {
		return netip.AddrPortFrom(egress.Loopback, to.Port())
	}
	return to
}

func (n *Network) host() egress.Host { return egress.Host{Own: n.cfg.Own(), Deny: n.cfg.Deny} }

// admit returns a flow, which the caller must end, or else notes a denial and
// returns nil. It is the only way to an outside socket.
func (n *Network) admit(protocol string, to netip.AddrPort) *flow {
	f := &flow{protocol: protocol, to: to, names: n.names.of(to.Addr())}
	host := n.host()
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.policy.Allows(host, f.to, f.names) {
		n.Denials.add(f.denial())
		return nil
	}
	f.ctx, f.cancel = context.WithCancel(n.ctx)
	n.flows[f] = struct{}{}
	context.AfterFunc(f.ctx, func() {
		f.end()
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.flows, f)
	})
	return f
}

// Enforce replaces the policy. When it returns, the sockets of the flows that
// the new one does not allow are closed.
func (n *Network) Enforce(policy egress.Policy) {
	host := n.host()
	n.mu.Lock()
	defer n.mu.Unlock()
	if policy.Canonical() == n.policy.Canonical() {
		return
	}
	n.policy, n.relearn = policy, nil
	n.Denials.forget()
	for f := range n.flows {
		if f.ctx.Err() == nil && !policy.Allows(host, f.to, append(n.names.of(f.to.Addr()), f.names...)) {
			f.end()
			n.Denials.add(f.denial())
		}
	}
}

func (f *flow) denial() schemas.Denial {
	d := schemas.Denial{Protocol: f.protocol, Address: f.to.Addr().String(), Port: int(f.to.Port())}
	if len(f.names) > 0 {
		d.Name = f.names[0]
	}
	return d
}

// dial opens the flow's socket, which end closes.
func (f *flow) dial() (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialPatience, KeepAliveConfig: keepAlive}
	conn, err := dialer.DialContext(f.ctx, f.protocol+"4", f.to.String())
	if err != nil {
		return nil, err
	}
	if c, ok := conn.(*net.TCPConn); ok {
		// Closing resets it, even if this process dies, so that no peer takes a
		// part of a stream for the whole. A clean finish undoes this.
		_ = c.SetLinger(0)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.ctx.Err(); err != nil {
		_ = conn.Close()
		return nil, err
	}
	f.outside = conn
	return conn, nil
}

func (f *flow) end() {
	f.cancel()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.outside != nil {
		_ = f.outside.Close()
	}
}
