package network

import (
	"net/netip"
	"strings"
	"unicode"

	"github.com/sandstate/sandstate/schemas"
)

func words(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// ParseResolvers reads a list of addresses, each with an optional port.
func ParseResolvers(list string) (servers []netip.AddrPort, _ error) {
	for _, word := range words(list) {
		server, err := netip.ParseAddrPort(word)
		if addr, bare := netip.ParseAddr(word); bare == nil {
			server, err = netip.AddrPortFrom(addr, 53), nil
		}
		if err != nil || server.Port() == 0 {
			return nil, schemas.Errorf(schemas.CodeInvalid, "%.80q is not a resolver: give an IP address, and optionally :port", word)
		}
		servers = append(servers, server)
	}
	return servers, nil
}

// ParseBlocks reads a list of CIDRs and addresses.
func ParseBlocks(list string) (blocks []netip.Prefix, _ error) {
	for _, word := range words(list) {
		block, err := netip.ParsePrefix(word)
		if addr, bare := netip.ParseAddr(word); bare == nil {
			block, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil || block.Addr().Is4In6() {
			return nil, schemas.Errorf(schemas.CodeInvalid, "%.80q is neither an IP address nor a CIDR, such as 10.0.0.0/8", word)
		}
		blocks = append(blocks, block.Masked())
	}
	return blocks, nil
}
