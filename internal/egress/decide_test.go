package egress_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/egress"
)

// These tests ask the decision function, and send nothing.

var host = egress.Host{
	Own:  []netip.Addr{egress.Loopback, netip.MustParseAddr("10.0.0.7"), netip.MustParseAddr("51.0.0.7")},
	Deny: []netip.Prefix{netip.MustParsePrefix("52.0.0.0/8"), netip.MustParsePrefix("10.9.0.0/16")},
}

func at(addr string) netip.AddrPort { return netip.AddrPortFrom(netip.MustParseAddr(addr), 443) }

func TestOpenAndNamesReachOnlyPublicAddresses(t *testing.T) {
	closed := `0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.100.100.200 100.127.255.255 127.0.0.1 127.255.255.255
		168.63.129.16 169.254.0.0 169.254.169.254 169.254.255.255 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1
		192.168.0.0 192.168.255.255 198.18.0.0 198.19.254.2 198.51.100.1 203.0.113.1 224.0.0.1 239.255.255.255 240.0.0.1
		255.255.255.255 51.0.0.7 52.1.2.3 ::1 ::ffff:10.0.0.1 fe80::1 2606:4700::1`
	public := `1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 169.255.0.0
		172.15.255.255 172.32.0.0 192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255 51.0.0.8`
	for _, text := range []string{"open", "a.example.com", "*.example.com", "0.0.0.0/0", "0.0.0.0/1,128.0.0.0/1"} {
		for want, addresses := range map[bool]string{false: closed, true: public} {
			for addr := range strings.FieldsSeq(addresses) {
				require.Equal(t, want, parse(t, text).Allows(host, at(addr), []string{"a.example.com"}), "%s under %s", addr, text)
			}
		}
	}
}

func TestDecisions(t *testing.T) {
	for _, c := range []struct {
		policy, addr, names string
		want                bool
	}{
		{"none", "1.2.3.4", "a.org", false},
		{"a.org", "1.2.3.4", "", false},
		{"a.org", "1.2.3.4", "b.org a.org", true},
		{"a.org", "1.2.3.4", "www.a.org aa.org a.org.b.org", false},
		{"*.a.org", "1.2.3.4", "x.y.a.org", true},
		{"*.a.org", "1.2.3.4", `a.org xa.org .a.org x\.a.org`, false},
		{"a.org:443", "1.2.3.4", "a.org", true},
		{"a.org:80,b.org:443,open:22", "1.2.3.4", "a.org", false},
		{"a.org,10.1.0.0/16", "10.1.2.3", "a.org", true},
		{"a.org,10.1.0.0/16", "10.2.2.3", "a.org", false},
		{"10.0.0.0/8", "10.1.2.3", "", true},
		{"10.0.0.0/8:80", "10.1.2.3", "", false},
		{"10.0.0.0/8", "1.2.3.4", "", false},
		{"172.0.0.0/8", "172.16.0.1", "", false},
		{"127.0.0.0/8", "127.0.0.1", "", true},
		{egress.HostName, "127.0.0.1", "", true},
		// The host, NATS and metadata services must be named one by one.
		{"10.0.0.0/24", "10.0.0.7", "", false},
		{"10.0.0.7", "10.0.0.7", "", true},
		{"51.0.0.0/24", "51.0.0.7", "", false},
		{"169.254.0.0/16", "169.254.169.254", "", false},
		{"100.64.0.0/10", "100.100.100.200", "", false},
		{"169.254.169.254", "169.254.169.254", "", true},
		{"240.0.0.0/4", "255.255.255.255", "", false},
		// The operator has the last word.
		{"10.9.0.1", "10.9.0.1", "", false},
		{"52.0.0.1,open", "52.0.0.1", "", false},
	} {
		require.Equal(t, c.want, parse(t, c.policy).Allows(host, at(c.addr), strings.Fields(c.names)), "%+v", c)
	}
}

func TestOnlyOpenAndNamesLetQuestionsOut(t *testing.T) {
	list := parse(t, "a.org:443,*.b.org,10.0.0.0/8,1.0.0.0/8")
	for name, want := range map[string]bool{"a.org": true, "x.b.org": true, "x.a.org": false, "b.org": false, `x\.b.org`: false, "": false} {
		require.Equal(t, want, list.Resolves(name), name)
		require.False(t, egress.Policy{}.Resolves(name))
	}
	require.True(t, parse(t, "open:443").Resolves("x.a.org"))
}

// nearby draws addresses that often share a prefix with each other and with reserved blocks.
var nearby = rapid.Custom(func(t *rapid.T) netip.Addr {
	octet := rapid.SampledFrom([]byte{0, 1, 7, 9, 10, 16, 51, 52, 64, 100, 127, 168, 169, 172, 192, 224, 254})
	return netip.AddrFrom4([4]byte(rapid.SliceOfN(octet, 4, 4).Draw(t, "octets")))
})

func TestNoPolicyOpensMoreThanItsEntriesDo(t *testing.T) {
	names := []string{"a.example.com"}
	rapid.Check(t, func(t *rapid.T) {
		addr := nearby.Draw(t, "addr")
		to := netip.AddrPortFrom(addr, 443)
		entries := rapid.SliceOfN(rapid.SampledFrom([]string{"open", "open:80", "a.example.com", "*.example.com:443", "b.org"}), 0, 2).Draw(t, "names")
		narrow := false
		for _, base := range rapid.SliceOfN(rapid.OneOf(rapid.Just(addr), nearby), 0, 3).Draw(t, "bases") {
			prefix := netip.PrefixFrom(base, rapid.IntRange(0, 32).Draw(t, "bits")).Masked()
			if !base.IsMulticast() && base.As4()[0] != 0 && (prefix.Bits() < 8 || prefix.Addr().As4()[0] != 0) {
				entries, narrow = append(entries, prefix.String()), narrow || prefix.Contains(addr) && prefix.Bits() >= 8
			}
		}
		allowed, byOne := parse(t, strings.Join(entries, ",")).Allows(host, to, names), false
		for _, entry := range entries {
			byOne = byOne || parse(t, entry).Allows(host, to, names)
		}
		require.Equal(t, byOne, allowed, "a list is the union of its entries")
		if allowed {
			require.False(t, host.Deny[0].Contains(addr) || host.Deny[1].Contains(addr))
			require.False(t, addr.IsMulticast() || addr.IsUnspecified())
			require.True(t, narrow || addr.IsGlobalUnicast() && !addr.IsPrivate(), "only a CIDR of its own opens what is not public")
		}
	})
}
