package guest

import (
	"context"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"

	"github.com/sandstate/sandstate/internal/guest/tunnel"
	"github.com/sandstate/sandstate/internal/guestproto"
)

// networkedSystem is a [System] that can have a network.
type networkedSystem interface {
	// OpenNetwork makes a device that carries all outside traffic, and returns
	// the file of its packets. It is not called again once it has succeeded.
	OpenNetwork(address netip.Prefix, gateway netip.Addr, mtu int) (*os.File, error)
}

// guestNetwork has no tunnel until a host asks for one.
type guestNetwork struct {
	system  System
	opening sync.Mutex
	tunnel  atomic.Pointer[tunnel.Tunnel]
}

var errNoNetwork = guestproto.Errorf(guestproto.CodeIncompatible, "this guest has no network device")

func (a *Agent) network() part {
	n := &guestNetwork{system: a.system}
	return part{close: n.close, methods: map[guestproto.Method]method{
		guestproto.MethodNetwork:    action(n.configure),
		guestproto.MethodPacketsOut: blocking(n.out),
		guestproto.MethodPacketsIn:  action(n.in),
	}}
}

func (n *guestNetwork) configure(req guestproto.Network) error {
	n.opening.Lock()
	defer n.opening.Unlock()
	if t := n.tunnel.Load(); t != nil {
		t.ResetStale()
		return nil
	}
	system, able := n.system.(networkedSystem)
	if !able {
		return errNoNetwork
	}
	address, _ := netip.ParsePrefix(req.Address)
	gateway, _ := netip.ParseAddr(req.Gateway)
	if !address.Addr().Is4() || !address.Contains(gateway) {
		return guestproto.Errorf(guestproto.CodeInvalid, "%.50q with the gateway %.50q is no IPv4 network", req.Address, req.Gateway)
	}
	device, err := system.OpenNetwork(address, gateway, int(req.MTU))
	if err == nil {
		n.tunnel.Store(tunnel.New(device, address.Addr()))
	}
	return err
}

func (n *guestNetwork) out(ctx context.Context, _ guestproto.PacketsRequest) (guestproto.Packets, error) {
	t := n.tunnel.Load()
	if t == nil {
		return guestproto.Packets{}, errNoNetwork
	}
	return t.Out(ctx)
}

func (n *guestNetwork) in(batch guestproto.Packets) error {
	t := n.tunnel.Load()
	if t == nil {
		return errNoNetwork
	}
	t.In(batch)
	return nil
}

func (n *guestNetwork) close() {
	if t := n.tunnel.Load(); t != nil {
		_ = t.Close()
	}
}
