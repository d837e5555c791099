package network

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/stack"

	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/wait"
)

const (
	// maxQueued bounds what waits for the guest. More is dropped.
	maxQueued = 8 << 20
	// crowded is where TCP streams wait instead. A stream that loses packets backs
	// off for ever longer, and a long queue makes the guest's lookups time out.
	crowded = 1 << 20
	// packetCost is what a packet counts for on top of its bytes.
	packetCost = 128
	// afterFailure is the pause after a call that the guest has failed.
	afterFailure = time.Second
)

// wire is the stack's link to the guest.
type wire struct {
	*channel.Endpoint // whose own queue, being counted in packets, is not used
	// ready and drained each have a token once the queue has grown, or shrunk.
	ready, drained chan struct{}
	// turn has a token while a stream waits for room. The rest line up behind it.
	turn chan struct{}

	mu     sync.Mutex
	queue  [][]byte
	queued int
}

func newWire() *wire {
	w := &wire{Endpoint: channel.New(0, mtu, ""), ready: make(chan struct{}, 1), drained: make(chan struct{}, 1), turn: make(chan struct{}, 1)}
	w.LinkEPCapabilities = stack.CapabilityRXChecksumOffload // the link has its own
	return w
}

// WritePackets implements [stack.LinkEndpoint].
func (w *wire) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for _, p := range packets.AsSlice() {
		w.send(slices.Concat(p.AsSlices()...))
	}
	return packets.Len(), nil
}

func (w *wire) send(packet []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if cost := len(packet) + packetCost; w.queued+cost <= maxQueued {
		w.queue, w.queued = append(w.queue, packet), w.queued+cost
		take(w.ready)
	}
}

// batch takes the oldest packets off the queue.
func (w *wire) batch() [][]byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, size := 0, 0
	for ; n < min(len(w.queue), guestproto.MaxPackets) && size < guestproto.FullBatch; n++ {
		size += len(w.queue[n])
	}
	batch := slices.Clone(w.queue[:n])
	clear(w.queue[:n])
	w.queue, w.queued = w.queue[n:], w.queued-size-n*packetCost
	take(w.drained)
	return batch
}

// awaitRoom returns once the queue is not crowded, or ctx has ended.
func (w *wire) awaitRoom(ctx context.Context) {
	select {
	case w.turn <- struct{}{}:
		defer func() { <-w.turn }()
	case <-ctx.Done():
	}
	for ctx.Err() == nil && w.isCrowded() {
		select {
		case <-w.drained:
		case <-ctx.Done():
		}
	}
}

func (w *wire) isCrowded() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.queued >= crowded
}

// deliver passes packets to the guest until ctx ends.
func (w *wire) deliver(ctx context.Context, guest Guest) {
	for ctx.Err() == nil {
		if batch := w.batch(); len(batch) == 0 {
			select {
			case <-w.ready:
			case <-ctx.Done():
			}
		} else if guest.PacketsIn(ctx, batch) != nil {
			wait.For(ctx, afterFailure)
		}
	}
}

// collect passes the guest's packets to the stack until ctx ends.
func (w *wire) collect(ctx context.Context, guest Guest) {
	for ctx.Err() == nil {
		batch, err := guest.PacketsOut(ctx)
		if err != nil {
			wait.For(ctx, afterFailure)
		}
		for _, packet := range batch {
			w.receive(packet)
		}
	}
}

// receive shows the stack only unicast TCP and UDP from the guest's address, and
// pings of the gateway. It would answer a ping of any address itself.
func (w *wire) receive(packet header.IPv4) {
	if !packet.IsValid(len(packet)) || netip.AddrFrom4(packet.SourceAddress().As4()) != guestAddress {
		return
	}
	to := netip.AddrFrom4(packet.DestinationAddress().As4())
	if to == guestAddress || !to.IsGlobalUnicast() && !to.IsLinkLocalUnicast() {
		return
	}
	switch packet.TransportProtocol() {
	case header.TCPProtocolNumber, header.UDPProtocolNumber:
	case header.ICMPv4ProtocolNumber:
		if icmp := header.ICMPv4(packet.Payload()); len(icmp) < header.ICMPv4MinimumSize || icmp.Type() != header.ICMPv4Echo {
			return
		} else if to != egress.Gateway {
			w.refuse(packet, header.ICMPv4AdminProhibited)
			return
		}
	default:
		return
	}
	p := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(packet)})
	defer p.DecRef()
	w.InjectInbound(header.IPv4ProtocolNumber, p)
}

// refuse tells the guest that a packet of its own cannot be delivered.
func (w *wire) refuse(packet header.IPv4, code header.ICMPv4Code) {
	const quoted = 8
	icmp := append(make(header.ICMPv4, header.ICMPv4MinimumSize), packet[:int(packet.HeaderLength())+quoted]...)
	icmp.SetType(header.ICMPv4DstUnreachable)
	icmp.SetCode(code)
	icmp.SetChecksum(^checksum.Checksum(icmp, 0))
	w.send(ipPacket(egress.Gateway, guestAddress, header.ICMPv4ProtocolNumber, icmp))
}

func ipPacket(from, to netip.Addr, protocol tcpip.TransportProtocolNumber, parts ...[]byte) header.IPv4 {
	packet := header.IPv4(slices.Concat(append([][]byte{make([]byte, header.IPv4MinimumSize)}, parts...)...))
	packet.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(packet)), TTL: 64, Protocol: uint8(protocol),
		SrcAddr: tcpip.AddrFrom4(from.As4()), DstAddr: tcpip.AddrFrom4(to.As4()),
	})
	packet.SetChecksum(^packet.CalculateChecksum())
	return packet
}

// udpPacket has no checksum, which IPv4 allows, and is whole even above the
// MTU, which a tun device allows.
func udpPacket(from, to netip.AddrPort, payload []byte) header.IPv4 {
	udp := make(header.UDP, header.UDPMinimumSize)
	udp.Encode(&header.UDPFields{SrcPort: from.Port(), DstPort: to.Port(), Length: uint16(len(udp) + len(payload))})
	return ipPacket(from.Addr(), to.Addr(), header.UDPProtocolNumber, udp, payload)
}
