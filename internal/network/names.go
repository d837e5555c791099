package network

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
)

const (
	maxAddresses      = 4096
	maxNamesOfAddress = 8
	// nameLife is how long a name vouches for an address. Programs keep addresses
	// well beyond their TTL, but clouds give them to other tenants.
	nameLife = time.Hour
	// relearnEvery and relearnPatience bound the lookups of recall.
	relearnEvery    = time.Minute
	relearnPatience = 2 * time.Second
)

// names remembers what this host has resolved for the guest.
type names struct {
	mu        sync.Mutex
	addresses *simplelru.LRU[netip.Addr, []resolved]
}

type resolved struct {
	name string
	at   time.Time
}

func newNames() *names {
	addresses, _ := simplelru.NewLRU[netip.Addr, []resolved](maxAddresses, nil) // the size is valid
	return &names{addresses: addresses}
}

func (n *names) add(addr netip.Addr, name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	all, _ := n.addresses.Get(addr)
	all = slices.DeleteFunc(all, func(r resolved) bool { return r.name == name })
	n.addresses.Add(addr, slices.Insert(all[:min(len(all), maxNamesOfAddress-1)], 0, resolved{name, time.Now()}))
}

// of returns the names of an address, the latest first.
func (n *names) of(addr netip.Addr) (found []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	all, _ := n.addresses.Get(addr)
	for _, r := range all {
		if time.Since(r.at) < nameLife {
			found = append(found, r.name)
		}
	}
	return found
}

// relearning is one lookup of all the names that a policy spells out.
type relearning struct {
	began time.Time
	done  <-chan struct{}
}

// recall is for a guest that has kept an address from an earlier host. If only a
// name is lacking for to, it looks up the policy's names. The channel is closed
// once there is no more to learn.
func (n *Network) recall(to netip.AddrPort) <-chan struct{} {
	host, known := n.host(), n.names.of(to.Addr())
	n.mu.Lock()
	defer n.mu.Unlock()
	spelt, done := n.policy.Names(), make(chan struct{})
	if n.policy.Allows(host, to, known) || !n.policy.Allows(host, to, spelt) {
		close(done)
		return done
	}
	if n.relearn == nil || time.Since(n.relearn.began) > relearnEvery {
		n.relearn = &relearning{time.Now(), done}
		go func() {
			defer close(done)
			n.lookUpAll(spelt)
		}()
	}
	return n.relearn.done
}

func (n *Network) lookUpAll(names []string) {
	ctx, cancel := context.WithTimeout(n.ctx, relearnPatience)
	defer cancel()
	var lookups errgroup.Group
	lookups.SetLimit(16)
	for _, name := range names {
		lookups.Go(func() error {
			n.lookUp(ctx, name, dns.TypeA)
			return nil
		})
	}
	_ = lookups.Wait()
}
