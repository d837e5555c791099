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
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// longHistory is the number of events from which loading an aggregate from
// its last fold costs less than folding them all.
const longHistory = 256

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
	lane     int               // chooses its folder, which has the rest to itself during the scan

	view    view // set while the scan is folding it
	weight  int
	skipped bool // the scan has given it up
	folded  bool // the scan has settled it
}

func (t *target) short() bool { return t.count > 0 && t.count < longHistory }

// rebuilder writes each key at most once. One scan of the log folds the short
// histories, and drops each state at its last event. Whatever is long, does
// not fit in memory or is in any way odd is loaded by itself afterwards.
type rebuilder struct {
	kind    string
	bucket  bucket
	targets map[string]*target // by key
	weight  atomic.Int64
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
		err = r.scan(ctx, log, info.State.LastSeq)
	}
	for key, t := range r.targets {
		if !t.folded && err == nil && ctx.Err() == nil {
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
		t.count, r.total = count, r.total+count
		if t.short() {
			t.lane, short = short, short+1
		}
	}
	return short, err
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
