package network

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/internal/network/networktest"
	"github.com/sandstate/sandstate/schemas"
)

func TestOnlyAllowedQuestionsLeaveTheHost(t *testing.T) {
	g := newGuest(t, "*.a.test,127.0.0.1", "www.a.test. CNAME cdn.b.test.", "cdn.b.test. 9000 A 192.0.2.1", "cdn.b.test. AAAA 2001:db8::1")
	reply := g.ask("WWW.a.test", dns.TypeA)
	require.Equal(t, "cdn.b.test.\t30\tIN\tA\t192.0.2.1", reply.Answer[1].String())
	require.Equal(t, []string{"www.a.test"}, g.names.of(netip.MustParseAddr("192.0.2.1")))

	reply = g.ask("www.a.test", dns.TypeAAAA)
	require.Equal(t, dns.RcodeSuccess, reply.Rcode)
	require.Empty(t, reply.Answer)

	for _, name := range []string{"missing.a.test", "cdn.b.test", `x\.a.test`, "token.of.mine.b.test"} {
		require.Equal(t, dns.RcodeNameError, g.ask(name, dns.TypeA).Rcode, name)
	}
	require.Equal(t, dns.RcodeNameError, g.ask("1.0.0.127.in-addr.arpa", dns.TypePTR).Rcode)
	require.Equal(t, dns.RcodeNotImplemented, g.ask("zone.a.test", dns.TypeAXFR).Rcode)
	require.Equal(t, egress.Gateway.String(), g.ask(egress.HostName, dns.TypeA).Answer[0].(*dns.A).A.String())

	require.Equal(t, []string{"missing.a.test", "www.a.test"}, g.dns.Asked())
	require.Equal(t, []schemas.Denial{
		{Protocol: "dns", Name: "cdn.b.test"}, {Protocol: "dns", Name: "?.a.test"}, {Protocol: "dns", Name: "*.mine.b.test"},
	}, g.denied())
}

func TestALongAnswerComesOverTCP(t *testing.T) {
	var zone []string
	for i := range 200 {
		zone = append(zone, fmt.Sprintf("many.test. A 192.0.2.%d", i))
	}
	g := newGuest(t, "many.test", zone...)
	require.True(t, g.ask("many.test", dns.TypeA).Truncated)
	require.Len(t, g.askOver(g.dial(resolver), "many.test", dns.TypeA).Answer, len(zone))
	g.awaitRelease()
}

func TestAResolverThatFailsIsPassedOver(t *testing.T) {
	conn, err := net.ListenPacket("udp4", networktest.Loopback)
	require.NoError(t, err)
	defer conn.Close()
	go func() {
		_ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeRefused))
		}))
	}()
	n := &Network{names: newNames(), cfg: Config{DNS: []netip.AddrPort{netip.MustParseAddrPort(conn.LocalAddr().String())}}}
	rcode, _ := n.lookUp(t.Context(), "a.test", dns.TypeA)
	require.Equal(t, dns.RcodeServerFailure, rcode)

	n.cfg.DNS = append(n.cfg.DNS, networktest.NewResolver(t, "a.test. A 192.0.2.1").Addr)
	_, records := n.lookUp(t.Context(), "a.test", dns.TypeA)
	require.Len(t, records, 1)
}

func TestRememberedNamesAreBounded(t *testing.T) {
	names, addr := newNames(), netip.MustParseAddr("10.0.0.0")
	for range 2 * maxAddresses {
		addr = addr.Next()
		names.add(addr, "a.test")
	}
	for i := range 2 * maxNamesOfAddress {
		names.add(addr, fmt.Sprint(i))
	}
	require.Equal(t, maxAddresses, names.addresses.Len())
	require.Len(t, names.of(addr), maxNamesOfAddress)
	require.Equal(t, "15", names.of(addr)[0])
}

func TestSettings(t *testing.T) {
	servers, err := ParseResolvers(" 192.0.2.1, 127.0.0.1:9 ::1,")
	require.NoError(t, err)
	require.Equal(t, "[192.0.2.1:53 127.0.0.1:9 [::1]:53]", fmt.Sprint(servers))
	_, err = ParseResolvers("dns.test")
	require.ErrorContains(t, err, "give an IP address")

	blocks, err := ParseBlocks("10.1.2.3/8, 192.0.2.1,::ffff:192.0.2.2,fc00::/7")
	require.NoError(t, err)
	require.Equal(t, "[10.0.0.0/8 192.0.2.1/32 192.0.2.2/32 fc00::/7]", fmt.Sprint(blocks))
	_, err = ParseBlocks("10.0.0.0/40")
	require.ErrorContains(t, err, "CIDR")

	path := filepath.Join(t.TempDir(), "resolv.conf")
	require.Equal(t, "[127.0.0.1:53]", fmt.Sprint(machineResolvers(path)))
	require.NoError(t, os.WriteFile(path, []byte("# mine\nsearch corp\nnameserver 192.0.2.1\nnameserver fe80::1%eth0\n"), 0o600))
	require.Equal(t, "[192.0.2.1:53 [fe80::1%eth0]:53]", fmt.Sprint(machineResolvers(path)))
}

func TestOwnHasInterfacesAndServers(t *testing.T) {
	own, err := NewOwn(func() []string { return []string{"192.0.2.9"} })
	require.NoError(t, err)
	require.Subset(t, own.Addresses(), []netip.Addr{egress.Loopback, netip.MustParseAddr("192.0.2.9")})
}
