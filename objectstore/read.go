package objectstore

import (
	"context"

	"github.com/sandstate/sandstate/schemas"
)

// Read fills p with the bytes from off, which must all lie within the blob.
func (k *Stack) Read(ctx context.Context, p []byte, off int64) error {
	if off < 0 || int64(len(p)) > k.size-off {
		return schemas.Errorf(schemas.CodeInvalid, "%d bytes from %d lie outside a blob of %d", len(p), off, k.size)
	}
	for {
		g, merges := k.resolve(p, off)
		err := inParallel(ctx, len(g.frames), func(ctx context.Context, i int) error { return g.fill(ctx, k.store, i) })
		// A layer that was merged away meanwhile may have been collected too.
		if schemas.CodeOf(err) != schemas.CodeCorrupt || !k.mergedSince(merges) {
			return err
		}
	}
}

// resolve clears the holes in p, and returns where the rest is to come from.
func (k *Stack) resolve(p []byte, off int64) (g gather, merges uint64) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for len(p) > 0 {
		skip := int(off % PageSize)
		into := p[:min(len(p), PageSize-skip)]
		if ref, at := k.find(off / PageSize); ref.layer == nil {
			clear(into)
		} else {
			g.add(into, ref, at+skip)
		}
		p, off = p[len(into):], off+int64(len(into))
	}
	return g, k.merges
}

func (k *Stack) mergedSince(merges uint64) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.merges != merges
}

// frameRef names one frame of one layer.
type frameRef struct {
	layer *layer
	n     int
}

// find returns the frame that holds a page and the page's offset in it. For a
// hole the layer is nil. The caller holds k.mu.
func (k *Stack) find(page int64) (frameRef, int) {
	l, slot := k.pages.Lookup(page)
	if l == nil {
		return frameRef{}, 0
	}
	return l.find(slot)
}

func (l *layer) find(slot uint32) (frameRef, int) {
	n := l.index.FrameOf(slot)
	return frameRef{l, n}, int(slot-l.index.Frames[n].Slot) * PageSize
}

// gather groups the buffers to be filled by their frame, which is then read once.
type gather struct {
	frames []frameRef
	pieces map[frameRef][]piece
}

type piece struct {
	into []byte
	from int
}

func (g *gather) add(into []byte, ref frameRef, from int) {
	if g.pieces == nil {
		g.pieces = map[frameRef][]piece{}
	}
	if g.pieces[ref] == nil {
		g.frames = append(g.frames, ref)
	}
	g.pieces[ref] = append(g.pieces[ref], piece{into, from})
}

// fill copies what is wanted of frame i.
func (g *gather) fill(ctx context.Context, s *Store, i int) error {
	ref := g.frames[i]
	pages, err := s.frame(ctx, ref.layer, ref.n)
	if err != nil {
		return err
	}
	for _, piece := range g.pieces[ref] {
		copy(piece.into, pages[piece.from:])
	}
	return nil
}
