package owner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// listenPatience is how long a cold boot waits for the services that listened
	// before it to do so again.
	listenPatience = time.Minute
	// settlePatience is how long it then waits for a quiet CPU, which is the only
	// sign that any other service has started up.
	settlePatience = 10 * time.Second
	servicePoll    = 250 * time.Millisecond
)

// startServices runs the processes that outlive a cold boot, and returns once
// they are likely to answer a request.
func (a *actor) startServices(r *Run) {
	var listened []string
	for _, p := range a.view.State.Running {
		if !p.Restart {
			continue
		}
		spec, ok := a.specOf(r, p)
		if !ok {
			continue
		}
		r.startedServices = true
		if tell(r.ctx, r, func(ctx context.Context) error { return r.vm.Guest.Start(ctx, spec) }) == nil && r.vm.Listened(p.ID) {
			listened = append(listened, p.ID)
		}
	}
	if !r.startedServices {
		return
	}
	if !r.poll(listenPatience, func(ctx context.Context) (bool, error) { return r.listening(ctx, listened) }) && !r.over() {
		a.logger.Warn("a service has not opened its port again", "processes", listened)
	}
	var before *guestproto.Load
	r.poll(settlePatience, func(ctx context.Context) (bool, error) {
		now, err := r.vm.Guest.Load(ctx)
		quiet := before != nil && now.QuietSince(*before)
		before = &now
		return quiet, err
	})
}

// suspectServices adds a way out to the error of a boot that got as far as them.
func (r *Run) suspectServices(err error) error {
	if !r.startedServices || !r.over() || schemas.CodeOf(err) != schemas.CodeInternal || errors.Is(err, ErrMoved) {
		return err
	}
	return fmt.Errorf("the guest went down as its services started (`ps` lists them, and `kill` ends one while the sandbox is stopped): %w", err)
}

// poll reports whether done came true in time, and without an error.
func (r *Run) poll(patience time.Duration, done func(context.Context) (bool, error)) bool {
	ctx, cancel := r.actor.host.Lease.WithTimeout(r.ctx, patience, nil)
	defer cancel()
	for {
		if ok, err := done(ctx); ok || err != nil || !wait.For(ctx, servicePoll) {
			return ok && err == nil
		}
	}
}

// listening reports whether each of the processes listens, or has ended.
func (r *Run) listening(ctx context.Context, ids []string) (bool, error) {
	listeners, err := r.vm.Guest.Listeners(ctx)
	if err != nil {
		return false, err
	}
	known, err := r.vm.Guest.Processes(ctx)
	return !slices.ContainsFunc(known, func(p guestproto.Process) bool {
		return !p.Exited && slices.Contains(ids, p.ID) && !slices.Contains(listeners, p.ID)
	}), err
}

// listeners says, for a snapshot, which of its services listen. Without an answer
// the next cold boot only waits for a quiet CPU.
func (r *Run) listeners(held []schemas.Inherited) []string {
	if !slices.ContainsFunc(held, func(p schemas.Inherited) bool { return p.Restart }) {
		return nil
	}
	ids, _ := call(r.ctx, r, 0, r.vm.Guest.Listeners)
	return ids
}
