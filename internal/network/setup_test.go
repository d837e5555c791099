package network

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/internal/network/networktest"
	"github.com/sandstate/sandstate/schemas"
)

const patience = time.Minute

// guest is a second stack in a guest's place. Outside a namespace that the test
// has made, it dials nothing but its gateway.
type guest struct {
	*Network
	t     *testing.T
	end   context.CancelFunc
	link  *channel.Endpoint
	stack *stack.Stack
	dns   *networktest.Resolver
	// beforeIn, if set, runs before the guest takes each batch.
	beforeIn atomic.Pointer[func()]
}

func policy(t *testing.T, text string) egress.Policy {
	p, err := egress.Parse(schemas.Egress(text))
	require.NoError(t, err)
	return p
}

func newGuest(t *testing.T, allowed string, zone ...string) *guest {
	g := &guest{t: t, link: channel.New(4096, mtu, ""), dns: networktest.NewResolver(t, zone...), stack: stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})}
	t.Cleanup(g.stack.Destroy)
	require.Nil(t, g.stack.CreateNIC(1, g.link))
	address := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: tcpip.AddrFrom4(guestAddress.As4()).WithPrefix()}
	require.Nil(t, g.stack.AddProtocolAddress(1, address, stack.AddressProperties{}))
	g.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: 1}})

	var ctx context.Context
	ctx, g.end = context.WithCancel(t.Context())
	var err error
	g.Network, err = Start(ctx, Config{DNS: []netip.AddrPort{g.dns.Addr}, Own: func() []netip.Addr { return nil }}, g, policy(t, allowed))
	require.NoError(t, err)
	return g
}

func (g *guest) PacketsOut(ctx context.Context) ([][]byte, error) {
	p := g.link.ReadContext(ctx)
	if p == nil {
		return nil, io.EOF
	}
	defer p.DecRef()
	return [][]byte{slices.Concat(p.AsSlices()...)}, nil
}

func (g *guest) PacketsIn(_ context.Context, packets [][]byte) error {
	if before := g.beforeIn.Load(); before != nil {
		(*before)()
	}
	for _, packet := range packets {
		p := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(packet)})
		g.link.InjectInbound(ipv4.ProtocolNumber, p)
		p.DecRef()
	}
	return nil
}

// seen returns a server's address as the guest sees it.
func seen(server netip.AddrPort) tcpip.FullAddress {
	addr := server.Addr()
	if addr == egress.Loopback {
		addr = egress.Gateway
	}
	return tcpip.FullAddress{Addr: tcpip.AddrFrom4(addr.As4()), Port: server.Port()}
}

func (g *guest) try(server netip.AddrPort) (*gonet.TCPConn, error) {
	ctx, cancel := context.WithTimeout(g.t.Context(), patience)
	defer cancel()
	conn, err := gonet.DialContextTCP(ctx, g.stack, seen(server), ipv4.ProtocolNumber)
	if err == nil {
		err = conn.SetDeadline(time.Now().Add(patience))
	}
	return conn, err
}

func (g *guest) dial(server netip.AddrPort) *gonet.TCPConn {
	g.t.Helper()
	conn, err := g.try(server)
	require.NoError(g.t, err)
	return conn
}

func (g *guest) requireRefused(server netip.AddrPort) {
	g.t.Helper()
	_, err := g.try(server)
	require.ErrorContains(g.t, err, "refused")
}

func (g *guest) dialUDP(server netip.AddrPort) *gonet.UDPConn {
	conn, err := gonet.DialUDP(g.stack, nil, new(seen(server)), ipv4.ProtocolNumber)
	require.NoError(g.t, err)
	require.NoError(g.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func (g *guest) askOver(conn net.Conn, name string, kind uint16) *dns.Msg {
	g.t.Helper()
	defer conn.Close()
	reply, _, err := (&dns.Client{Timeout: patience}).ExchangeWithConn(new(dns.Msg).SetQuestion(name+".", kind), &dns.Conn{Conn: conn})
	require.NoError(g.t, err)
	return reply
}

func (g *guest) ask(name string, kind uint16) *dns.Msg {
	g.t.Helper()
	return g.askOver(g.dialUDP(resolver), name, kind)
}

func (g *guest) denied() []schemas.Denial {
	listed, _ := g.Denials.Take()
	return listed
}

// awaitRelease waits until the host holds no TCP connection.
func (g *guest) awaitRelease() {
	g.t.Helper()
	require.Eventually(g.t, func() bool { return len(g.connections) == 0 }, patience, time.Millisecond)
}

func requireEcho(t *testing.T, conn net.Conn, data []byte) {
	t.Helper()
	_, err := conn.Write(data)
	require.NoError(t, err)
	back := make([]byte, len(data))
	_, err = io.ReadFull(conn, back)
	require.NoError(t, err)
	require.Equal(t, data, back)
}

// handOver returns a server that leaves its connections to the test.
func handOver(t *testing.T) (netip.AddrPort, <-chan *net.TCPConn) {
	accepted := make(chan *net.TCPConn, 1)
	return networktest.TCP(t, networktest.Loopback, func(conn *net.TCPConn) {
		_ = conn.SetDeadline(time.Now().Add(patience))
		accepted <- conn
		<-t.Context().Done()
	}), accepted
}
