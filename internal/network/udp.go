package network

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

const (
	// maxDatagramFlows is kept by ending the flow that sent longest ago.
	maxDatagramFlows = 256
	datagramIdle     = 2 * time.Minute
	maxDatagram      = 1<<16 - 1 - header.IPv4MinimumSize - header.UDPMinimumSize
	// sendPatience is how long a full socket holds up all the guest's packets.
	sendPatience = 50 * time.Millisecond
)

// datagrams holds the UDP flows, some of which may have ended. Only the
// goroutine that collects the guest's packets uses it.
type datagrams = simplelru.LRU[stack.TransportEndpointID, *flow]

func newDatagrams() *datagrams {
	flows, _ := simplelru.NewLRU(maxDatagramFlows, func(_ stack.TransportEndpointID, f *flow) { f.end() }) // the size is valid
	return flows
}

// serveUDP takes a datagram that the stack has reassembled.
func (n *Network) serveUDP(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
	from, to := endpoints(id)
	payload := packet.Data().AsRange().ToSlice()
	if to == resolver {
		n.answerDatagram(from, payload)
		return true
	}
	f, known := n.datagrams.Get(id)
	if !known || f.ctx.Err() != nil {
		if f = n.openUDP(from, to); f == nil {
			n.refuseUDP(from, to)
			return true
		}
		n.datagrams.Add(id, f)
	}
	now := time.Now()
	_, _ = f.outside.SetReadDeadline(now.Add(datagramIdle)), f.outside.SetWriteDeadline(now.Add(sendPatience))
	if _, err := f.outside.Write(payload); errors.Is(err, syscall.ECONNREFUSED) {
		n.refuseUDP(from, to)
	}
	return true
}

// refuseUDP gives a connected socket in the guest "connection refused".
func (n *Network) refuseUDP(from, to netip.AddrPort) {
	n.wire.refuse(udpPacket(from, to, nil), header.ICMPv4PortUnreachable)
}

func (n *Network) openUDP(from, to netip.AddrPort) *flow {
	n.recall(dialled(to)) // for a later datagram, since this one cannot wait
	f := n.admit("udp", dialled(to))
	if f == nil {
		return nil
	}
	outside, err := f.dial()
	if err != nil {
		f.end()
		return nil
	}
	go func() {
		defer f.end()
		n.returnDatagrams(outside, from, to)
	}()
	return f
}

func (n *Network) returnDatagrams(outside net.Conn, guest, peer netip.AddrPort) {
	for buf := make([]byte, maxDatagram); ; {
		size, err := outside.Read(buf)
		if err != nil {
			if errors.Is(err, syscall.ECONNREFUSED) {
				n.refuseUDP(guest, peer)
			}
			return
		}
		n.wire.send(udpPacket(peer, guest, buf[:size]))
		_ = outside.SetReadDeadline(time.Now().Add(datagramIdle))
	}
}
