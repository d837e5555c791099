package owner

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// watch sees one process through to the commit of its end, whether or not any
// caller still waits for it.
type watch struct {
	// hurry cuts short the pause after a failed attempt.
	hurry chan struct{}
	// next is the attempt under way or still to come. Run.mu guards it.
	next *attempt
}

type attempt struct {
	done chan struct{}
	err  error
}

// watch starts watching a process, unless that is being done. start is set if
// the guest has not confirmed the process's start.
func (r *Run) watch(id string, start func(context.Context) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.watches[id] == nil {
		w := &watch{hurry: make(chan struct{}, 1), next: &attempt{done: make(chan struct{})}}
		r.watches[id] = w
		go r.follow(id, w, start)
	}
}

func (r *Run) follow(id string, w *watch, start func(context.Context) error) {
	if start != nil {
		_ = start(r.ctx) // a refusal shows below, as a process that is missing
	}
	var output storedOutput
	defer output.release()
	for pause := time.Second; ; pause = min(2*pause, r.actor.host.Interval) {
		err := r.translate(r.finish(id, &output))
		r.mu.Lock()
		this := w.next
		if this.err = err; err == nil || errors.Is(err, ErrMoved) {
			delete(r.watches, id)
			close(this.done)
			r.mu.Unlock()
			return
		}
		w.next = &attempt{done: make(chan struct{})}
		close(this.done)
		r.mu.Unlock()
		select {
		case <-w.hurry:
		case <-time.After(pause):
		case <-r.ctx.Done():
		}
	}
}

// storedOutput is stored once, however many attempts its commit takes.
type storedOutput struct {
	id   string
	done func()
}

func (o *storedOutput) release() {
	if o.done != nil {
		o.done()
	}
}

// finish waits for a process to exit and commits that.
func (r *Run) finish(id string, output *storedOutput) error {
	exit, err := r.vm.Guest.Wait(r.ctx, id)
	if r.over() {
		return ErrMoved
	}
	if err != nil {
		return r.lose(id, err)
	}
	if output.id == "" {
		output.release()
		var owner string
		owner, output.done = r.uploads.begin()
		output.id, err = r.storeOutput(owner, id)
	}
	// With no room for output, an interval sandbox still runs commands, and the
	// guest goes on holding what they printed.
	s := r.State()
	if err != nil && (schemas.CodeOf(err) != schemas.CodeStorageFull || s.Spec.Durability == schemas.DurabilityStep) {
		return fmt.Errorf("it was done but is not saved yet: %w", err)
	}
	result := schemas.ProcessEvent{ID: id, ExitCode: &exit.ExitCode, Signal: exit.Signal, TimedOut: exit.TimedOut, Output: output.id}
	decide := func(s sandbox.State) sandbox.Change { return s.FinishProcess(result) }
	if err := r.submit(r.ctx, &step{cause: r.causeOf(id), decide: decide, ends: id}); err != nil {
		return err
	}
	if output.id != "" {
		go func() { _ = r.forget(id) }() // the guest bounds what it keeps anyway
	}
	return nil
}

// causeOf ties an event to the exec that started a process.
func (r *Run) causeOf(id string) sandbox.Cause {
	if p := r.State().Process(id); p != nil {
		return sandbox.Cause{RequestID: p.RequestID, Actor: p.Actor}
	}
	return sandbox.Cause{}
}

func (r *Run) storeOutput(owner, id string) (string, error) {
	if err := r.fetching.Acquire(r.ctx, 1); err != nil {
		return "", err
	}
	defer r.fetching.Release(1)
	output, err := call(r.ctx, r, time.Minute, func(ctx context.Context) (guestproto.Record, error) { return r.vm.Guest.Record(ctx, id) })
	if err != nil {
		return "", err
	}
	return record.PutOutput(r.ctx, r.actor.host.Store, owner, output)
}

// lose ends a process that the guest does not have, or talks nonsense about.
func (r *Run) lose(id string, why error) error {
	r.actor.logger.Warn("the guest has lost a process", "process", id, "error", why)
	_, err := onActor(r.ctx, r, func(a *actor) (struct{}, error) {
		return struct{}{}, a.commit(r, sandbox.Cause{}, func(s sandbox.State) sandbox.Change { return s.LoseProcess(id) })
	})
	if err == nil {
		_ = r.forget(id) // in case it does run
	}
	return err
}

// Await returns once the end of a process is committed, or with the error that
// an attempt to commit it met. It waits out errors that pass.
func (r *Run) Await(ctx context.Context, id string) error {
	for {
		r.mu.Lock()
		w := r.watches[id]
		var next *attempt
		if w != nil {
			next = w.next
		}
		r.mu.Unlock()
		if w == nil {
			if p := r.State().Process(id); p != nil && p.State == schemas.ProcessRunning {
				return ErrMoved
			}
			return nil
		}
		select {
		case w.hurry <- struct{}{}:
		default:
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-next.done:
		}
		if schemas.CodeOf(next.err) != schemas.CodeUnavailable {
			return next.err
		}
		if !wait.For(ctx, 200*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}
