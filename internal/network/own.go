package network

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// How old the two halves of [Own] may be.
const interfacesLife, serversLife = time.Second, 10 * time.Second

// Own keeps up with the addresses of this machine and of the servers that it
// uses. It does nothing while no guest has traffic.
type Own struct {
	servers func() []string

	mu           sync.Mutex
	interfaces   []netip.Addr
	interfacesAt time.Time
	// byServer keeps a server that has left the list or no longer resolves.
	byServer  map[string][]netip.Addr
	serversAt time.Time
	all       []netip.Addr
}

// NewOwn takes a function that lists the servers' names or addresses.
func NewOwn(servers func() []string) (*Own, error) {
	o := &Own{servers: servers, byServer: map[string][]netip.Addr{}, serversAt: time.Now()}
	if err := o.readInterfaces(); err != nil {
		return nil, fmt.Errorf("list this machine's addresses, to keep guests from them: %w", err)
	}
	o.resolveServers()
	return o, nil
}

// Addresses never waits for a resolver. The result is shared.
func (o *Own) Addresses() []netip.Addr {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.interfacesAt) > interfacesLife {
		_ = o.readInterfaces() // the last list stands
	}
	if time.Since(o.serversAt) > serversLife {
		o.serversAt = time.Now()
		go o.resolveServers()
	}
	return o.all
}

func (o *Own) readInterfaces() error {
	o.interfacesAt = time.Now()
	found, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	o.interfaces = nil
	for _, a := range found {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			o.interfaces = append(o.interfaces, prefix.Addr())
		}
	}
	o.merge()
	return nil
}

func (o *Own) resolveServers() {
	ctx, cancel := context.WithTimeout(context.Background(), serversLife)
	defer cancel()
	var lookups sync.WaitGroup
	for _, server := range o.servers() {
		lookups.Go(func() {
			found, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", server)
			if err != nil {
				return
			}
			for i, addr := range found {
				found[i] = addr.Unmap()
			}
			o.mu.Lock()
			defer o.mu.Unlock()
			o.byServer[server] = found
			o.merge()
		})
	}
	lookups.Wait()
}

func (o *Own) merge() {
	o.all = slices.Clone(o.interfaces)
	for _, found := range o.byServer {
		o.all = append(o.all, found...)
	}
}
