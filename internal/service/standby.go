package service

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// standbyWidth is how many sandboxes are looked at, or stopped, at once.
	standbyWidth = 8
	// standbyAgain is the pause before another look at one that could not be settled.
	standbyAgain = 5 * time.Second
)

// timekeeperAddress chooses the host that ends standbys.
var timekeeperAddress = schemas.Address{Kind: schemas.KindSandbox}

// timetable says when to look next at each sandbox whose standby may end. It only
// prompts: the log decides.
type timetable struct {
	mu    sync.Mutex
	times map[schemas.Address]time.Time
	// earliest is not after any of times.
	earliest time.Time
}

func (t *timetable) set(address schemas.Address, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.times[address] = at; at.Before(t.earliest) {
		t.earliest = at
	}
}

// takeDue removes and returns those whose time has come.
func (t *timetable) takeDue(now time.Time) (due []schemas.Address) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Before(t.earliest) {
		return nil
	}
	t.earliest = now.Add(time.Hour)
	maps.DeleteFunc(t.times, func(address schemas.Address, at time.Time) bool {
		if !at.After(now) {
			due = append(due, address)
		} else if at.Before(t.earliest) {
			t.earliest = at
		}
		return !at.After(now)
	})
	return due
}

func (n *Node) isTimekeeper() bool {
	host, _ := worker(n.Lease.Peers.Hosts(), timekeeperAddress, "")
	return host.Incarnation == n.self.Incarnation
}

// endStandbys stops the sandboxes that have been paused for their standby time,
// while this host is the one to. It reads every sandbox once, and then only those
// that the log shows to have changed.
func (n *Node) endStandbys() {
	var table *timetable
	var position uint64
	for wait.For(n.ctx, time.Second) && n.Lease.Host().State == schemas.HostAlive {
		var err error
		if !n.isTimekeeper() {
			table = nil
			continue
		}
		if table == nil {
			table, position, err = n.everySandbox()
		}
		if err == nil {
			err = n.keepTime(table, &position)
		}
		if err != nil && n.ctx.Err() == nil {
			n.Logger.Debug("could not follow the log for standbys", "error", err)
		}
	}
}

// everySandbox returns a timetable in which all are due, as of a position in the log.
func (n *Node) everySandbox() (*timetable, uint64, error) {
	log := streams.Leader{JS: n.JS, Stream: schemas.LogStream, Patience: time.Minute}
	info, err := log.Info(n.ctx)
	if err != nil {
		return nil, 0, err
	}
	counts, err := log.Counts(n.ctx, schemas.Address{Namespace: "*", Kind: schemas.KindSandbox, Name: "*"}.LogSubject())
	if err != nil {
		return nil, 0, err
	}
	table := &timetable{times: map[schemas.Address]time.Time{}}
	for subject := range counts {
		if address, ok := sandboxOf(subject); ok {
			table.set(address, time.Time{})
		}
	}
	return table, info.State.LastSeq, nil
}

func sandboxOf(subject string) (schemas.Address, bool) {
	address, err := schemas.ParseAddress(strings.TrimPrefix(subject, streams.LogPrefix))
	return address, err == nil && address.Kind == schemas.KindSandbox
}

// keepTime follows the log from position, until it fails or another host takes over.
func (n *Node) keepTime(table *timetable, position *uint64) error {
	tail, err := streams.Leader{JS: n.JS, Stream: schemas.LogStream}.Tail(n.ctx, *position)
	if err != nil {
		return err
	}
	defer tail.Close(n.ctx)
	for n.isTimekeeper() && n.ctx.Err() == nil {
		var g errgroup.Group
		g.SetLimit(standbyWidth)
		for _, address := range table.takeDue(time.Now()) {
			g.Go(func() error {
				if next := n.review(address); !next.IsZero() {
					table.set(address, next)
				}
				return nil
			})
		}
		_ = g.Wait() // none fails
		batch, err := tail.Next(n.ctx)
		if err != nil {
			return err
		}
		for _, m := range batch {
			if address, ok := sandboxOf(m.Subject); ok && mayStartStandby(m.Data) {
				table.set(address, time.Time{})
			}
			*position = m.Sequence
		}
	}
	return nil
}

// mayStartStandby picks the events after which a standby can end sooner than it
// would have.
func mayStartStandby(event []byte) bool {
	e, _ := events.Decode(event) // a damaged one leads to a reset
	switch e.Type {
	case schemas.EventCreated, schemas.EventPaused, schemas.EventRolledBack, schemas.EventReset, schemas.EventConfigured, schemas.EventHeld:
		return true
	}
	return false
}

// review stops a sandbox if its standby has ended, and returns when to look at it
// again, if ever.
func (n *Node) review(address schemas.Address) time.Time {
	v, err := n.Log.Load(n.ctx, address)
	end := v.State.StopsAt()
	if err == nil && (end.IsZero() || end.After(time.Now())) {
		return end
	}
	if err == nil {
		_, err = n.route(n.ctx, &command{address: address, verb: verbExpire})
	}
	if damaged(err) {
		return time.Time{}
	}
	return time.Now().Add(standbyAgain)
}

// expire spares a sandbox that a host is waking.
func (a *attempt) expire(ctx context.Context) (any, error) {
	before := a.State
	if end := before.StopsAt(); end.IsZero() || end.After(time.Now()) || a.held() {
		return nil, nil
	}
	if err := a.append(ctx, sandbox.Cause{}, before.Expire()); err != nil {
		return nil, err
	}
	a.evict(ctx, before)
	return nil, nil
}
