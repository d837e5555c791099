package objectstore

import (
	"context"
	"slices"
	"sync"

	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/objectstore/internal/pagemap"
	"github.com/sandstate/sandstate/schemas"
)

// PageSize is the unit in which blobs change.
const PageSize = format.PageSize

// Blob is a sparse array of pages, held as a stack of immutable layers. What
// no layer sets is zero.
type Blob struct {
	// Size is in bytes. Raising it extends the blob with zeros. It must not
	// be lowered.
	Size int64 `json:"size" msgpack:"size"`
	// Layers lists object ids, oldest first.
	Layers []string `json:"layers,omitempty" msgpack:"layers,omitempty"`
	// Content names this version of the blob if a merge has replaced or dropped
	// the layer that was pushed last: it is that layer's id. It is only a name,
	// and the object may be gone.
	Content string `json:"content,omitempty" msgpack:"content,omitempty"`
}

// Same reports whether two blobs are one version, and so have the same size and
// bytes, however their layers were merged. Equal bytes that were pushed twice
// are two versions.
func (b Blob) Same(other Blob) bool {
	return b.Size == other.Size && b.version() == other.version()
}

func (b Blob) version() string {
	if b.Content != "" || len(b.Layers) == 0 {
		return b.Content
	}
	return b.Layers[len(b.Layers)-1]
}

// Stack is an open blob, to read and to add layers to. It is safe for
// concurrent use, and holds nothing that needs closing.
type Stack struct {
	store *Store
	size  int64

	pushing sync.Mutex // held throughout a Push

	mu    sync.RWMutex // never held across I/O
	ids   []string
	pages pagemap.Map[layer]
}

// OpenBlob loads the indexes of a blob's layers, and none of their pages.
func (s *Store) OpenBlob(ctx context.Context, blob Blob) (*Stack, error) {
	if blob.Size < 0 || blob.Size > format.MaxPages*PageSize {
		return nil, schemas.Errorf(schemas.CodeInvalid, "a blob cannot have %d bytes", blob.Size)
	}
	k := &Stack{store: s, size: blob.Size}
	// Going by batches lets the indexes of wholly hidden layers be freed.
	for ids := range slices.Chunk(blob.Layers, 16*parallelReads) {
		layers := make([]*layer, len(ids))
		err := inParallel(ctx, len(ids), func(ctx context.Context, i int) (err error) {
			layers[i], err = s.loadLayer(ctx, ids[i])
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, l := range layers {
			k.stack(l)
		}
	}
	return k, nil
}

func (k *Stack) stack(l *layer) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ids = append(k.ids, l.id)
	var slot uint32
	for e := range l.index.Extents() {
		if e.Zero {
			k.pages.Clear(e.Page, e.Count)
		} else {
			k.pages.Set(e.Page, e.Count, l, slot)
			slot += uint32(e.Count)
		}
	}
}

// Blob returns the stack as it is now.
func (k *Stack) Blob() Blob {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return Blob{Size: k.size, Layers: slices.Clone(k.ids)}
}

// IsHole reports whether n bytes from off are zeros that take no storage.
func (k *Stack) IsHole(off, n int64) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	first := off / PageSize
	return n <= 0 || k.pages.IsHole(first, pagesIn(off+n)-first)
}

// pagesIn returns how many pages size bytes reach into.
func pagesIn(size int64) int64 { return (size + PageSize - 1) / PageSize }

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
	n := l.index.FrameOf(slot)
	return frameRef{l, n}, int(slot-l.index.Frames[n].Slot) * PageSize
}

// Read fills p with the bytes from off, which must all lie within the blob.
func (k *Stack) Read(ctx context.Context, p []byte, off int64) error {
	if off < 0 || int64(len(p)) > k.size-off {
		return schemas.Errorf(schemas.CodeInvalid, "%d bytes from %d lie outside a blob of %d", len(p), off, k.size)
	}
	type piece struct {
		into []byte
		from int
	}
	var frames []frameRef
	pieces := map[frameRef][]piece{}
	k.mu.RLock()
	for len(p) > 0 {
		skip := int(off % PageSize)
		into := p[:min(len(p), PageSize-skip)]
		if ref, at := k.find(off / PageSize); ref.layer == nil {
			clear(into)
		} else {
			if pieces[ref] == nil {
				frames = append(frames, ref)
			}
			pieces[ref] = append(pieces[ref], piece{into, at + skip})
		}
		p, off = p[len(into):], off+int64(len(into))
	}
	k.mu.RUnlock()
	return inParallel(ctx, len(frames), func(ctx context.Context, i int) error {
		pages, err := k.store.frame(ctx, frames[i].layer, frames[i].n)
		if err != nil {
			return err
		}
		for _, piece := range pieces[frames[i]] {
			copy(piece.into, pages[piece.from:])
		}
		return nil
	})
}
