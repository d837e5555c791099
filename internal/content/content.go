// Package content keeps the bytes of a store's value or a drive's file. Up to a page
// stays in its row, so that writing it costs one append. More is a blob, which is read
// through the host's cache and changed by the page.
package content

import (
	"context"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandstate/sandstate/objectstore"
)

const (
	pageSize = objectstore.PageSize
	// blobSize is that of every blob. All beyond a content's size is zeros.
	blobSize  = 1 << 50
	maxStacks = 128
)

// Content is Size bytes: Data or Layers, and then zeros.
type Content struct {
	Size   int64    `msgpack:"size"`
	Data   []byte   `msgpack:"data"`
	Layers []string `msgpack:"layers"`
}

// Reader reads contents. It is safe for concurrent use.
type Reader struct {
	store  *objectstore.Store
	stacks *lru.Cache[string, *objectstore.Stack]
}

// NewReader returns one that remembers the indexes of the blobs that it has read last.
func NewReader(store *objectstore.Store) *Reader {
	stacks, _ := lru.New[string, *objectstore.Stack](maxStacks) // fails only for a size below one
	return &Reader{store, stacks}
}

// Read returns up to limit bytes from an offset, which is not negative.
func (r *Reader) Read(ctx context.Context, c Content, offset, limit int64) (_ []byte, err error) {
	data := make([]byte, max(0, min(limit, c.Size-offset)))
	if len(c.Layers) == 0 || len(data) == 0 {
		copy(data, c.Data[min(offset, int64(len(c.Data))):])
		return data, nil
	}
	key := strings.Join(c.Layers, "")
	stack, ok := r.stacks.Get(key)
	if !ok {
		if stack, err = r.store.OpenBlob(ctx, objectstore.Blob{Size: blobSize, Layers: c.Layers}); err != nil {
			return nil, err
		}
		r.stacks.Add(key, stack)
	}
	return data, stack.Read(ctx, data, offset)
}
