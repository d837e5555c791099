package objectstore

import (
	"bytes"
	"context"
	"iter"
	"slices"

	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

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
// blob. It leaves out the pages that it can tell are unchanged cheaply, without
// asking JetStream, and adds no layer if none remain. After an error the stack
// is as it was.
//
// changes must be in page order and not overlap. Push starts it again whenever
// the upload has to start again. owner is as for [Store.Put].
func (k *Stack) Push(ctx context.Context, owner string, changes iter.Seq2[Change, error]) (Blob, error) {
	k.pushing.Lock()
	defer k.pushing.Unlock()
	l, err := k.store.writeLayer(ctx, owner, func(b *builder) error {
		d := &differ{builder: b, stack: k, before: comparer{stack: k}}
		for c, err := range changes {
			if err == nil {
				err = d.add(c)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return Blob{}, err
	}
	if l != nil {
		k.stack(l)
	}
	return k.Blob(), nil
}

// differ checks changes, and gives a builder those that alter a stack.
type differ struct {
	*builder
	stack  *Stack
	before comparer
	end    int64 // of the last change
	put    int64 // pages so far
}

func (d *differ) add(c Change) error {
	count := c.Zeros + int64(len(c.Data)/PageSize)
	if len(c.Data)%PageSize != 0 || c.Zeros < 0 || (c.Zeros > 0 && len(c.Data) > 0) ||
		c.Page < d.end || count > pagesIn(d.stack.size)-c.Page {
		return schemas.Errorf(schemas.CodeInvalid, "the change at page %d is malformed, out of order or outside the blob", c.Page)
	}
	// Bytes past the end would come to light when the blob grows.
	if over := (c.Page+count)*PageSize - d.stack.size; over > 0 && len(c.Data) > 0 &&
		!bytes.Equal(c.Data[int64(len(c.Data))-over:], zeroPage[:over]) {
		return schemas.Errorf(schemas.CodeInvalid, "the change at page %d has data past the end of the blob", c.Page)
	}
	d.end = c.Page + count
	d.addZeros(c.Page, c.Zeros)
	page := c.Page
	for data := range slices.Chunk(c.Data, PageSize) {
		if err := d.addPage(page, data); err != nil {
			return err
		}
		page++
	}
	return context.Cause(d.pipeline.ctx)
}

func (d *differ) addZeros(page, count int64) {
	if !d.stack.IsHole(page*PageSize, count*PageSize) {
		d.index.AddExtent(format.Extent{Page: page, Count: count, Zero: true})
	}
}

func (d *differ) addPage(page int64, data []byte) error {
	if bytes.Equal(data, zeroPage[:]) {
		d.addZeros(page, 1)
		return nil
	}
	if d.before.has(page, data) {
		return nil
	}
	if d.put++; d.put > bulkAfter && !d.stack.fine {
		return d.putPage(page, data, bulkPages)
	}
	return d.putPage(page, data, framePages)
}
