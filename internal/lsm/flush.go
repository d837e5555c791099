package lsm

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	blockSize = 4 << 10
	// keyShare is the least ratio of a block to its first key, which a reader keeps in memory.
	keyShare = 32
	// growth is the least ratio of a segment's size to the sum of the newer ones. It
	// makes both their number and how often a row is copied grow with the logarithm.
	growth = 2
	// maxBlob is room for any segment. What is not written takes none.
	maxBlob = 1 << 50
)

// Flush stores the rows in memory, merged with the newest segments, and returns the
// segments that hold the whole tree. owner is as for [objectstore.Store.Put].
func (t Tree) Flush(ctx context.Context, store *objectstore.Store, owner string, now time.Time) ([]schemas.Segment, error) {
	merged := 0
	for size := t.fresh.size; merged < len(t.segments) && t.segments[merged].Size < growth*size; merged++ {
		size += t.segments[merged].Size
	}
	stack, err := store.OpenBlob(ctx, objectstore.Blob{Size: maxBlob})
	if err != nil {
		return nil, err
	}
	var w writer
	blob, err := stack.Push(ctx, owner, func(yield func(objectstore.Change, error) bool) {
		w = writer{yield: yield, bottom: merged == len(t.segments), now: now.Unix()}
		w.write(ctx, t.levels()[:1+merged])
	})
	if err != nil {
		return nil, err
	}
	segments := []schemas.Segment{{Layer: blob.Layers[0], Size: w.size(), Footer: w.footer}}
	for _, s := range t.segments[merged:] {
		segments = append(segments, s.Segment)
	}
	return segments, nil
}

// writer is one attempt at a segment.
type writer struct {
	yield func(objectstore.Change, error) bool
	// bottom says that nothing lies below, for a deletion to hide.
	bottom bool
	now    int64

	page    int64
	pending []byte
	footer  int64
}

func (w *writer) size() int64 { return w.page*objectstore.PageSize + int64(len(w.pending)) }

func (w *writer) write(ctx context.Context, levels []level) {
	var blocks []byte
	var hashes []uint64
	var start, full int64
	endBlock := func() { blocks, start = binary.AppendUvarint(blocks, uint64(w.size()-start)), w.size() }
	for row, err := range merge(ctx, levels, Range{}) {
		if err != nil {
			w.yield(objectstore.Change{}, err)
			return
		}
		if row.Expires != 0 && row.Expires < w.now {
			row = &Row{Key: row.Key, Deleted: true}
		}
		if row.Deleted && w.bottom {
			continue
		}
		if w.size() == start {
			blocks, full = appendText(blocks, row.Key), int64(max(blockSize, keyShare*len(row.Key)))
		}
		if w.pending, hashes = row.Append(w.pending), append(hashes, hashOf(row.Key)); w.size()-start >= full {
			if endBlock(); !w.emit() {
				return
			}
		}
	}
	if w.size() > start {
		endBlock()
	}
	w.footer = w.size()
	w.pending = appendText(appendText(appendText(append(w.pending, Version), blocks), w.drops(levels)), []byte(newFilter(hashes)))
	padding := make([]byte, -len(w.pending)&(objectstore.PageSize-1))
	w.yield(objectstore.Change{Page: w.page, Data: append(w.pending, padding...)}, nil)
}

// emit passes on the whole pages.
func (w *writer) emit() bool {
	whole := len(w.pending) &^ (objectstore.PageSize - 1)
	ok := w.yield(objectstore.Change{Page: w.page, Data: w.pending[:whole]}, nil)
	w.page, w.pending = w.page+int64(whole/objectstore.PageSize), append(w.pending[:0], w.pending[whole:]...)
	return ok
}

func (w *writer) drops(levels []level) (encoded []byte) {
	if w.bottom {
		return nil
	}
	lists := make([]ranges, len(levels))
	for i, l := range levels {
		lists[i] = l.dropped()
	}
	for _, r := range union(lists...) {
		encoded = appendText(appendText(encoded, r.From), r.To)
	}
	return encoded
}
