package network

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/internal/network/networktest"
	"github.com/sandstate/sandstate/schemas"
)

func (g *guest) flowCount() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.flows)
}

func TestDatagramsOfAnySizeGoAndReturn(t *testing.T) {
	g := newGuest(t, "127.0.0.1")
	conn := g.dialUDP(networktest.UDPEcho(t, networktest.Loopback))
	for _, size := range []int{1, 1500, mtu, maxDatagram} {
		requireEcho(t, conn, noise(size))
	}
	require.Zero(t, g.LastOpen())
}

func TestANewPolicyEndsADatagramFlow(t *testing.T) {
	g, echo := newGuest(t, "127.0.0.1"), networktest.UDPEcho(t, networktest.Loopback)
	conn := g.dialUDP(echo)
	requireEcho(t, conn, []byte("before"))
	g.Enforce(policy(t, "none"))
	require.Eventually(t, func() bool {
		_, err := conn.Write([]byte("after"))
		return err != nil && strings.Contains(err.Error(), "refused")
	}, patience, time.Millisecond)
	require.Equal(t, []schemas.Denial{{Protocol: "udp", Address: "127.0.0.1", Port: int(echo.Port())}}, g.denied())
	require.Eventually(t, func() bool { return g.flowCount() == 0 }, patience, time.Millisecond)
}

func TestDatagramFlowsAreBounded(t *testing.T) {
	g, echo := newGuest(t, "127.0.0.1"), networktest.UDPEcho(t, networktest.Loopback)
	first := g.dialUDP(echo)
	requireEcho(t, first, []byte("first"))
	for range 2 * maxDatagramFlows {
		requireEcho(t, g.dialUDP(echo), []byte("next"))
	}
	require.Eventually(t, func() bool { return g.flowCount() == maxDatagramFlows }, patience, time.Millisecond)
	requireEcho(t, first, []byte("an evicted flow begins again"))
}

func TestWhatWaitsForAFrozenGuestIsBounded(t *testing.T) {
	w := newWire()
	for range 2 * maxQueued / mtu {
		w.send(make([]byte, mtu))
	}
	held := 0
	for batch := w.batch(); len(batch) > 0; batch = w.batch() {
		held += len(batch)
	}
	require.Equal(t, maxQueued/(mtu+packetCost), held)
	require.Zero(t, w.queued)
}

// The policy is none, so no socket is opened whatever a damaged packet names.
func TestDamagedPacketsDoNoHarm(t *testing.T) {
	g, from := newGuest(t, "none"), netip.AddrPortFrom(guestAddress, 9)
	question, err := new(dns.Msg).SetQuestion("a.test.", dns.TypeA).Pack()
	require.NoError(t, err)
	syn := make(header.TCP, header.TCPMinimumSize)
	syn.Encode(&header.TCPFields{SrcPort: 9, DstPort: 9, DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
	for _, whole := range [][]byte{
		udpPacket(from, resolver, question),
		ipPacket(guestAddress, egress.Gateway, header.TCPProtocolNumber, syn),
		ipPacket(guestAddress, egress.Gateway, header.ICMPv4ProtocolNumber, []byte{byte(header.ICMPv4Echo), 7: 0}),
	} {
		for at := range whole {
			g.inject(whole[:at])
			for _, value := range []byte{0, 1, 0x20, 0x4f, 0xff} {
				packet := slices.Clone(whole)
				packet[at] = value
				g.inject(packet)
			}
		}
	}
	require.Len(t, g.askOver(g.dial(resolver), egress.HostName, dns.TypeA).Answer, 1, "it still serves")
	require.Zero(t, g.flowCount())
	require.Empty(t, g.dns.Asked())
}

// inject sends bytes as a packet from the guest.
func (g *guest) inject(packet []byte) {
	var list stack.PacketBufferList
	list.PushBack(stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(packet)}))
	defer list.DecRef()
	n, err := g.link.WritePackets(list)
	require.Nil(g.t, err)
	require.Equal(g.t, 1, n)
}
