package egress

import (
	"net/netip"
	"slices"
	"strings"
)

var (
	// unreachable is what no entry opens. Dialling 0.0.0.0 would reach loopback.
	unreachable = prefixes("0.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32")
	// reserved is the rest of what is not public, with each block before any that holds it.
	reserved = prefixes(
		// The clouds' metadata and credential services.
		"169.254.169.254/32", "169.254.170.2/32", "169.254.170.23/32", "168.63.129.16/32", "100.100.100.200/32", "192.0.0.192/32",
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16",
		"192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "240.0.0.0/4",
	)
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func within(inner, outer netip.Prefix) bool {
	return inner.Bits() >= outer.Bits() && outer.Contains(inner.Addr())
}

// Host is what a host adds to every policy.
type Host struct {
	// Own are its addresses and those of the NATS servers.
	Own []netip.Addr
	// Deny is what its operator forbids, whatever a policy says.
	Deny []netip.Prefix
}

// Allows decides whether a host may dial an address for a guest. names are
// those that the host itself has resolved to that address.
//
// `open` and names reach only public addresses. Any other lies in a block, and
// only an address or CIDR inside that block opens it, so that none is opened by
// accident. Each metadata service and each of the host's own addresses, but for
// loopback, is a block by itself.
func (p Policy) Allows(host Host, to netip.AddrPort, names []string) bool {
	addr := to.Addr().Unmap()
	holds := func(block netip.Prefix) bool { return block.Contains(addr) }
	if !addr.Is4() || to.Port() == 0 || slices.ContainsFunc(unreachable, holds) || slices.ContainsFunc(host.Deny, holds) {
		return false
	}
	var block netip.Prefix
	if slices.Contains(host.Own, addr) && !addr.IsLoopback() {
		block = netip.PrefixFrom(addr, 32)
	} else if i := slices.IndexFunc(reserved, holds); i >= 0 {
		block = reserved[i]
	}
	public := !block.IsValid()
	return slices.ContainsFunc(p.entries, func(e entry) bool {
		switch {
		case e.port != 0 && e.port != to.Port():
			return false
		case e.prefix.IsValid():
			return holds(e.prefix) && (public || within(e.prefix, block))
		default:
			return public && (e.open() || slices.ContainsFunc(names, e.matches))
		}
	})
}

// Resolves decides whether a guest's question about a name may leave the host.
// A CIDR lets none out, since a question can carry data to anyone's server.
func (p Policy) Resolves(name string) bool {
	return ValidName(name) && slices.ContainsFunc(p.entries, func(e entry) bool { return e.open() || e.matches(name) })
}

// Names returns the names that the policy spells out in full.
func (p Policy) Names() (names []string) {
	for _, e := range p.entries {
		if e.name != "" && e.name[0] != '*' {
			names = append(names, e.name)
		}
	}
	return slices.Compact(names)
}

func (e entry) matches(name string) bool {
	if suffix, wild := strings.CutPrefix(e.name, "*"); wild {
		return strings.HasSuffix(name, suffix) && ValidName(name)
	}
	return e.name != "" && name == e.name
}
