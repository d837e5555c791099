package workflow

import (
	"context"
	"sync"
	"time"

	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// lease knows until when no other worker can have the run.
type lease struct {
	mu    sync.Mutex
	until time.Time
	// extended is closed and dropped by the next renewal.
	extended chan struct{}
}

func (l *lease) extend(until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until.After(l.until) {
		l.until = until
	}
	if l.extended != nil {
		close(l.extended)
		l.extended = nil
	}
}

// hold returns once the lease is good, so that a worker which was cut off or stalled
// begins no step until it knows that the run is still its own.
func (l *lease) hold(ctx context.Context) error {
	for ctx.Err() == nil {
		l.mu.Lock()
		good := time.Now().Before(l.until)
		if !good && l.extended == nil {
			l.extended = make(chan struct{})
		}
		extended := l.extended
		l.mu.Unlock()
		if good {
			return nil
		}
		select {
		case <-extended:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// renew sends a renewal five times a lease, without waiting for the one before: a host
// that dies takes a command with it.
func (s *session) renew(held context.Context) {
	var sent sync.WaitGroup
	defer sent.Wait()
	period := time.Duration(s.claim.Lease)
	for wait.For(held, period/5) {
		sent.Go(func() {
			asked := time.Now()
			ctx, cancel := context.WithTimeout(held, period)
			defer cancel()
			if err := s.claim.Renew(ctx); err == nil {
				s.lease.extend(asked.Add(period))
			} else if schemas.CodeOf(err) == schemas.CodeInterrupted || s.client.Closed() {
				_ = s.end(err, nil)
			}
		})
	}
}
