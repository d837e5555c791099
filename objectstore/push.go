package objectstore

import (
	"bytes"
	"context"
	"encoding/hex"
	"iter"
	"slices"

	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

// framePages is the size of the frames that are written; readers take any. A
// restore fetches a frame for each scattered page that it touches, while every
// frame costs the server a write.
const framePages = 8

var zeroPage [PageSize]byte

// Change sets consecutive pages of a blob: either to Data or to zeros.
type Change struct {
	// Page is the number of the first.
	Page int64
	// Data is whole pages, padded with zeros past the end of the blob. It may
	// be reused once the next change is asked for.
	Data []byte
	// Zeros is a number of pages.
	Zeros int64
}

// Push stores changes as one layer on top of the stack, and returns the new
// blob. It leaves out the pages that it can tell are unchanged without asking
// JetStream, and adds no layer if none remain. After an error the stack is as
// it was.
//
// changes must be in page order and not overlap. Push starts it again whenever
// the upload has to start again. owner is as for [Store.Put].
func (k *Stack) Push(ctx context.Context, owner string, changes iter.Seq2[Change, error]) (Blob, error) {
	k.pushing.Lock()
	defer k.pushing.Unlock()
	err := k.store.write(ctx, owner, func(ctx context.Context, w *writer) error {
		b := &builder{stack: k, writer: w}
		l, err := b.build(ctx, changes)
		if l != nil {
			k.stack(l)
		}
		return err
	})
	if err != nil {
		return Blob{}, err
	}
	return k.Blob(), nil
}

// builder makes one layer. Its source adds the index's extents, while the
// pipeline adds the frames.
type builder struct {
	*writer
	stack    *Stack
	pipeline *pipeline
	index    format.Index
	seqs     []uint64
	filling  []byte // the next frame
	end      int64  // of the last change
}

func (b *builder) build(ctx context.Context, changes iter.Seq2[Change, error]) (l *layer, err error) {
	b.store.noteNonce(b.nonce, "")
	defer func() {
		if l == nil {
			b.uncache()
		} else {
			b.store.noteNonce(b.nonce, l.id)
		}
	}()
	b.pipeline = b.startPipeline(ctx, b.frameStored)
	if err := b.pipeline.close(b.addAll(changes)); err != nil || b.index.Empty() {
		return nil, err
	}
	o, r, err := b.finish(ctx, format.KindLayer, b.index.Encode(), b.seqs)
	if err != nil {
		return nil, err
	}
	b.store.cacheLayer(o.id, r)
	index := b.index // a copy, so that the layer does not keep the builder alive
	return &layer{object: o, index: &index, seqs: b.seqs}, nil
}

func (b *builder) addAll(changes iter.Seq2[Change, error]) error {
	for c, err := range changes {
		if err == nil {
			err = b.add(c)
		}
		if err != nil {
			return err
		}
	}
	return b.flush()
}

func (b *builder) add(c Change) error {
	count := c.Zeros + int64(len(c.Data)/PageSize)
	if len(c.Data)%PageSize != 0 || c.Zeros < 0 || (c.Zeros > 0 && len(c.Data) > 0) ||
		c.Page < b.end || count > pagesIn(b.stack.size)-c.Page {
		return schemas.Errorf(schemas.CodeInvalid, "the change at page %d is malformed, out of order or outside the blob", c.Page)
	}
	// Bytes past the end would come to light when the blob grows.
	if over := (c.Page+count)*PageSize - b.stack.size; over > 0 && len(c.Data) > 0 &&
		!bytes.Equal(c.Data[int64(len(c.Data))-over:], zeroPage[:over]) {
		return schemas.Errorf(schemas.CodeInvalid, "the change at page %d has data past the end of the blob", c.Page)
	}
	b.end = c.Page + count
	b.addZeros(c.Page, c.Zeros)
	page := c.Page
	for data := range slices.Chunk(c.Data, PageSize) {
		if err := b.addPage(page, data); err != nil {
			return err
		}
		page++
	}
	return context.Cause(b.pipeline.ctx)
}

func (b *builder) addZeros(page, count int64) {
	if !b.stack.IsHole(page*PageSize, count*PageSize) {
		b.index.AddExtent(format.Extent{Page: page, Count: count, Zero: true})
	}
}

func (b *builder) addPage(page int64, data []byte) error {
	if bytes.Equal(data, zeroPage[:]) {
		b.addZeros(page, 1)
		return nil
	}
	if b.unchanged(page, data) {
		return nil
	}
	b.index.AddExtent(format.Extent{Page: page, Count: 1})
	if b.filling == nil {
		b.filling = make([]byte, 0, framePages*PageSize)
	}
	if b.filling = append(b.filling, data...); len(b.filling) == framePages*PageSize {
		return b.flush()
	}
	return nil
}

func (b *builder) unchanged(page int64, data []byte) bool {
	b.stack.mu.RLock()
	ref, at := b.stack.find(page)
	b.stack.mu.RUnlock()
	if ref.layer == nil {
		return false
	}
	old := b.store.cachedFrame(ref.layer, ref.n)
	return old != nil && bytes.Equal(old[at:at+PageSize], data)
}

func (b *builder) flush() error {
	frame := b.filling
	if b.filling = nil; frame == nil {
		return nil
	}
	return b.pipeline.add(frame, nil)
}

func (b *builder) frameStored(c *chunk) {
	b.index.AddFrame(c.hash, c.size/PageSize, len(c.stored))
	name, offset := segment(b.nonce, b.index.Frames, len(b.seqs))
	b.store.disk.Write(name, offset, c.stored)
	b.seqs = append(b.seqs, c.seq)
}

// uncache drops the frames of a failed attempt, which nothing can name.
func (b *builder) uncache() {
	b.store.nonces.Delete(hex.EncodeToString(b.nonce))
	for n := 0; n < len(b.seqs); n += segmentFrames {
		name, _ := segment(b.nonce, b.index.Frames, n)
		b.store.disk.Remove(name)
	}
}
