package collect

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/runlog"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// listPatience allows for a server that sorts millions of subjects for each page.
const listPatience = time.Minute

// entry is what a pass has to know of one aggregate, as of one of its events.
type entry struct {
	// position and digest identify the event's message.
	position uint64
	digest   [sha256.Size]byte
	sequence uint64
	needs    []string
	// damage says why needs is not complete.
	damage error

	// due is when a table next needs a sweep.
	due time.Time

	// These are a sandbox's. Runs and tables have some of the first four.
	exists         bool
	uid            string
	epoch, settled uint64
	pins           []*sandbox.Pin
	volumes        []schemas.Attachment

	// holder is a volume's, and uid is then its own.
	holder schemas.Holder
}

// prefix is every aggregate as of one position in the log.
type prefix struct {
	entries map[schemas.Address]*entry
	end     uint64
	// now is by the server's clock, which also dates the objects.
	now time.Time
}

func (p prefix) damage() error {
	var damaged []schemas.Address
	for address, e := range p.entries {
		if e.damage != nil {
			damaged = append(damaged, address)
		}
	}
	if len(damaged) == 0 {
		return nil
	}
	first := slices.MinFunc(damaged, func(a, b schemas.Address) int { return strings.Compare(a.String(), b.String()) })
	err := p.entries[first].describeDamage(first)
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		err = fmt.Errorf("%w (`repair` or `rm` it)", err)
	}
	if len(damaged) > 1 {
		err = fmt.Errorf("%w; %d more cannot be read", err, len(damaged)-1)
	}
	return err
}

func (e *entry) describeDamage(address schemas.Address) error {
	return fmt.Errorf("%s %q in namespace %q: %w", address.Kind, address.Name, address.Namespace, e.damage)
}

// needed returns the ids of all the objects that p needs.
func (p prefix) needed() map[string]bool {
	needed := map[string]bool{}
	for address, e := range p.entries {
		if !p.superseded(address, e) {
			for _, id := range e.needs {
				needed[id] = true
			}
		}
	}
	return needed
}

// attachment finds a volume in the sandbox that its own log names.
func (p prefix) attachment(address schemas.Address, volume *entry) (schemas.Attachment, bool) {
	holder := p.entries[schemas.Address{Namespace: address.Namespace, Kind: schemas.KindSandbox, Name: volume.holder.Sandbox}]
	if holder != nil && holder.uid == volume.holder.UID {
		for _, a := range holder.volumes {
			if a.UID == volume.uid && a.Since == volume.holder.Since {
				return a, true
			}
		}
	}
	return schemas.Attachment{}, false
}

// superseded reports whether e is a volume whose contents are in its holder's
// snapshots, so that those which it was attached with will never be read again.
func (p prefix) superseded(address schemas.Address, e *entry) bool {
	a, held := p.attachment(address, e)
	return held && !a.Pending
}

func (c *Collector) leader() streams.Leader {
	return streams.Leader{JS: c.JS, Stream: schemas.LogStream}
}

// survey reads each aggregate's newest state, and then brings those that have
// moved meanwhile to where they stood at the end of that.
func (c *Collector) survey(ctx context.Context) (prefix, error) {
	before, err := c.leader().Info(ctx)
	if err != nil {
		return prefix{}, err
	}
	counts, err := streams.Leader{JS: c.JS, Stream: schemas.LogStream, Patience: listPatience}.Counts(ctx, streams.LogPrefix+">")
	if err != nil {
		return prefix{}, err
	}
	entries := make(map[schemas.Address]*entry, len(counts))
	err = c.readAll(ctx, entries, slices.Collect(maps.Keys(counts)), func(ctx context.Context, subject string) (*streams.Message, error) {
		m, err := c.leader().Last(ctx, subject)
		if err == nil && m == nil {
			err = schemas.Errorf(schemas.CodeCorrupt, "its newest event cannot be read")
		}
		return m, err
	}, counts)
	if err != nil {
		return prefix{}, err
	}
	c.known = entries
	after, err := c.leader().Info(ctx)
	if err != nil {
		return prefix{}, err
	}
	moved, err := c.lastBetween(ctx, before.State.LastSeq, after.State.LastSeq)
	if err != nil {
		return prefix{}, err
	}
	entries = maps.Clone(entries)
	err = c.readAll(ctx, entries, slices.Collect(maps.Keys(moved)), func(_ context.Context, subject string) (*streams.Message, error) {
		return moved[subject], nil
	}, counts)
	c.known = entries
	return prefix{entries: entries, end: after.State.LastSeq, now: after.TimeStamp}, err
}

// lastBetween returns each subject's last message after from, through end.
func (c *Collector) lastBetween(ctx context.Context, from, end uint64) (map[string]*streams.Message, error) {
	last := map[string]*streams.Message{}
	for from < end {
		batch, err := c.leader().Batch(ctx, streams.LogPrefix+">", from+1)
		if err != nil || len(batch) == 0 || batch[0].Sequence != from+1 { // a replica may lag
			m, err := c.leader().Next(ctx, streams.LogPrefix+">", from+1)
			if err != nil {
				return nil, err
			}
			if m == nil || m.Sequence != from+1 {
				return nil, schemas.Errorf(schemas.CodeCorrupt, "the event at stream sequence %d is missing", from+1)
			}
			batch = []*streams.Message{m}
		}
		for _, m := range batch {
			if m.Sequence == from+1 && from < end {
				last[m.Subject], from = m, m.Sequence
			}
		}
	}
	return last, nil
}

// readAll makes an entry for each subject, as of the message that find gives.
func (c *Collector) readAll(ctx context.Context, into map[schemas.Address]*entry, subjects []string,
	find func(context.Context, string) (*streams.Message, error), counts map[string]uint64,
) error {
	var mu sync.Mutex
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(width)
	for _, subject := range subjects {
		g.Go(func() error {
			address, err := schemas.ParseAddress(strings.TrimPrefix(subject, streams.LogPrefix))
			if err != nil {
				return nil // no host writes there, or reads there
			}
			e := &entry{}
			m, err := find(ctx, subject)
			if err == nil {
				e, err = c.read(ctx, address, m, counts[subject])
			}
			if code := schemas.CodeOf(err); code == schemas.CodeCorrupt || code == schemas.CodeIncompatible {
				e.damage, err = err, nil
			}
			mu.Lock()
			defer mu.Unlock()
			into[address] = e
			return err
		})
	}
	return g.Wait()
}

// read returns as much of an entry as it could make, also beside an error. The
// aggregate had count events before m was read.
func (c *Collector) read(ctx context.Context, address schemas.Address, m *streams.Message, count uint64) (*entry, error) {
	e := &entry{position: m.Sequence, digest: sha256.Sum256(m.Data)}
	if old := c.known[address]; old != nil && old.position == e.position && old.digest == e.digest && old.damage == nil && old.sequence >= count {
		return old, nil
	}
	reach := Reach{Store: c.Logs.Store}
	var err error
	switch address.Kind {
	case schemas.KindSandbox:
		v, loadErr := load(ctx, c.Logs.Sandboxes, address, e, count)
		if s := v.State; loadErr == nil {
			e.exists, e.uid, e.epoch, e.settled, e.pins, e.volumes = s.Exists(), s.UID, s.Owner.Epoch, s.Settled, s.Pins, s.Spec.Volumes
			loadErr = reach.Sandbox(ctx, s)
		}
		err = loadErr
	case schemas.KindVolume:
		v, loadErr := load(ctx, c.Logs.Volumes, address, e, count)
		e.uid, e.holder, err = v.State.UID, v.State.Holder, loadErr
		reach.add(v.State.Head.Layers...)
	case schemas.KindImage:
		v, loadErr := load(ctx, c.Images, address, e, count)
		err = loadErr
		for _, contents := range v.State.Contents {
			err = errors.Join(err, reach.Snapshot(ctx, schemas.Snapshot{Manifest: contents.Manifest, Memory: contents.Platform != nil}))
		}
	case schemas.KindRun:
		var v runlog.View
		if v, err = load(ctx, c.Runs, address, e, count); err == nil {
			err = c.run(ctx, v, c.known[address], e, &reach)
		}
	case schemas.KindStore, schemas.KindDrive:
		err = c.table(ctx, address, e, count, &reach)
	case schemas.KindHost, schemas.KindQuota, schemas.KindBackup: // they name no objects
	default:
		err = schemas.Errorf(schemas.CodeIncompatible, "its kind is newer than this program: upgrade sandstate")
	}
	e.needs = reach.IDs()
	return e, err
}

// load returns the zero view beside an error.
func load[S any](ctx context.Context, log *events.Log[S], address schemas.Address, e *entry, count uint64) (none events.View[S], err error) {
	v, _, err := log.LoadPosition(ctx, address, e.position)
	if err != nil {
		return none, err
	}
	if e.sequence = v.Sequence(); e.sequence < count { // a copy of an old event can pass for the newest
		return none, schemas.Errorf(schemas.CodeCorrupt, "its log has %d messages and ends with event %d", count, e.sequence)
	}
	return v, nil
}
