package tunnel

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
)

// ResetStale ends the TCP connections that an earlier host carried, even those
// that would never send again.
//
// Only a segment with the exact sequence number resets a connection, and the
// kernel tells that to no one but the peer. So each gets a SYN in its peer's
// name. The kernel answers with an ACK (RFC 5961), and the new host, which does
// not know the connection, answers that with a reset.
func (t *Tunnel) ResetStale() {
	// Listing sockets reads a large table, which a restored guest has to fetch.
	if !t.used.Swap(false) {
		return
	}
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(path) // a kernel may have no IPv6
		for line := range strings.Lines(string(table)) {
			if local, peer, ok := awaitsPeer(line); ok && local.Addr() == t.local && peer.Addr() != t.local {
				t.used.Store(true)
				_, _ = t.device.Write(syn(peer, local))
			}
		}
	}
}

// awaitsPeer reads a line of /proc/net/tcp, and reports whether it is a
// connection over IPv4 whose peer has more to send.
func awaitsPeer(line string) (local, peer netip.AddrPort, ok bool) {
	const established, finWait1, finWait2 = "01", "04", "05"
	fields := strings.Fields(line)
	if len(fields) < 4 || !slices.Contains([]string{established, finWait1, finWait2}, fields[3]) {
		return local, peer, false
	}
	local, peer = readEndpoint(fields[1]), readEndpoint(fields[2])
	return local, peer, local.Addr().Is4() && peer.Addr().Is4()
}

// readEndpoint reads an address, printed as words in the machine's byte order, and a port.
func readEndpoint(text string) netip.AddrPort {
	words, digits, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(words)
	for word := raw; len(word) >= 4; word = word[4:] {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	addr, _ := netip.AddrFromSlice(raw)
	port, _ := strconv.ParseUint(digits, 16, 16)
	return netip.AddrPortFrom(addr.Unmap(), uint16(port))
}

func syn(from, to netip.AddrPort) []byte {
	const tcp, headerSize = 6, 20
	addresses := slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice())
	ip := append([]byte{0: 0x45, 3: 2 * headerSize, 8: 64, 9: tcp, 11: 0}, addresses...)
	binary.BigEndian.PutUint16(ip[10:], checksum(ip))
	segment := []byte{12: headerSize / 4 << 4, 13: 0x02, 19: 0}
	binary.BigEndian.PutUint16(segment, from.Port())
	binary.BigEndian.PutUint16(segment[2:], to.Port())
	binary.BigEndian.PutUint16(segment[16:], checksum(slices.Concat(addresses, []byte{0, tcp, 0, headerSize}, segment)))
	return append(ip, segment...)
}

// checksum is that of RFC 1071, for a few bytes of even length.
func checksum(data []byte) uint16 {
	var sum uint32
	for word := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum>>16 + sum&0xffff
	return ^uint16(sum + sum>>16)
}
