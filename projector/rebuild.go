package projector

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// longHistory is the number of events from which loading an aggregate from
	// its last fold costs less than folding them all.
	longHistory = 256
	// foldBudget bounds the bytes of the events behind the states in memory.
	foldBudget = 64 << 20
)

// Rebuild makes every bucket agree with the log: it makes a missing bucket,
// replaces wrong values and removes keys that the log does not know. It
// announces nothing, and is safe beside running projectors.
//
// progress, if set, hears how many events are accounted for, from one goroutine
// at a time. The total grows with each bucket. An aggregate with events that are too new is
// left as it is, and reported as CodeIncompatible once the rest are done.
func Rebuild(ctx context.Context, conn *nats.Conn, progress func(done, total uint64)) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	if progress == nil {
		progress = func(_, _ uint64) {}
	}
	log := streams.Leader{JS: js, Stream: schemas.LogStream}
	buckets := newKinds(js).buckets
	var counted uint64
	var incompatible error
	for _, kind := range slices.Sorted(maps.Keys(buckets)) {
		b, before := buckets[kind], counted
		if _, err := b.ensure(ctx, log); err != nil {
			return err
		}
		err := rebuild(ctx, log, kind, b, func(done, total uint64) {
			counted = before + total
			progress(before+done, counted)
		})
		if err == nil {
			continue
		}
		if err = fmt.Errorf("rebuild %s: %w", b.name, err); schemas.CodeOf(err) != schemas.CodeIncompatible {
			return err
		}
		incompatible = cmp.Or(incompatible, err)
	}
	return incompatible
}

// target is one key that is in the bucket, in the log, or both.
type target struct {
	revision uint64
	digest   [sha256.Size]byte // of the value in KV
	count    uint64            // of its events

	view    view // set while the scan is folding it
	weight  int
	skipped bool // the scan has given it up
}

// rebuilder writes each key at most once. One scan of the log folds the short
// histories, and drops each state at its last event. Whatever is long, does
// not fit in memory or is in any way odd is loaded by itself afterwards.
type rebuilder struct {
	kind    string
	bucket  bucket
	targets map[string]*target // by key
	weight  int
	group   *errgroup.Group

	mu           sync.Mutex
	done, total  uint64
	progress     func(done, total uint64)
	incompatible error
}

func rebuild(ctx context.Context, log streams.Leader, kind string, b bucket, progress func(done, total uint64)) error {
	r := &rebuilder{kind: kind, bucket: b, targets: map[string]*target{}, progress: progress}
	// KV is read before the log, so no honest value is newer than the one that replaces it.
	if err := r.readKeys(ctx); err != nil {
		return fmt.Errorf("read keys: %w", err)
	}
	short, err := r.readCounts(ctx, log)
	if err != nil {
		return err
	}
	info, err := log.Info(ctx)
	if err != nil {
		return err
	}
	progress(0, r.total)
	r.group, ctx = errgroup.WithContext(ctx)
	r.group.SetLimit(writers)
	if short > writers {
		err = log.Scan(ctx, info.State.LastSeq, func(m *streams.Message) { r.fold(ctx, m) })
	}
	for key, t := range r.targets {
		if err == nil && ctx.Err() == nil {
			r.start(t, func() error { return r.mend(ctx, key) })
		}
	}
	err = cmp.Or(err, ctx.Err())
	if failure := r.group.Wait(); failure != nil {
		return failure
	}
	return cmp.Or(err, r.incompatible)
}

func (r *rebuilder) readKeys(ctx context.Context) error {
	return r.bucket.stream.Each(ctx, func(m *streams.Message) {
		key := strings.TrimPrefix(m.Subject, r.bucket.subject(""))
		r.targets[key] = &target{revision: m.Sequence, digest: sha256.Sum256(m.Data)}
	})
}

// readCounts returns how many aggregates have a short history.
func (r *rebuilder) readCounts(ctx context.Context, log streams.Leader) (short int, err error) {
	counts, err := log.Counts(ctx, streams.LogPrefix+"*."+r.kind+".*")
	for subject, count := range counts {
		address, ok := addressOf(subject)
		if !ok {
			continue
		}
		t := r.targets[address.Key()]
		if t == nil {
			t = &target{}
			r.targets[address.Key()] = t
		}
		t.count, t.skipped, r.total = count, count >= longHistory, r.total+count
		if !t.skipped {
			short++
		}
	}
	return short, err
}

func (r *rebuilder) fold(ctx context.Context, m *streams.Message) {
	address, err := schemas.ParseAddress(strings.TrimPrefix(m.Subject, streams.LogPrefix))
	t := r.targets[address.Key()]
	if err != nil || address.Kind != r.kind || t == nil || t.count == 0 || t.skipped {
		return
	}
	if t.view == nil {
		t.view = r.bucket.kind.start(address)
	}
	v, e, err := t.view.step(m)
	t.view, t.weight, r.weight = v, t.weight+len(m.Data), r.weight+len(m.Data)
	// After a reset the count no longer says which event is the last.
	if t.skipped = err != nil || e.Type == schemas.EventReset || r.weight > foldBudget; !t.skipped && v.Sequence() < t.count {
		return
	}
	t.view, r.weight = nil, r.weight-t.weight
	if !t.skipped {
		delete(r.targets, address.Key())
		r.start(t, func() error { return r.store(ctx, t, v) })
	}
}

func (r *rebuilder) store(ctx context.Context, t *target, v view) error {
	value, err := v.value()
	if err != nil || sha256.Sum256(value) == t.digest {
		return err
	}
	if err = r.bucket.put(ctx, v.Address().Key(), value, t.revision); isConflict(err) {
		return r.bucket.mend(ctx, v.Address())
	}
	return err
}

func (r *rebuilder) mend(ctx context.Context, key string) error {
	namespace, name, _ := strings.Cut(key, ".")
	if address, ok := addressOf(schemas.Address{Namespace: namespace, Kind: r.kind, Name: name}.LogSubject()); ok {
		return r.bucket.mend(ctx, address)
	}
	return r.bucket.update(ctx, key, func([]byte) ([]byte, error) { return nil, nil })
}

// start runs the job that settles t, as soon as a writer is free.
func (r *rebuilder) start(t *target, job func() error) {
	r.group.Go(func() error {
		err := job()
		r.mu.Lock()
		defer r.mu.Unlock()
		if schemas.CodeOf(err) == schemas.CodeIncompatible {
			r.incompatible, err = err, nil
		}
		if r.done += t.count; err == nil {
			r.progress(r.done, r.total)
		}
		return err
	})
}
