// Package lease tells live hosts from dead ones.
//
// Each run of a host agent is an incarnation, which rewrites its record by
// compare-and-set. Records never expire. A peer that has seen one unchanged for
// a whole period, while its own renewals succeeded, marks it dead by
// compare-and-set, which is final. So an outage of NATS kills nobody, and no
// two clocks are ever compared.
package lease

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// ErrLost is the cause of a lease's end when a peer has marked it dead.
var ErrLost = errors.New("the lease was lost")

// Record is what an incarnation stores.
type Record struct {
	schemas.Host
	Period schemas.Duration `json:"period"`
	// Claims lists every sandbox that it may have claimed. A name is added
	// before the claim, so that survivors find them all without a projection.
	Claims []string `json:"claims,omitempty"`

	revision uint64
}

// Ended reports whether the incarnation is gone for good.
func (r Record) Ended() bool { return r.State == schemas.HostDead || r.State == schemas.HostLeft }

// Lease is this process's own lease.
type Lease struct {
	*Fence
	Peers *Peers

	stream  streams.Leader
	period  time.Duration
	ctx     context.Context
	end     context.CancelCauseFunc
	writing *semaphore.Weighted
	// revision is guarded by writing.
	revision uint64

	mu     sync.Mutex
	host   schemas.Host
	claims map[schemas.Address]schemas.Size
}

// Acquire stores a new incarnation's lease and renews it until it is lost or
// [Lease.Leave] is called. ctx bounds only the first write.
func Acquire(ctx context.Context, js jetstream.JetStream, host schemas.Host, period time.Duration) (*Lease, error) {
	stream := streams.Leader{JS: js, Stream: streams.Leases}
	host.State, host.StartedAt = schemas.HostAlive, time.Now().UTC()
	l := &Lease{
		Fence: newFence(), Peers: newPeers(stream, host.Incarnation),
		stream: stream, period: period, writing: semaphore.NewWeighted(1),
		host: host, claims: map[schemas.Address]schemas.Size{},
	}
	l.ctx, l.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := l.Peers.Refresh(ctx); err != nil {
		l.end(err)
		return nil, err
	}
	if err := l.renew(ctx); err != nil {
		l.end(err)
		return nil, err
	}
	go l.keep()
	go l.watch()
	return l, nil
}

// Context ends with the lease.
func (l *Lease) Context() context.Context { return l.ctx }

// Period is how long the lease may go unrenewed.
func (l *Lease) Period() time.Duration { return l.period }

// Host describes this incarnation.
func (l *Lease) Host() schemas.Host {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.host
}

func (l *Lease) keep() {
	for pause := l.period / 5; wait.For(l.ctx, pause); {
		if pause = l.period / 5; l.renew(l.ctx) != nil {
			pause = l.period / 20
		}
	}
}

// watch marks peers dead. It counts their silence only while its own renewals
// go through without a break.
func (l *Lease) watch() {
	for last := time.Now(); wait.For(l.ctx, l.period/10); {
		now := time.Now()
		if l.Peers.Refresh(l.ctx) != nil || !l.steadySince(last, l.period/2) {
			l.Peers.forgive()
		} else {
			l.Peers.judge(l.ctx, now.Sub(last))
		}
		last = now
	}
}

func (l *Lease) renew(ctx context.Context) error {
	// A write that a failing server swallowed must not use up the period.
	ctx, cancel := context.WithTimeout(ctx, l.period/3)
	defer cancel()
	if err := l.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.writing.Release(1)
	for l.ctx.Err() == nil {
		began := time.Now()
		r := l.record(began)
		revision, err := write(ctx, l.stream, r)
		if err == nil {
			l.revision = revision
			l.extend(began, l.period*4/5)
			return nil
		}
		if _, refused := errors.AsType[*streams.Conflict](err); !refused {
			return err
		}
		// Either a write that seemed to fail was stored, or a peer's verdict was.
		stored, err := read(ctx, l.stream, r.Incarnation)
		if err != nil {
			return err
		}
		if stored.Ended() && !failpoint.Planted("unfenced") {
			l.end(ErrLost)
		}
		l.revision = stored.revision
	}
	return schemas.Errorf(schemas.CodeUnavailable, "%v", context.Cause(l.ctx))
}

func (l *Lease) record(now time.Time) Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.host.RenewedAt = now.UTC()
	r := Record{Host: l.host, Period: schemas.Duration(l.period), revision: l.revision}
	for address := range l.claims {
		r.Claims = append(r.Claims, address.String())
	}
	return r
}

// Hold reserves memory for a sandbox and stores its name in the lease, which
// must precede the claim. admit may refuse, given the host without the sandbox.
// After an error the caller still has to call [Lease.Drop].
func (l *Lease) Hold(ctx context.Context, address schemas.Address, memory schemas.Size, admit func(schemas.Host) error) error {
	l.mu.Lock()
	others := l.host
	others.MemoryUsed -= l.claims[address]
	err := admit(others)
	if err == nil {
		l.claims[address] = memory
		l.host.MemoryUsed, l.host.Sandboxes = others.MemoryUsed+memory, len(l.claims)
	}
	l.mu.Unlock()
	if err != nil {
		return err
	}
	for {
		if err = l.renew(ctx); schemas.CodeOf(err) != schemas.CodeUnavailable || l.ctx.Err() != nil || !wait.For(ctx, l.period/20) {
			return err
		}
	}
}

// Drop undoes Hold, once the log shows no claim by this incarnation.
func (l *Lease) Drop(address schemas.Address) {
	l.mu.Lock()
	memory, held := l.claims[address]
	delete(l.claims, address)
	l.host.MemoryUsed, l.host.Sandboxes = l.host.MemoryUsed-memory, len(l.claims)
	l.mu.Unlock()
	if held {
		_ = l.renew(l.ctx) // only so that placement sees the room at once
	}
}

// SetDrained says whether sandboxes may be placed here. Once it returns, every
// Hold sees the new value.
func (l *Lease) SetDrained(ctx context.Context, drained bool) error {
	l.mu.Lock()
	changed := l.host.Drained != drained
	l.host.Drained = drained
	l.mu.Unlock()
	if !changed {
		return nil
	}
	return l.renew(ctx)
}

// Claims lists the sandboxes that are held.
func (l *Lease) Claims() []schemas.Address {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.claims))
}

// Stopping tells peers to place nothing more here.
func (l *Lease) Stopping() {
	_ = l.enter(schemas.HostStopping) // the next renewal says it too
}

// Leave ends the lease, once no VM runs. Peers recover what it still holds.
func (l *Lease) Leave() error {
	defer l.end(context.Canceled)
	return l.enter(schemas.HostLeft)
}

func (l *Lease) enter(state string) error {
	l.mu.Lock()
	l.host.State = state
	l.mu.Unlock()
	return l.renew(l.ctx)
}

func write(ctx context.Context, stream streams.Leader, r Record) (uint64, error) {
	msg := nats.NewMsg(streams.LeasePrefix + r.Incarnation)
	var err error
	if msg.Data, err = json.Marshal(r); err != nil {
		return 0, err
	}
	return stream.Publish(ctx, msg, r.revision)
}

// read takes a missing record for a dead one: a lease is stored before its
// first claim, and without it the next renewal fails.
func read(ctx context.Context, stream streams.Leader, incarnation string) (Record, error) {
	m, err := stream.Last(ctx, streams.LeasePrefix+incarnation)
	if err != nil {
		return Record{}, err
	}
	if m == nil {
		return Record{Host: schemas.Host{Incarnation: incarnation, State: schemas.HostDead}}, nil
	}
	return decode(m), nil
}

// decode takes an unreadable record for a dead one too.
func decode(m *streams.Message) Record {
	var r Record
	if json.Unmarshal(m.Data, &r) != nil {
		r = Record{Host: schemas.Host{State: schemas.HostDead}}
	}
	r.Incarnation, r.revision = m.Subject[len(streams.LeasePrefix):], m.Sequence
	return r
}
