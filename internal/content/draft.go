package content

import (
	"bytes"
	"context"

	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// waste is the share of a layer that may be hidden before it is written again.
const waste = 0.5

// Draft is new contents in the making: the beginning of some old ones, and writes over
// that. It stores one layer with the pages that differ. It is not safe for concurrent use.
type Draft struct {
	reader *Reader
	base   Content
	keep   int64
	upload upload

	// All the pages before next are dealt with. If there is a page, it is that one.
	next int64
	page []byte
	end  int64 // of the last write
}

// Draft begins with the first keep bytes of base. owner is as for [objectstore.Store.Put].
// A draft that is not finished must be aborted.
func (r *Reader) Draft(owner string, base Content, keep int64) *Draft {
	if keep = min(keep, base.Size); keep == 0 {
		base = Content{}
	}
	return &Draft{reader: r, base: base, keep: keep, upload: upload{store: r.store, owner: owner, layers: base.Layers}}
}

// Write adds bytes that lie after all before. It may keep data.
func (d *Draft) Write(ctx context.Context, offset int64, data []byte) error {
	if offset < d.end || offset > blobSize-int64(len(data)) {
		return schemas.Errorf(schemas.CodeInvalid, "the bytes at %d are out of order", offset)
	}
	d.end = offset + int64(len(data))
	for len(data) > 0 {
		if err := d.seek(ctx, offset/pageSize); err != nil {
			return err
		}
		// The last page waits, since it may turn out to be the only one.
		n := (len(data) - 1) &^ (pageSize - 1)
		if d.page == nil && offset%pageSize == 0 && n > 0 {
			if err := d.upload.add(ctx, objectstore.Change{Page: d.next, Data: data[:n]}); err != nil {
				return err
			}
			d.next += int64(n / pageSize)
		} else if err := d.load(ctx, len(data) >= pageSize && offset%pageSize == 0); err != nil {
			return err
		} else {
			n = copy(d.page[offset%pageSize:], data)
		}
		offset, data = offset+int64(n), data[n:]
	}
	return nil
}

// load sees to it that there is a page, with what is kept of it unless it is covered.
func (d *Draft) load(ctx context.Context, covered bool) (err error) {
	if d.page != nil {
		return nil
	}
	var old []byte
	if from := d.next * pageSize; !covered {
		old, err = d.reader.Read(ctx, d.base, from, min(pageSize, d.keep-from))
	}
	d.page = append(old, make([]byte, pageSize-len(old))...)
	return err
}

// seek deals with the pages before one. Those that nothing writes to still change if
// they were in a row, or lie beyond what is kept.
func (d *Draft) seek(ctx context.Context, page int64) (err error) {
	cut, end := d.keep/pageSize, (d.base.Size+pageSize-1)/pageSize
	for d.next < page && err == nil {
		switch trimmed := d.keep < d.base.Size; {
		case d.page != nil:
			err = d.upload.add(ctx, objectstore.Change{Page: d.next, Data: d.page})
			d.page, d.next = nil, d.next+1
		case d.next == 0 && len(d.base.Data) > 0, trimmed && d.next == cut:
			err = d.load(ctx, false)
		case trimmed && d.next < cut:
			d.next = min(page, cut)
		case trimmed && d.next < end:
			err = d.upload.add(ctx, objectstore.Change{Page: d.next, Zeros: min(page, end) - d.next})
			d.next = min(page, end)
		default:
			d.next = page
		}
	}
	return err
}

// Finish returns the contents, which have zeros up to size.
func (d *Draft) Finish(ctx context.Context, size int64) (Content, error) {
	defer d.Abort()
	if size < max(d.keep, d.end) || size > blobSize {
		return Content{}, schemas.Errorf(schemas.CodeInvalid, "contents of %d bytes cannot hold what was written", size)
	}
	if size <= pageSize {
		if err := d.load(ctx, false); err != nil {
			return Content{}, err
		}
		return Content{Size: size, Data: bytes.Clone(d.page[:size])}, nil
	}
	if err := d.seek(ctx, blobSize/pageSize); err != nil {
		return Content{}, err
	}
	stack, err := d.upload.finish(ctx)
	for err == nil && stack.MergeDue(waste) {
		err = stack.Merge(ctx, d.upload.owner, waste)
	}
	if err != nil {
		return Content{}, err
	}
	return Content{Size: size, Layers: stack.Blob().Layers}, nil
}

// Abort gives up a draft that is not finished.
func (d *Draft) Abort() { d.upload.abort() }
