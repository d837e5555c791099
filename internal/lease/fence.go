package lease

import (
	"context"
	"sync"
	"time"

	"github.com/sandstate/sandstate/internal/wait"
)

// Suspender is a process that can be stopped and let go without waiting.
type Suspender interface {
	Suspend()
	Continue()
}

// Fence stops what a lease guards before any peer may take the lease for dead,
// and lets it go again once a renewal has succeeded.
type Fence struct {
	mu      sync.Mutex
	until   time.Time // the end of validity
	renewed time.Time
	gap     time.Time     // the end of the last long pause between renewals
	valid   time.Duration // the time for which it had been valid by renewed
	closed  bool
	timer   *time.Timer
	next    chan struct{} // closed at the next renewal
	guarded map[Suspender]struct{}
}

func newFence() *Fence {
	return &Fence{closed: true, next: make(chan struct{}), guarded: map[Suspender]struct{}{}}
}

// extend notes a renewal that was sent at began, and so is good from then.
func (f *Fence) extend(began time.Time, validity time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	if now.Sub(f.renewed) > validity*5/8 {
		f.gap = now
	}
	f.valid, f.renewed, f.until = f.validBy(now), now, began.Add(validity)
	close(f.next)
	f.next = make(chan struct{})
	if f.timer != nil {
		f.timer.Stop()
	}
	f.timer = time.AfterFunc(f.until.Sub(now), func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.enforce()
	})
	f.enforce()
}

func (f *Fence) enforce() {
	closed := !time.Now().Before(f.until)
	if closed == f.closed {
		return
	}
	f.closed = closed
	for s := range f.guarded {
		if closed {
			s.Suspend()
		} else {
			s.Continue()
		}
	}
}

// steadySince reports whether renewals have succeeded without a long pause
// from a moment less than limit ago until now.
func (f *Fence) steadySince(moment time.Time, limit time.Duration) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(moment) < limit && time.Since(f.renewed) < limit && f.gap.Before(moment)
}

// Guard suspends s whenever the lease is not valid, until release is called.
func (f *Fence) Guard(s Suspender) (release func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.enforce()
	f.guarded[s] = struct{}{}
	if f.closed {
		s.Suspend()
	}
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.guarded, s)
	}
}

// Valid reports whether the lease is known to be this host's now.
func (f *Fence) Valid() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Now().Before(f.until)
}

// Await returns once the lease is valid.
func (f *Fence) Await(ctx context.Context) error {
	for ctx.Err() == nil {
		f.mu.Lock()
		valid, next := time.Now().Before(f.until), f.next
		f.mu.Unlock()
		if valid {
			return nil
		}
		select {
		case <-ctx.Done():
		case <-next:
		}
	}
	return context.Cause(ctx)
}

func (f *Fence) validBy(now time.Time) time.Duration {
	return f.valid + max(0, min(now.Sub(f.renewed), f.until.Sub(f.renewed)))
}

func (f *Fence) clock() time.Duration {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.validBy(time.Now())
}

// WithTimeout is like [context.WithTimeoutCause] on a clock that stands still
// while the fence is closed. A VM that was suspended through an outage must
// not be taken for hung.
func (f *Fence) WithTimeout(ctx context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	deadline := f.clock() + d
	go func() {
		for left := d; left > 0; left = deadline - f.clock() {
			if !wait.For(ctx, left) || f.Await(ctx) != nil {
				return
			}
		}
		cancel(cause)
	}()
	return ctx, func() { cancel(context.Canceled) }
}
