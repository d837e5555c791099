package objectstore

import (
	"context"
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

// Stack is an open blob, to read, add layers to and merge. It is safe for
// concurrent use, and holds nothing that needs closing.
type Stack struct {
	store *Store
	size  int64
	// fine keeps all frames small, for an import: it is written once, and read by many restores.
	fine bool

	pushing sync.Mutex // held throughout a Push
	merging sync.Mutex // held throughout a Merge

	mu      sync.RWMutex // never held across I/O
	layers  []*layer
	content string // as in Blob
	pages   pagemap.Map[layer]
	merges  uint64 // how often layers have left the stack
}

// OpenBlob loads the indexes of a blob's layers, and none of their pages.
func (s *Store) OpenBlob(ctx context.Context, blob Blob) (*Stack, error) {
	if blob.Size < 0 || blob.Size > format.MaxPages*PageSize {
		return nil, schemas.Errorf(schemas.CodeInvalid, "a blob cannot have %d bytes", blob.Size)
	}
	k := &Stack{store: s, size: blob.Size}
	layers := make([]*layer, len(blob.Layers))
	err := inParallel(ctx, len(layers), func(ctx context.Context, i int) (err error) {
		layers[i], err = s.loadLayer(ctx, blob.Layers[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, loaded := range layers {
		l := *loaded // which others who opened it just now have too
		l.inherited = true
		k.stack(&l)
	}
	k.content = blob.Content
	return k, nil
}

func (k *Stack) stack(l *layer) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.layers, k.content = append(k.layers, l), ""
	var slot uint32
	for e := range l.index.Extents() {
		if e.Zero {
			k.pages.Clear(e.Page, e.Count)
			l.hasZeros = true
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
	return k.blob()
}

func (k *Stack) blob() Blob {
	b := Blob{Size: k.size, Content: k.content}
	for _, l := range k.layers {
		b.Layers = append(b.Layers, l.id)
	}
	return b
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
