// Package networktest runs servers on loopback for guests to reach.
package networktest

import (
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"github.com/stretchr/testify/require"
)

// Loopback is the address of a server on any free port.
const Loopback = "127.0.0.1:0"

// TCP serves each connection in a goroutine, and then closes it.
func TCP(t testing.TB, address string, serve func(*net.TCPConn)) netip.AddrPort {
	listener, err := net.Listen("tcp4", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn.(*net.TCPConn))
			}()
		}
	}()
	return netip.MustParseAddrPort(listener.Addr().String())
}

// Echo sends back what it reads.
func Echo(conn *net.TCPConn) { _, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}) }

// UDPEcho sends back each datagram.
func UDPEcho(t testing.TB, address string) netip.AddrPort {
	conn, err := net.ListenPacket("udp4", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for buf := make([]byte, 1<<16); ; {
			n, from, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(buf[:n], from)
		}
	}()
	return netip.MustParseAddrPort(conn.LocalAddr().String())
}

// Resolver answers over UDP and TCP from a fixed zone, and asks no one else.
type Resolver struct {
	Addr netip.AddrPort
	zone []dns.RR

	mu    sync.Mutex
	asked []string
}

// NewResolver takes records as a zone file gives them.
func NewResolver(t testing.TB, records ...string) *Resolver {
	r := &Resolver{}
	for _, text := range records {
		record, err := dns.NewRR(text)
		require.NoError(t, err)
		r.zone = append(r.zone, record)
	}
	for range 100 {
		listener, err := net.Listen("tcp4", Loopback)
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		if conn, err := net.ListenPacket("udp4", listener.Addr().String()); err == nil {
			t.Cleanup(func() { _ = conn.Close() })
			r.Addr = netip.MustParseAddrPort(listener.Addr().String())
			go func() { _ = dns.ActivateAndServe(listener, nil, r) }()
			go func() { _ = dns.ActivateAndServe(nil, conn, r) }()
			return r
		}
	}
	t.Fatal("no port is free for both TCP and UDP")
	return nil
}

// Asked returns the names of the questions so far, sorted and without repeats.
func (r *Resolver) Asked() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(r.asked)))
}

// ServeDNS implements [dns.Handler]. It follows aliases that come before their targets.
func (r *Resolver) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	q := query.Question[0]
	r.mu.Lock()
	r.asked = append(r.asked, strings.TrimSuffix(q.Name, "."))
	r.mu.Unlock()
	reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	for _, record := range r.zone {
		if record.Header().Name != q.Name {
			continue
		}
		reply.Rcode = dns.RcodeSuccess
		if alias, ok := record.(*dns.CNAME); ok {
			q.Name, reply.Answer = alias.Target, append(reply.Answer, record)
		} else if record.Header().Rrtype == q.Qtype {
			reply.Answer = append(reply.Answer, record)
		}
	}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(reply)
}
