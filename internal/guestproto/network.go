package guestproto

import "fmt"

// The bounds on a batch of packets.
const (
	MaxPacket  = 1<<16 - 1
	MaxPackets = 256
	// FullBatch is the size at which a batch takes no further packet.
	FullBatch = 128 << 10
)

// Network gives a guest its network device, unless it has it already. It also
// says that the connections made through any earlier host are gone.
type Network struct {
	// Address is the guest's, with the length of its prefix.
	Address string `msgpack:"address"`
	// Gateway is the router and the resolver.
	Gateway string `msgpack:"gateway"`
	MTU     int64  `msgpack:"mtu"`
}

// PacketsRequest waits until the guest has sent at least one packet.
type PacketsRequest struct{}

// Packets is a batch of IP packets, in order.
type Packets struct {
	Packets [][]byte `msgpack:"packets"`
}

// Validate checks the bounds of a batch. It does not look into the packets.
func (p Packets) Validate() error {
	size := 0
	for _, packet := range p.Packets {
		size += len(packet)
	}
	if n := len(p.Packets); n == 0 || n > MaxPackets || size > FullBatch+MaxPacket {
		return fmt.Errorf("a batch of %d packets and %d bytes", n, size)
	}
	return nil
}
