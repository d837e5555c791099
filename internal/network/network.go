// Package network is the host's end of a guest's network. It ends the guest's
// TCP and UDP in this process, answers its DNS, and opens ordinary sockets to
// what its egress policy allows. So it needs no privileges and no firewall.
//
// The guest is hostile: all that it can make the host hold or do is bounded.
package network

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/internal/guestproto"
)

// mtu is large because an emulated guest pays by the packet. One still fits
// four pages of the guest's kernel.
const mtu = 16000

// guestAddress is the same on every host, and in saved guests, so it is permanent.
var guestAddress = egress.Gateway.Next()

// Device is what a guest must be told before [Start].
func Device() guestproto.Network {
	return guestproto.Network{Address: netip.PrefixFrom(guestAddress, 30).String(), Gateway: egress.Gateway.String(), MTU: mtu}
}

// Config is the same for all the guests of a host.
type Config struct {
	// DNS lists the resolvers to ask, in order. If empty they are the machine's.
	DNS []netip.AddrPort
	// Deny is what no policy opens.
	Deny []netip.Prefix
	// Own returns the addresses of this machine and of the NATS servers. It is
	// called for every decision.
	Own func() []netip.Addr
}

// Guest carries packets to and from a guest. Each method is called by one
// goroutine, and waits for as long as the guest is frozen.
type Guest interface {
	PacketsOut(context.Context) ([][]byte, error)
	PacketsIn(context.Context, [][]byte) error
}

// Network serves one guest. It is safe for concurrent use.
type Network struct {
	// Denials collects what the policy has refused.
	Denials *Denials

	ctx       context.Context
	cfg       Config
	wire      *wire
	names     *names
	datagrams *datagrams
	// probeAfter is how long a guest that has finished sending may be silent.
	probeAfter time.Duration
	// connections and questions each hold a token for every one under way.
	connections, questions chan struct{}

	mu      sync.Mutex
	policy  egress.Policy
	flows   map[*flow]struct{}
	relearn *relearning
	open    int
	lastUse time.Time
}

// Start serves a guest until ctx ends, and then resets its outside connections.
func Start(ctx context.Context, cfg Config, guest Guest, policy egress.Policy) (*Network, error) {
	n := &Network{
		Denials: newDenials(), ctx: ctx, cfg: cfg, wire: newWire(), names: newNames(), datagrams: newDatagrams(),
		policy: policy, flows: map[*flow]struct{}{}, probeAfter: keepAlive.Idle,
		connections: make(chan struct{}, maxConnections), questions: make(chan struct{}, maxQuestions),
	}
	s, err := newStack(n.wire)
	if err != nil {
		return nil, err
	}
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(s, tcpBuffer, 2*maxConnections, n.serveTCP).HandlePacket)
	s.SetTransportProtocolHandler(udp.ProtocolNumber, n.serveUDP)
	go n.wire.deliver(ctx, guest)
	go func() {
		n.wire.collect(ctx, guest)
		s.Destroy()
	}()
	return n, nil
}

// newStack returns a stack that answers for every address.
func newStack(link stack.LinkEndpoint) (*stack.Stack, error) {
	const nic = 1
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	set := func(option tcpip.SettableTransportProtocolOption) tcpip.Error {
		return s.SetTransportProtocolOption(tcp.ProtocolNumber, option)
	}
	for _, err := range []tcpip.Error{
		set(&tcpip.TCPSendBufferSizeRangeOption{Min: tcpBuffer, Default: tcpBuffer, Max: tcpBuffer}),
		set(&tcpip.TCPReceiveBufferSizeRangeOption{Min: tcpBuffer, Default: tcpBuffer, Max: tcpBuffer}),
		set(new(tcpip.TCPSACKEnabled(true))),
		// The link neither reorders nor repeats, and its silences are checkpoints,
		// not losses. So timers are slow to send again, and nothing lingers.
		set(new(tcpip.TCPRecovery(0))),
		set(new(tcpip.TCPMinRTOOption(time.Second))),
		set(new(tcpip.TCPTimeWaitTimeoutOption(0))),
		s.CreateNIC(nic, link), s.SetPromiscuousMode(nic, true), s.SetSpoofing(nic, true),
	} {
		if err != nil {
			s.Destroy()
			return nil, fmt.Errorf("make a network stack: %s", err)
		}
	}
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}})
	return s, nil
}

// LastOpen returns now while a TCP connection to the outside is open, or else
// when the last one was. It is zero if there has been none. One whose peer has
// finished sending counts only when the guest sends on it, since programs leave
// such connections in their pools for ever.
func (n *Network) LastOpen() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open > 0 {
		return time.Now()
	}
	return n.lastUse
}

// use notes traffic, and a change in the number of open connections.
func (n *Network) use(opened int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.open, n.lastUse = n.open+opened, time.Now()
}

// endpoints returns where a guest's packet is from, and where it is going.
func endpoints(id stack.TransportEndpointID) (from, to netip.AddrPort) {
	return netip.AddrPortFrom(netip.AddrFrom4(id.RemoteAddress.As4()), id.RemotePort),
		netip.AddrPortFrom(netip.AddrFrom4(id.LocalAddress.As4()), id.LocalPort)
}

// take takes a token if there is one.
func take(tokens chan<- struct{}) bool {
	select {
	case tokens <- struct{}{}:
		return true
	default:
		return false
	}
}
