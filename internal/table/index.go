package table

import (
	"context"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// An index is due after this many events or bytes, which bound a host's first replay.
	indexEvents = 512
	indexBytes  = 1 << 20
	// slack is how many times that a table may grow while a long merge runs.
	slack = 8
	// maxBacklog is how many indexes may be due when they cannot be stored.
	maxBacklog = 2 * slack
	// indexAgain is the pause after a failure.
	indexAgain = 5 * time.Second
)

// backlog returns how many indexes are due.
func (v *View) backlog() int64 {
	if !v.State.Exists() {
		return 0
	}
	return max(int64(v.Sequence()-v.State.Index.Through)/indexEvents, v.Unflushed()/indexBytes)
}

// indexIfDue starts an indexer, unless one runs.
func (t *Tables) indexIfDue(h *handle) {
	v := h.seen.Load()
	if v.backlog() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if h.indexing != nil || t.life.Err() != nil {
		return
	}
	done := make(chan struct{})
	h.indexing = done
	t.indexers.Go(func() {
		err := t.index(t.life, h, v)
		h.failure.Store(&err)
		if close(done); err != nil && t.life.Err() == nil {
			t.Logger.Warn("could not store an index", v.Address().Kind, v.Address().Key(), "error", err)
			wait.For(t.life, indexAgain)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		h.indexing = nil
	})
}

// throttle has writers wait for an indexer that they have left far behind. One that
// fails holds nobody up, so that a full object store does not stop deletions.
func (t *Tables) throttle(ctx context.Context, h *handle) error {
	if h.seen.Load().backlog() < slack {
		return nil
	}
	t.mu.Lock()
	done := h.indexing
	t.mu.Unlock()
	if done == nil {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// checkRoom refuses to add to a table that is far behind with an index that fails, since
// every host must keep in memory all that the index lacks. What gives things up still passes.
func (h *handle) checkRoom(tx *Tx) error {
	switch tx.eventType {
	case "", schemas.EventKeyDeleted, schemas.EventFileRemoved, schemas.EventLocksChanged, schemas.EventSwept:
		return nil
	}
	if err := h.failure.Load(); err != nil && *err != nil && tx.backlog() >= maxBacklog {
		return fmt.Errorf("%s %q takes only deletions until its index can be stored: %w", tx.Address().Kind, tx.Address().Name, *err)
	}
	return nil
}

// index stores the rows as of v, while writes go on.
func (t *Tables) index(ctx context.Context, h *handle, v *View) error {
	upload, owner := v.Upload()
	segments, err := v.Flush(ctx, t.Store, owner, time.Now())
	if err != nil {
		return err
	}
	return t.transact(ctx, h, Cause{}, func(tx *Tx) error {
		// After another's index, the older segments that this one names may be gone.
		if tx.State.Exists() && tx.State.Index.Through == v.State.Index.Through && tx.CheckUpload(upload) == nil {
			d := &schemas.TableEvent{Index: &schemas.Index{Through: v.Sequence(), Segments: segments}}
			tx.Announce(schemas.EventIndexed, d, d)
		}
		return nil
	})
}
