package lease

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// keepEnded is how long the record of an ended incarnation stays on show.
const keepEnded = 24 * time.Hour

// Peers is one host's picture of every lease, its own included.
type Peers struct {
	stream  streams.Leader
	self    string
	reading *semaphore.Weighted
	cursor  uint64 // guarded by reading

	mu      sync.Mutex
	records map[string]Record
	silence map[string]time.Duration
}

func newPeers(stream streams.Leader, self string) *Peers {
	return &Peers{
		stream: stream, self: self, reading: semaphore.NewWeighted(1),
		records: map[string]Record{}, silence: map[string]time.Duration{},
	}
}

// Refresh reads the leases that have changed since the last time.
func (p *Peers) Refresh(ctx context.Context) error {
	if err := p.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.reading.Release(1)
	for seen := map[string]bool{}; ; {
		m, err := p.stream.Next(ctx, streams.LeasePrefix+"*", p.cursor+1)
		if m == nil {
			return err
		}
		p.cursor = m.Sequence
		p.note(decode(m))
		// A second renewal of one lease is newer than this call.
		if seen[m.Subject] {
			return nil
		}
		seen[m.Subject] = true
	}
}

func (p *Peers) note(r Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.revision > p.records[r.Incarnation].revision {
		p.records[r.Incarnation] = r
		delete(p.silence, r.Incarnation)
	}
}

func (p *Peers) forgive() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.silence)
}

// judge adds to the silence of every peer, and marks dead those who have been
// silent for their whole period.
func (p *Peers) judge(ctx context.Context, elapsed time.Duration) {
	var overdue []Record
	p.mu.Lock()
	for id, r := range p.records {
		if r.Ended() || id == p.self {
			continue
		}
		// A renewal may lie anywhere in the stretch in which it was first seen.
		silence, counting := p.silence[id]
		if counting {
			silence += elapsed
		}
		if p.silence[id] = silence; silence >= time.Duration(r.Period) {
			overdue = append(overdue, r)
		}
	}
	p.mu.Unlock()
	for _, r := range overdue {
		_ = p.markDead(ctx, r) // refused if it has renewed, and tried again otherwise
	}
}

func (p *Peers) markDead(ctx context.Context, r Record) error {
	r.State = schemas.HostDead
	return p.rewrite(ctx, r)
}

func (p *Peers) rewrite(ctx context.Context, r Record) (err error) {
	if r.revision, err = write(ctx, p.stream, r); err == nil {
		p.note(r)
	}
	return err
}

// Bury marks an incarnation dead without waiting out its period, for a caller
// who knows that its process has ended.
func (p *Peers) Bury(ctx context.Context, incarnation string) error {
	r, err := p.Find(ctx, incarnation)
	if err != nil || r.Ended() {
		return err
	}
	return p.markDead(ctx, r)
}

// Find returns an incarnation's record. One that has ended has ended for good;
// one that has not may be a moment out of date.
func (p *Peers) Find(ctx context.Context, incarnation string) (Record, error) {
	p.mu.Lock()
	r, known := p.records[incarnation]
	p.mu.Unlock()
	if known {
		return r, nil
	}
	r, err := read(ctx, p.stream, incarnation)
	if err == nil {
		p.note(r)
	}
	return r, err
}

// Hosts lists the incarnations by name, leaving out ended ones whose name has
// a later one.
func (p *Peers) Hosts() []schemas.Host {
	p.mu.Lock()
	defer p.mu.Unlock()
	latest := map[string]time.Time{}
	for _, r := range p.records {
		if r.StartedAt.After(latest[r.Name]) {
			latest[r.Name] = r.StartedAt
		}
	}
	hosts := []schemas.Host{}
	for _, r := range p.records {
		if !r.Ended() || (r.Name != "" && r.StartedAt.Equal(latest[r.Name])) {
			hosts = append(hosts, r.Host)
		}
	}
	slices.SortFunc(hosts, func(a, b schemas.Host) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), a.StartedAt.Compare(b.StartedAt))
	})
	return hosts
}

// Abandoned lists the ended incarnations that may still be named in claims.
func (p *Peers) Abandoned() []Record {
	return p.ended(func(r Record) bool { return len(r.Claims) > 0 })
}

func (p *Peers) ended(match func(Record) bool) (found []Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.records {
		if r.Ended() && match(r) {
			found = append(found, r)
		}
	}
	return found
}

// Settle records that no claim names the ended incarnation any more.
func (p *Peers) Settle(ctx context.Context, r Record) error {
	r.Claims, r.Sandboxes, r.MemoryUsed = nil, 0, 0
	return p.rewrite(ctx, r)
}

// Prune removes the settled records of incarnations that ended long ago.
func (p *Peers) Prune(ctx context.Context) error {
	for _, r := range p.ended(func(r Record) bool { return len(r.Claims) == 0 && time.Since(r.RenewedAt) > keepEnded }) {
		s, err := p.stream.JS.Stream(ctx, streams.Leases)
		if err != nil {
			return err
		}
		if err := s.Purge(ctx, jetstream.WithPurgeSubject(streams.LeasePrefix+r.Incarnation)); err != nil {
			return err
		}
		p.mu.Lock()
		delete(p.records, r.Incarnation)
		p.mu.Unlock()
	}
	return nil
}

// List is [Peers.Hosts] for one who is no host.
func List(ctx context.Context, js jetstream.JetStream) ([]schemas.Host, error) {
	p := newPeers(streams.Leader{JS: js, Stream: streams.Leases}, "")
	err := p.Refresh(ctx)
	return p.Hosts(), err
}
