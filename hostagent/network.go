package hostagent

import (
	"net/netip"
	"net/url"
	"os"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/network"
	"github.com/sandstate/sandstate/schemas"
)

// Network is what a host decides about its guests' traffic.
type Network struct {
	// DNS lists the resolvers to ask for guests, in order. The default is
	// $SANDSTATE_DNS, or else those in /etc/resolv.conf.
	DNS []netip.AddrPort
	// DenyEgress is what no guest reaches, whatever its policy.
	DenyEgress []netip.Prefix
}

func (n Network) resolve(conn *nats.Conn) (cfg network.Config, err error) {
	cfg.DNS, cfg.Deny = n.DNS, n.DenyEgress
	if slices.ContainsFunc(cfg.Deny, func(p netip.Prefix) bool { return !p.IsValid() || p.Addr().Is4In6() }) {
		return cfg, schemas.Errorf(schemas.CodeInvalid, "a CIDR to deny is not valid, or is IPv4 written as IPv6")
	}
	if len(cfg.DNS) == 0 {
		if cfg.DNS, err = network.ParseResolvers(os.Getenv("SANDSTATE_DNS")); err != nil {
			return cfg, schemas.Errorf(schemas.CodeInvalid, "SANDSTATE_DNS: %v", err)
		}
	}
	own, err := network.NewOwn(func() []string { return natsHosts(conn) })
	if err != nil {
		return cfg, err
	}
	cfg.Own = own.Addresses
	return cfg, nil
}

// natsHosts lists the servers that conn was given or told of, and the one it uses.
func natsHosts(conn *nats.Conn) (hosts []string) {
	for _, server := range append(conn.Servers(), "nats://"+conn.ConnectedAddr()) {
		if u, err := url.Parse(server); err == nil && u.Hostname() != "" {
			hosts = append(hosts, u.Hostname())
		}
	}
	return hosts
}
