package runner

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// renewalPrefix is followed by a run's address. The message is an epoch.
const renewalPrefix = "sandstate.renewal."

const (
	// clockWidth is how many runs are looked at at once.
	clockWidth = 16
	// clockAgain is the pause before another look at one that could not be settled.
	clockAgain = time.Second
	// offerAgain is how long a run that a worker has been told of is kept from others.
	offerAgain = time.Second
	// steadyCheck is how often a clock checks that it could have heard renewals.
	steadyCheck = 100 * time.Millisecond
)

// TickRequest has a run's timers fired.
type TickRequest struct {
	// Expire is an epoch whose worker has not renewed for a whole lease.
	Expire uint64 `json:"expire,omitempty"`
}

func (j *job) tick(ctx context.Context, req *TickRequest) error {
	return j.act(ctx, func(t *turn) error {
		if req.Expire != 0 && t.State.Claim.Epoch == req.Expire {
			if err := t.append(t.State.Release(schemas.ReasonExpired, nil)); err != nil {
				return err
			}
		}
		return t.fire()
	})
}

// Clock fires the timers of runs, ends the claims of dead workers, and tells workers
// which runs are ready. One host runs it. It only prompts: the log decides.
//
// It measures a lease by its own clock, and only over time in which it was in touch
// with NATS. So an outage ends no claim.
type Clock struct {
	runner *Runner
	tick   func(context.Context, schemas.Address, TickRequest) error
	ctx    context.Context
	stop   context.CancelFunc
	slots  chan struct{}
	busy   sync.WaitGroup

	mu sync.Mutex
	// steady is since when it has been in touch.
	steady time.Time
	runs   map[schemas.Address]*watch
	offers offers
}

// watch is a run that has not finished.
type watch struct {
	timer *time.Timer
	// looking is set during a look, and stale if the log has moved meanwhile.
	looking, stale bool
	queue          queue
	epoch          uint64
	heard          time.Time
}

// StartClock starts a clock that knows of no run yet. tick sends a command.
func (r *Runner) StartClock(ctx context.Context, tick func(context.Context, schemas.Address, TickRequest) error) (*Clock, error) {
	c := &Clock{runner: r, tick: tick, slots: make(chan struct{}, clockWidth), steady: time.Now(), runs: map[schemas.Address]*watch{}}
	renewals, err := r.Conn.Subscribe(renewalPrefix+">", c.hear)
	if err != nil {
		return nil, err
	}
	c.ctx, c.stop = context.WithCancel(ctx)
	c.busy.Go(func() {
		defer func() { _ = renewals.Unsubscribe() }()
		for last, reconnects := time.Now(), r.Conn.Stats().Reconnects; wait.For(c.ctx, steadyCheck); last = time.Now() {
			if n := r.Conn.Stats().Reconnects; n != reconnects || !r.Conn.IsConnected() || r.Host.Fenced() != nil || time.Since(last) > 10*steadyCheck {
				c.mu.Lock()
				c.steady, reconnects = time.Now(), n
				c.mu.Unlock()
			}
		}
	})
	return c, nil
}

// Stop ends the clock, and waits for what it is doing.
func (c *Clock) Stop() {
	c.mu.Lock()
	c.stop()
	for _, w := range c.runs {
		w.timer.Stop()
	}
	c.mu.Unlock()
	c.busy.Wait()
}

func (c *Clock) hear(m *nats.Msg) {
	address, _ := schemas.ParseAddress(strings.TrimPrefix(m.Subject, renewalPrefix)) // no run has the zero one
	epoch, _ := strconv.ParseUint(string(m.Data), 10, 64)
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.runs[address]; w != nil && w.epoch == epoch {
		w.heard = time.Now()
	}
}

// Notice has a run looked at after one of its events, or with none at once. A step's
// own events change nothing here: its worker has the timers fired until it lets go.
func (c *Clock) Notice(address schemas.Address, event []byte) {
	var e struct{ Type string }
	if json.Unmarshal(event, &e) == nil && strings.HasPrefix(e.Type, "sandstate.run.step_") {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch w := c.runs[address]; {
	case c.ctx.Err() != nil:
	case w == nil:
		w = &watch{}
		w.timer, c.runs[address] = time.AfterFunc(0, func() { c.wake(address, w) }), w
	case w.looking:
		w.stale = true
	default:
		w.timer.Reset(0)
	}
}

func (c *Clock) wake(address schemas.Address, w *watch) {
	c.mu.Lock()
	if w.stale = w.looking; w.looking || c.ctx.Err() != nil || c.runs[address] != w {
		c.mu.Unlock()
		return
	}
	w.looking = true
	c.busy.Add(1)
	defer c.busy.Done()
	c.mu.Unlock()

	c.slots <- struct{}{}
	next, finished := c.review(address, w)
	<-c.slots

	c.mu.Lock()
	defer c.mu.Unlock()
	switch w.looking = false; {
	case w.stale:
		w.timer.Reset(0)
	case finished:
		delete(c.runs, address)
	case !next.IsZero():
		w.timer.Reset(time.Until(next))
	}
}

// review does what is due for a run, and returns when to look at it again, if ever.
func (c *Clock) review(address schemas.Address, w *watch) (next time.Time, finished bool) {
	v, err := c.runner.Look(c.ctx, address)
	if code := schemas.CodeOf(err); code == schemas.CodeCorrupt || code == schemas.CodeIncompatible {
		v.State = run.State{} // only its removal is left
	} else if err != nil {
		return time.Now().Add(clockAgain), false
	}
	s := v.State
	expires := c.note(address, w, s)
	var req TickRequest
	if next = expires; !expires.IsZero() && time.Now().After(expires) && !failpoint.Planted("lease-never-ends") {
		req.Expire = s.Claim.Epoch
	}
	if step := s.NextTimer(); step != nil && (next.IsZero() || step.Until.Before(next)) {
		next = step.Until
	}
	if next.IsZero() || next.After(time.Now()) {
		return next, !s.Exists() || s.Status.Finished()
	}
	if err := c.tick(c.ctx, address, req); err != nil && c.ctx.Err() == nil {
		c.runner.Logger.Warn("could not fire a run's timers", "run", address.Key(), "error", err)
	}
	// Its event prompts another look sooner, unless the host that decides has a slower clock.
	return time.Now().Add(clockAgain), false
}

// note takes in a run's state, and returns when its claim runs out, if it has one.
func (c *Clock) note(address schemas.Address, w *watch, s run.State) (expires time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offers.withdraw(w.queue, address.Name)
	if w.queue = (queue{address.Namespace, s.Workflow}); s.Status == schemas.RunReady {
		c.offers.add(w.queue, address.Name)
	}
	if w.epoch != s.Claim.Epoch {
		w.epoch, w.heard = s.Claim.Epoch, time.Now()
	}
	if w.epoch == 0 {
		return expires
	}
	if c.steady.After(w.heard) {
		w.heard = c.steady
	}
	return w.heard.Add(time.Duration(s.Claim.Lease))
}
