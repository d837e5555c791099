package projector

import (
	"context"
	"runtime"
	"strings"
	"sync"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// foldBudget bounds the bytes of the events behind the states in memory.
	foldBudget = 64 << 20
	// maxFolders is about as many as one reader can feed.
	maxFolders = 8
	// pagesAhead is how many pages of the log a folder may lag behind the reader.
	pagesAhead = 8
)

// due is an event that a folder has yet to apply.
type due struct {
	*streams.Message
	address schemas.Address
	target  *target
}

// scan reads the log once, and folds the short histories on all cores. The events of
// one aggregate all go to one folder, in order.
func (r *rebuilder) scan(ctx context.Context, log streams.Leader, through uint64) error {
	queues := make([]chan []due, min(runtime.GOMAXPROCS(0), maxFolders))
	var folders sync.WaitGroup
	defer folders.Wait()
	for i := range queues {
		queues[i] = make(chan []due, pagesAhead)
		defer close(queues[i])
		folders.Go(func() {
			for share := range queues[i] {
				for _, d := range share {
					r.fold(ctx, d)
				}
			}
		})
	}
	return log.ScanPages(ctx, through, func(page []*streams.Message) {
		for i, share := range r.deal(page, len(queues)) {
			queues[i] <- share
		}
	})
}

// deal divides the events of a page that belong to short histories among n folders.
func (r *rebuilder) deal(page []*streams.Message, n int) [][]due {
	shares := make([][]due, n)
	for _, m := range page {
		address, err := schemas.ParseAddress(strings.TrimPrefix(m.Subject, streams.LogPrefix))
		if t := r.targets[address.Key()]; err == nil && address.Kind == r.kind && t != nil && t.short() {
			shares[t.lane%n] = append(shares[t.lane%n], due{m, address, t})
		}
	}
	return shares
}

func (r *rebuilder) fold(ctx context.Context, d due) {
	t := d.target
	if t.skipped || t.folded {
		return
	}
	if t.view == nil {
		t.view = r.bucket.kind.start(d.address)
	}
	v, e, err := t.view.step(d.Message)
	t.view, t.weight = v, t.weight+len(d.Data)
	heavy := r.weight.Add(int64(len(d.Data))) > foldBudget
	// After a reset the count no longer says which event is the last.
	if t.skipped = err != nil || e.Type == schemas.EventReset || heavy; !t.skipped && v.Sequence() < t.count {
		return
	}
	r.weight.Add(-int64(t.weight))
	if t.view, t.folded = nil, !t.skipped; t.folded {
		r.start(t, func() error { return r.store(ctx, t, v) })
	}
}
