package objectstore

import (
	"context"
	"encoding/hex"

	"github.com/sandstate/sandstate/objectstore/internal/format"
)

// The sizes of the frames that are written; readers take any. A restore fetches a
// frame for each scattered page that it touches, while every frame costs the server
// a write.
const (
	framePages = 8
	// bulkPages is for a push that has come past bulkAfter pages, while somebody waits for it.
	bulkPages = 64
	bulkAfter = 64 << 20 / PageSize
)

// builder makes one layer. Its source adds the index's extents, while the
// pipeline adds the frames.
type builder struct {
	*writer
	pipeline *pipeline
	index    format.Index
	seqs     []uint64
	filling  []byte // the next frame
	full     int    // its length once it is
}

// writeLayer stores what fill adds, and returns nil if that is nothing. fill is
// called again whenever the upload has to start again.
func (s *Store) writeLayer(ctx context.Context, owner string, fill func(*builder) error) (l *layer, err error) {
	err = s.write(ctx, owner, func(ctx context.Context, w *writer) (err error) {
		b := &builder{writer: w}
		s.noteNonce(w.nonce, "")
		if l, err = b.build(ctx, fill); l == nil {
			b.uncache()
		} else {
			s.noteNonce(w.nonce, l.id)
		}
		return err
	})
	return l, err
}

func (b *builder) build(ctx context.Context, fill func(*builder) error) (*layer, error) {
	b.pipeline = b.startPipeline(ctx, b.frameStored)
	err := fill(b)
	if err == nil {
		err = b.flush()
	}
	if err := b.pipeline.close(err); err != nil || b.index.Empty() {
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

// putPage copies a page into the layer. A frame that it begins gets so many pages.
func (b *builder) putPage(page int64, data []byte, pages int) error {
	b.index.AddExtent(format.Extent{Page: page, Count: 1})
	if b.filling == nil {
		b.filling, b.full = newBuffer(pages*PageSize), pages*PageSize
	}
	if b.filling = append(b.filling, data...); len(b.filling) == b.full {
		return b.flush()
	}
	return nil
}

func (b *builder) flush() error {
	frame := b.filling
	if b.filling = nil; frame == nil {
		return nil
	}
	return b.pipeline.addFrame(frame)
}

func (b *builder) frameStored(c *chunk) {
	b.index.AddFrame(c.hash, c.size/PageSize, len(c.stored))
	name, offset := segment(b.nonce, b.index.Frames, len(b.seqs))
	b.store.disk.Write(name, offset, c.stored)
	b.seqs = append(b.seqs, c.seq)
	recycle(c.stored)
}

// uncache drops the frames of a failed attempt, which nothing can name.
func (b *builder) uncache() {
	b.store.nonces.Delete(hex.EncodeToString(b.nonce))
	for n := 0; n < len(b.seqs); n += segmentFrames {
		name, _ := segment(b.nonce, b.index.Frames, n)
		b.store.disk.Remove(name)
	}
}
