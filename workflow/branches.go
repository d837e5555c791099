package workflow

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// branches counts the goroutines of a run's code that have work to do, and knows
// when all that is left is to wait.
type branches struct {
	linger  time.Duration
	suspend func(awaiting []string)

	mu   sync.Mutex
	busy int
	// own has the goroutines that busy counts: the run's, and those of its futures.
	own map[string]bool
	// awaiting has the steps that wait in the service, and parked the goroutines
	// that wait for other goroutines.
	awaiting map[string]bool
	parked   []parked
	idle     *time.Timer
}

type parked struct {
	ready func() bool
	wake  chan struct{}
}

// start counts the caller, which is to run the code.
func (b *branches) start(linger time.Duration, suspend func([]string)) {
	b.linger, b.suspend, b.busy, b.awaiting = linger, suspend, 1, map[string]bool{}
	b.own = map[string]bool{goroutine(): true}
}

// update makes a change. Whoever that wakes counts as busy at once, so the run never
// looks idle in between.
func (b *branches) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	b.parked = slices.DeleteFunc(b.parked, func(p parked) bool {
		if !p.ready() {
			return false
		}
		b.busy++
		close(p.wake)
		return true
	})
	switch {
	case b.busy > 0 && b.idle != nil:
		b.idle.Stop()
		b.idle = nil
	case b.busy == 0 && b.idle == nil:
		var timer *time.Timer
		timer = time.AfterFunc(b.linger, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if b.idle == timer {
				b.suspend(slices.Sorted(maps.Keys(b.awaiting)))
			}
		})
		b.idle = timer
	}
}

// park returns once ready, which runs under the lock, reports true. Every branch ends
// when its session does, so this needs no context.
func (b *branches) park(ready func() bool) {
	p := parked{ready, make(chan struct{})}
	b.update(func() { b.busy, b.parked = b.busy-1, append(b.parked, p) })
	<-p.wake
}

func (b *branches) counts(goroutine string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.own[goroutine]
}

// await counts the caller as waiting for a step, until it calls done.
func (b *branches) await(id string) (done func()) {
	b.update(func() { b.busy, b.awaiting[id] = b.busy-1, true })
	return func() {
		b.update(func() {
			b.busy++
			delete(b.awaiting, id)
		})
	}
}

// Future is a step that runs beside the code that began it.
type Future[Out any] struct {
	session *session
	// done is closed under the lock of the session's branches.
	done chan struct{}
	out  Out
	err  error
}

// Go is like [Step], but returns at once. fn may have steps, sleeps and waits of its
// own, with the context that it is given. With 256 of its futures under way, the caller
// waits for one to end.
//
// Neither a step nor a run ends before all its futures have. To keep replays alike,
// there is no way to ask which of several ended first.
func Go[In, Out any](ctx context.Context, name string, in In, fn func(context.Context, In) (Out, error), opts ...StepOption) *Future[Out] {
	f := &Future[Out]{}
	c, leave, err := enterCall(ctx, name, in, opts)
	if f.err = err; err != nil {
		return f
	}
	defer leave()
	s, outer := c.session, c.scope
	s.park(func() bool { return outer.futures < maxFutures })
	f.session, f.done = s, make(chan struct{})
	parent := goroutine()
	s.update(func() { s.busy, outer.futures, outer.parent = s.busy+1, outer.futures+1, parent })
	go func() {
		self := goroutine()
		s.update(func() { s.own[self] = true })
		defer s.update(func() {
			s.busy, outer.futures = s.busy-1, outer.futures-1
			delete(s.own, self)
			close(f.done)
		})
		defer s.contain(&f.err)
		f.out, f.err = perform(ctx, c, in, fn)
	}()
	return f
}

// Get waits for the step's outcome. Any goroutine may call it.
func (f *Future[Out]) Get() (Out, error) {
	switch {
	case f.session == nil, f.ended():
	case f.session.counts(goroutine()):
		f.session.park(f.ended)
	default:
		<-f.done
	}
	return f.out, f.err
}

func (f *Future[Out]) ended() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// All waits for every future. It returns their results in order, and the first error.
func All[Out any](futures ...*Future[Out]) (outs []Out, first error) {
	for _, f := range futures {
		out, err := f.Get()
		if outs = append(outs, out); first == nil {
			first = err
		}
	}
	return outs, first
}
