// Package projector turns the log into current state in KV buckets, and into
// the subscribers' feed.
//
// Projectors elect no leader and hold no lock. Each reads the whole log in
// order, writes a batch's states to KV by compare-and-set, and then announces
// its events one by one, each by compare-and-set on the feed's last sequence.
// An announcement carries its position in the log, so the feed itself says
// where to carry on, and whoever loses a race skips what the winner announced.
package projector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/audit"
	"github.com/sandstate/sandstate/internal/monitor"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// cachedViews bounds the states in memory. Any other is loaded from its last fold.
	cachedViews = 2048
	// checkEvery is how often a projector looks whether its buckets are still there.
	checkEvery = time.Second
	// gather has events that follow each other closely share their writes to KV, each of
	// which is synced on the disk that the log is waiting for.
	gather = 25 * time.Millisecond
	// The pause after a failure doubles from minPause to maxPause.
	minPause, maxPause = 20 * time.Millisecond, 2 * time.Second
)

// Config is what a projector needs.
type Config struct {
	// Conn should reconnect without limit. Whoever listens to events sees its inbox, so
	// with tenants give it the [schemas.InboxPrefix] of [schemas.SystemNamespace], in
	// which hosts do not answer them.
	Conn *nats.Conn
	// Dir, if set, is where it keeps a key, with which it then signs the audit trail.
	Dir string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Ready, if set, is called once, when the buckets are filled and the
	// projector follows the log.
	Ready func()
}

type projector struct {
	js     jetstream.JetStream
	logger *slog.Logger
	log    streams.Leader
	kinds  kinds
	feed   feed
	views  *lru.Cache[schemas.Address, view]
	// filled holds the creation time of each bucket that is known to be filled.
	filled map[string]string
	// suspect is set when the log has lost or moved events of unknown aggregates.
	suspect bool
}

// Run projects the log until ctx ends, and then returns nil. It fails if the
// streams do not exist at its start, or if the connection is closed for good.
// It waits out anything else, and logs why.
//
// A damaged aggregate is marked in KV, and its events are kept off the feed
// until one of them restates the whole state, as a reset does. At an event of
// a newer format or type the feed waits for a newer projector, since passing
// over it would leave a gap for good.
func Run(ctx context.Context, cfg Config) error {
	js, err := jetstream.New(cfg.Conn)
	if err != nil {
		return err
	}
	p := &projector{
		js: js, logger: cmp.Or(cfg.Logger, slog.Default()), log: streams.Leader{JS: js, Stream: schemas.LogStream},
		kinds: newKinds(js), feed: newFeed(js), filled: map[string]string{},
	}
	if p.views, err = lru.New[schemas.Address, view](cachedViews); err != nil {
		return err
	}
	if cfg.Dir != "" {
		signer, err := audit.NewSigner(js, cfg.Dir, p.logger)
		if err != nil {
			return err
		}
		stop, err := signer.Start(ctx)
		if err != nil {
			return err
		}
		defer stop()
	}
	started, reported, pause := false, "", minPause
	ready := sync.OnceFunc(func() {
		if started = true; cfg.Ready != nil {
			cfg.Ready()
		}
	})
	var failure atomic.Pointer[error]
	failure.Store(new(error))
	defer monitor.Require(func() error { return *failure.Load() })()
	for {
		err := p.follow(ctx, ready, func() {
			reported, pause = "", minPause
			failure.Store(new(error))
		})
		failure.Store(new(fmt.Errorf("the projector is interrupted: %w", err)))
		switch {
		case ctx.Err() != nil:
			return nil
		case cfg.Conn.IsClosed():
			return schemas.Errorf(schemas.CodeUnavailable, "the connection to NATS is closed: %v", cmp.Or(cfg.Conn.LastError(), err))
		case !started && errors.Is(err, streams.ErrNoStream) && !errors.Is(err, errNoBucket):
			return err
		case err.Error() == reported:
		case schemas.CodeOf(err) == schemas.CodeUnavailable:
			p.logger.Warn("projector interrupted, trying again", "error", err)
		default:
			p.logger.Error("projector cannot go on, trying again", "error", err)
		}
		if sleep(ctx, pause) != nil {
			return nil
		}
		reported, pause = err.Error(), min(2*pause, maxPause)
	}
}

// follow projects from where the feed ends until the first error. It calls
// healthy after each round without one.
func (p *projector) follow(ctx context.Context, ready, healthy func()) error {
	p.views.Purge()
	moved, err := p.feed.locate(ctx)
	if err != nil {
		return err
	}
	if moved {
		p.suspect = true
		p.logger.Warn("the log has been replaced or cut short", "resuming_after", p.feed.last.Position)
	}
	if err := p.checkBuckets(ctx); err != nil {
		return err
	}
	tail, err := p.log.Tail(ctx, p.feed.last.Position)
	if err != nil {
		return err
	}
	defer tail.Close(ctx)
	tail.Gather = gather
	ready()
	for checked := time.Now(); ; healthy() {
		batch, err := tail.Next(ctx)
		if err != nil {
			return err
		}
		if tail.Holes > 0 {
			p.logger.Error("the log has lost events", "count", tail.Holes)
			p.suspect, tail.Holes = true, 0
		}
		if err := p.project(ctx, batch); err != nil {
			return err
		}
		if len(batch) == 0 || time.Since(checked) >= checkEvery {
			if err := p.checkBuckets(ctx); err != nil {
				return err
			}
			if info, err := p.log.Info(ctx); err == nil {
				monitor.ProjectorLag.Set(float64(max(info.State.LastSeq, tail.Position()) - tail.Position()))
			}
			checked = time.Now()
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
