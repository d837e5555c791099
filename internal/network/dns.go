package network

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// maxQuestions bounds those that are being answered.
	maxQuestions = 128
	// askPatience is for each resolver, and less than a guest's own five seconds.
	askPatience = 4 * time.Second
	// maxTTL, in seconds, is how long a guest may go on using an address that its
	// next host has not resolved.
	maxTTL = 30
	// maxQuestion is far more bytes than a question needs.
	maxQuestion = 1232
	// streamIdle ends a TCP connection to the resolver.
	streamIdle = 10 * time.Second
)

// resolver is where a guest sends its questions.
var resolver = netip.AddrPortFrom(egress.Gateway, 53)

// answerDatagram drops a question if too many are under way.
func (n *Network) answerDatagram(from netip.AddrPort, packet []byte) {
	if len(packet) > maxQuestion || !take(n.questions) {
		return
	}
	go func() {
		defer func() { <-n.questions }()
		if reply := n.answer(packet, false); reply != nil {
			n.wire.send(udpPacket(resolver, from, reply))
		}
	}()
}

// answerStream answers one question at a time.
func (n *Network) answerStream(inside *guestConn) {
	conn := dns.Conn{Conn: inside}
	for buf := make([]byte, maxQuestion); ; {
		_ = inside.SetDeadline(time.Now().Add(streamIdle))
		size, err := conn.Read(buf)
		if err != nil || !take(n.questions) {
			break
		}
		reply := n.answer(buf[:size], true)
		if <-n.questions; reply == nil {
			break
		}
		_ = inside.SetDeadline(time.Now().Add(streamIdle))
		if _, err := conn.Write(reply); err != nil {
			break
		}
	}
	_ = inside.CloseWrite()
	select {
	case <-inside.hungUp:
	case <-time.After(streamIdle):
	}
}

// answer returns nil for what is not a question.
func (n *Network) answer(packet []byte, stream bool) []byte {
	var query, reply dns.Msg
	if query.Unpack(packet) != nil || query.Response {
		return nil
	}
	reply.SetReply(&query)
	reply.RecursionAvailable = true
	if len(query.Question) != 1 {
		reply.Rcode = dns.RcodeFormatError
	} else if query.Opcode != dns.OpcodeQuery {
		reply.Rcode = dns.RcodeNotImplemented
	} else {
		reply.Rcode, reply.Answer = n.resolve(query.Question[0])
	}
	size := dns.MinMsgSize
	if options := query.IsEdns0(); options != nil {
		size = min(int(options.UDPSize()), dns.DefaultMsgSize)
		reply.SetEdns0(maxQuestion, false)
	}
	if stream {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	packet, _ = reply.Pack()
	return packet
}

// resolve says that a denied name does not exist. Told that it is refused, some
// C libraries would wait for another answer.
func (n *Network) resolve(q dns.Question) (rcode int, records []dns.RR) {
	name := strings.ToLower(strings.TrimSuffix(q.Name, "."))
	n.mu.Lock()
	allowed := n.policy.Resolves(name)
	n.mu.Unlock()
	switch {
	case q.Qclass != dns.ClassINET, slices.Contains([]uint16{dns.TypeAXFR, dns.TypeIXFR, dns.TypeANY}, q.Qtype):
		return dns.RcodeNotImplemented, nil
	case name == egress.HostName:
		if q.Qtype == dns.TypeA {
			records = append(records, &dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass, Ttl: maxTTL}, A: egress.Gateway.AsSlice()})
		}
		return dns.RcodeSuccess, records
	case !allowed:
		if q.Qtype != dns.TypePTR { // programs make reverse lookups unasked
			n.Denials.add(schemas.Denial{Protocol: "dns", Name: name})
		}
		return dns.RcodeNameError, nil
	case q.Qtype == dns.TypeAAAA: // the guest has no IPv6
		return dns.RcodeSuccess, nil
	}
	return n.lookUp(n.ctx, name, q.Qtype)
}

// lookUp asks the host's resolvers, and remembers the addresses that they give.
// Of the guest's message, only the name and the type leave the host.
func (n *Network) lookUp(ctx context.Context, name string, kind uint16) (rcode int, records []dns.RR) {
	servers := n.cfg.DNS
	if len(servers) == 0 {
		servers = machineResolvers("/etc/resolv.conf")
	}
	for _, server := range servers {
		query := new(dns.Msg).SetQuestion(name+".", kind).SetEdns0(maxQuestion, false)
		reply, err := ask(ctx, "udp", server, query)
		if reply != nil && reply.Truncated {
			reply, err = ask(ctx, "tcp", server, query)
		}
		if err != nil || reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
			continue
		}
		for _, record := range reply.Answer {
			record.Header().Ttl = min(record.Header().Ttl, maxTTL)
			if a, ok := record.(*dns.A); ok && kind == dns.TypeA {
				addr, _ := netip.AddrFromSlice(a.A)
				n.names.add(addr.Unmap(), name)
			}
		}
		return reply.Rcode, reply.Answer
	}
	return dns.RcodeServerFailure, nil
}

func ask(ctx context.Context, protocol string, server netip.AddrPort, query *dns.Msg) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	client := dns.Client{Net: protocol, Timeout: askPatience}
	reply, _, err := client.ExchangeContext(ctx, query, server.String())
	return reply, err
}

// machineResolvers reads the file afresh, since a laptop changes networks. Like
// the C library, it falls back on a resolver on the machine itself.
func machineResolvers(path string) (servers []netip.AddrPort) {
	if config, err := dns.ClientConfigFromFile(path); err == nil {
		for _, host := range config.Servers {
			if server, err := netip.ParseAddrPort(net.JoinHostPort(host, config.Port)); err == nil {
				servers = append(servers, server)
			}
		}
	}
	if len(servers) == 0 {
		return []netip.AddrPort{netip.AddrPortFrom(egress.Loopback, 53)}
	}
	return servers
}
