package service

import (
	"context"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// standbyWidth is how many sandboxes are looked at, or stopped, at once.
	standbyWidth = 8
	// standbyAgain is the pause before another look at one that could not be settled.
	standbyAgain = 5 * time.Second
)

// timetable says when to look next at each sandbox whose standby may end, or whose
// move may have stalled. It only prompts: the log decides.
type timetable struct {
	mu    sync.Mutex
	times map[schemas.Address]time.Time
	// earliest is not after any of times.
	earliest time.Time
}

// set keeps an earlier time that the sandbox has already.
func (t *timetable) set(address schemas.Address, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old, found := t.times[address]; found && old.Before(at) {
		return
	}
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

// endStandbys stops those in the table that have been paused for their standby time.
func (n *Node) endStandbys(table *timetable) {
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

// review stops a sandbox if its standby has ended, or starts it if its move has
// stalled. It returns when to look at it again, if ever.
func (n *Node) review(address schemas.Address) time.Time {
	v, err := n.Log.Load(n.ctx, address)
	end, moving := v.State.StopsAt(), v.State.Destination != ""
	if moving {
		end = n.arrivesBy(v.State)
	}
	if err == nil && (end.IsZero() || end.After(time.Now())) {
		return end
	}
	if err == nil && moving {
		err = n.finishMove(n.ctx, address, v.State)
	} else if err == nil {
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
