package owner

import (
	"errors"
	"time"

	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// Attend counts a command as in flight for a sandbox, until done is called.
func (h *Host) Attend(address schemas.Address) (done func()) {
	a := h.enter(address)
	if a == nil {
		return func() {}
	}
	a.commands.Add(1)
	return func() {
		a.attendedAt.Store(new(time.Now()))
		a.commands.Add(-1)
		h.leave(a)
	}
}

// lastNeeded returns when the sandbox last had a command in flight, a connection
// or a hold.
func (r *Run) lastNeeded(s sandbox.State) time.Time {
	if now := time.Now(); r.actor.commands.Load() > 0 || !s.MayIdle(now) {
		return now
	}
	last := r.network.lastOpen()
	if attended := r.actor.attendedAt.Load(); attended != nil && attended.After(last) {
		return *attended
	}
	return last
}

// pauseWhenIdle runs for as long as r does. It asks the guest nothing while
// something else keeps the sandbox awake.
func (r *Run) pauseWhenIdle() {
	active := time.Now()
	var cpu gauge
	for wait.For(r.ctx, cpu.next(r.State().Spec.Idle)) {
		if needed := r.lastNeeded(r.State()); needed.After(active) {
			active, cpu = needed, gauge{}
			continue
		}
		began := r.checkpointing.Load()
		load, err := call(r.ctx, r, 0, r.vm.Guest.Load)
		if err != nil { // pausing a hung guest would replace its last good memory
			active, cpu = time.Now(), gauge{}
			continue
		}
		switch quiet, known := cpu.add(sample{load, began, r.checkpointing.Load()}); {
		case !known:
		case !quiet:
			active = time.Now()
		case time.Since(active) >= time.Duration(r.State().Spec.Idle):
			if err := r.pauseIfIdleSince(active); err != nil && !errors.Is(err, ErrMoved) {
				r.actor.logger.Warn("could not pause an idle sandbox", "error", err)
				active = time.Now()
			}
			cpu = gauge{}
		}
	}
}

// pauseIfIdleSince decides again on the actor, and on the newest state.
func (r *Run) pauseIfIdleSince(since time.Time) error {
	_, err := onActor(r.ctx, r, func(a *actor) (struct{}, error) {
		if _, err := a.catchUp(sandbox.Cause{}); err != nil {
			return struct{}{}, err
		}
		if s := a.view.State; len(r.steps) > 0 || r.lastNeeded(s).After(since) || time.Since(since) < time.Duration(s.Spec.Idle) {
			return struct{}{}, nil
		}
		return struct{}{}, a.pause(sandbox.Cause{}, schemas.ReasonIdle)
	})
	return r.translate(err)
}
