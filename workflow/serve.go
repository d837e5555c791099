package workflow

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// The pause after a failure that may pass doubles from minPause to maxPause.
	minPause, maxPause = 50 * time.Millisecond, 10 * time.Second
	// faultsBorne is how often a call is made again after a host's own fault.
	faultsBorne = 3
)

// Serve works on the namespace's runs of the given workflows: new ones, those whose
// timers have fired or signals have come, and those of workers that have died. It
// waits out outages, unless the NATS connection closes: give that nats.MaxReconnects(-1).
// When ctx ends it leaves each run to other workers as its steps return, and returns nil.
func Serve(ctx context.Context, c *client.Client, workflows []Definition, opts ...Option) error {
	cfg, known := configure(c, opts), map[string]Definition{}
	for _, w := range workflows {
		if known[w.Name()] != nil {
			return schemas.Errorf(schemas.CodeInvalid, "two workflows are named %q", w.Name())
		}
		if err := cfg.checkClaim(w.Name()); err != nil {
			return err
		}
		known[w.Name()] = w
	}
	if cfg.limit < 1 {
		return schemas.Errorf(schemas.CodeInvalid, "a worker's limit must be at least 1 run")
	}
	var working sync.WaitGroup
	defer working.Wait()
	life, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	names, slots := slices.Sorted(maps.Keys(known)), make(chan struct{}, cfg.limit)
	for life.Err() == nil {
		select {
		case slots <- struct{}{}:
			<-slots
		case <-life.Done():
		}
		offered, err := persist(life, cfg, func() ([]schemas.Offered, error) { return c.Poll(life, names, cap(slots)-len(slots)) })
		if err != nil {
			stop(err)
		}
		for _, run := range offered {
			slots <- struct{}{}
			working.Go(func() {
				defer func() { <-slots }()
				// An invalid claim is this worker's own, and would be for every run.
				if err := take(life, c.Run(run.Name), known[run.Workflow], cfg); schemas.CodeOf(err) == schemas.CodeInvalid {
					stop(err)
				} else if err != nil && life.Err() == nil {
					cfg.logger.Warn("could not take a run", "run", run.Name, "error", err)
				}
			})
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(life)
}

// persist repeats a call while its failure may pass.
func persist[T any](ctx context.Context, cfg settings, call func() (T, error)) (T, error) {
	for pause, faults := minPause, 0; ; pause = min(2*pause, maxPause) {
		reply, err := call()
		switch schemas.CodeOf(err) {
		case schemas.CodeUnavailable, schemas.CodeNoCapacity, schemas.CodeStorageFull:
		case schemas.CodeInternal:
			if faults++; faults > faultsBorne {
				return reply, err
			}
		default:
			return reply, err
		}
		if cfg.client.Closed() {
			return reply, err
		} else if ctx.Err() == nil {
			cfg.logger.Warn("waiting for sandstate", "error", err)
		}
		if !wait.For(ctx, pause) {
			return reply, context.Cause(ctx)
		}
	}
}
