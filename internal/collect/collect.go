// Package collect erases the stored objects that nothing retained needs.
//
// A pass lists the objects, and then reads one prefix of the log. An object is
// garbage if no state in that prefix reaches it and its tag shows that no later
// event can be the first to name it. Events pass objects on only from a state
// that still reaches them, so garbage stays garbage: passes need no lock, and
// any number may run at once.
package collect

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/runlog"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// width is how many requests a pass has in flight.
	width = 16
	// surveys is how often a pass reads the log before it believes in damage. Another
	// pass may have erased a manifest that a state named a moment ago.
	surveys = 3
)

// Collector must not be copied once it is used.
type Collector struct {
	JS     jetstream.JetStream
	Logs   *attach.Logs
	Images *events.Log[image.State]
	Runs   *runlog.Log
	Tables *table.Tables
	// Sweep has [table.Tables.Sweep] called, on the host that gathers a table's changes.
	Sweep func(ctx context.Context, address schemas.Address, now time.Time, settled uint64) error
	// Grace is how long a pin or an image's upload may go unfinished.
	Grace  time.Duration
	Logger *slog.Logger

	mu sync.Mutex
	// known is the last survey, of which the next reads only what has changed.
	known map[schemas.Address]*entry
}

// Result is what a pass did.
type Result struct {
	schemas.Collection
	// Erased lists the objects that it has removed, or set out to.
	Erased []string
	// Stored is what is left of the uploads of each namespace that has a quota.
	Stored map[string]schemas.Size
}

// Collect makes one pass. It first finishes what dead hosts left half done,
// unless it is a dry run. Damage that hides what is needed is CodeCorrupt, and
// nothing is then erased.
func (c *Collector) Collect(ctx context.Context, dryRun bool) (Result, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	result := Result{Collection: schemas.Collection{DryRun: dryRun}}
	objects, err := c.Logs.Store.List(ctx)
	if err != nil {
		return result, fmt.Errorf("list the objects: %w", err)
	}
	p, err := c.survey(ctx)
	if err == nil && !dryRun {
		if tidied, swept := c.tidy(ctx, p), c.sweep(ctx, p, objects); tidied || swept {
			p, err = c.survey(ctx)
		}
	}
	for n := 1; err == nil && p.damage() != nil && n < surveys; n++ {
		p, err = c.survey(ctx)
	}
	if err == nil {
		err = p.damage()
	}
	if err != nil {
		return result, fmt.Errorf("nothing was collected: %w", err)
	}
	garbage := c.judge(p, objects, &result)
	if dryRun {
		return result, nil
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(width)
	for _, o := range garbage {
		if o.ID != "" {
			result.Erased = append(result.Erased, o.ID)
		}
		g.Go(func() error { return c.Logs.Store.Remove(ctx, o) })
	}
	return result, g.Wait()
}

// judge counts the objects, and returns the garbage.
func (c *Collector) judge(p prefix, objects []objectstore.Object, result *Result) (garbage []objectstore.Object) {
	needed, tagged, namespaces := p.needed(), make(map[string]*entry, len(p.entries)), make(map[string]string, len(p.entries))
	result.Stored = map[string]schemas.Size{}
	for address, e := range p.entries {
		of := tag.Of(address)
		if tagged[of], namespaces[of] = e, address.Namespace; address.Kind == schemas.KindQuota {
			result.Stored[address.Name] = 0
		}
	}
	// The objects of one tag wait for the same event, so the last dates them all.
	newest := map[string]time.Time{}
	for _, o := range objects {
		if o.Written.After(newest[o.Owner]) {
			newest[o.Owner] = o.Written
		}
	}
	for _, o := range objects {
		size := schemas.Size(o.Bytes)
		switch {
		case needed[o.ID]:
			result.KeptObjects++
			result.KeptBytes += size
		case c.awaited(o.Owner, p.now.Sub(newest[o.Owner]), tagged):
			result.SparedObjects++
			result.SparedBytes += size
		default:
			result.FreedObjects++
			result.FreedBytes += size
			garbage = append(garbage, o)
			continue
		}
		t, _ := tag.Parse(o.Owner)
		if _, limited := result.Stored[namespaces[t.Aggregate]]; limited {
			result.Stored[namespaces[t.Aggregate]] += size
		}
	}
	return garbage
}

// awaited reports whether work under way may still need what has an owner tag.
func (c *Collector) awaited(owner string, age time.Duration, tagged map[string]*entry) bool {
	t, ok := tag.Parse(owner)
	e := tagged[t.Aggregate]
	if e == nil {
		e = &entry{}
	}
	switch {
	case !ok:
		return age < c.Grace
	case t.Scratch:
		return e.exists && age < tag.ScratchLife
	case t.Sequence > e.sequence: // the log has lost its tail, and may get it back
		return true
	case t.Epoch == 0:
		return t.Sequence == e.sequence && age < tag.NextLife
	default:
		return t.Epoch == e.epoch && t.Sequence >= e.settled
	}
}

// tidy reports whether it has tried to append anything. What fails is left for
// the next pass, and keeps its objects until then.
func (c *Collector) tidy(ctx context.Context, p prefix) (tried bool) {
	try := func(address schemas.Address, err error) {
		if tried = true; err != nil && ctx.Err() == nil {
			c.Logger.Warn("could not finish abandoned work", address.Kind, address.Key(), "error", err)
		}
	}
	for address, e := range p.entries {
		releases := false
		for _, pin := range e.pins {
			if len(pin.Volumes) > 0 {
				releases = true
			} else if p.now.Sub(pin.At) > c.Grace {
				try(address, c.Logs.Unpin(ctx, address, pin.Sequence, sandbox.Cause{}, schemas.ReasonExpired))
			}
		}
		if releases {
			try(address, c.Logs.Release(ctx, address, sandbox.Cause{}))
		}
		if _, held := p.attachment(address, e); e.holder.UID != "" && !held {
			_, err := c.Logs.Load(ctx, address, sandbox.Cause{})
			try(address, err)
		}
	}
	return tried
}
