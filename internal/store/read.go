package store

import (
	"context"
	"strconv"
	"time"

	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// maxScan bounds the keys that one page looks at, expired ones included.
const maxScan = 8192

// reader is one command that only reads, at one time.
type reader struct {
	*Stores
	view *table.View
	now  time.Time
}

// head returns that of a key that exists.
func (r *reader) head(ctx context.Context, key string) (*record, error) {
	head, err := load(ctx, r.view, headPrefix+key)
	if err == nil && (head == nil || head.expired(r.now)) {
		err = noKey(r.view.Address(), key)
	}
	return head, err
}

// must returns a row that another names.
func (r *reader) must(ctx context.Context, key, row string) (*record, error) {
	found, err := load(ctx, r.view, row)
	if err == nil && found == nil {
		err = schemas.Errorf(schemas.CodeCorrupt, "a row of key %.200q is missing", key)
	}
	return found, err
}

// fill gives an entry up to a piece of its value.
func (r *reader) fill(ctx context.Context, e *schemas.StoreEntry, from *record, offset int64) error {
	if from.Type != schemas.EntryValue && from.Type != schemas.EntryItem {
		return nil
	}
	data, err := r.Contents.Read(ctx, from.content(), offset, schemas.MaxPiece)
	if e.More = offset < from.Size-int64(len(data)); e.More {
		data = protocol.TrimRune(data)
	}
	if text, raw := protocol.Split(data); raw != nil {
		e.ValueBase64 = raw
	} else {
		e.Value = &text
	}
	return err
}

func (r *reader) get(ctx context.Context, req *schemas.StoreGetRequest) (e schemas.StoreEntry, err error) {
	var found *record
	var index *int64
	if req.Index != nil {
		found, index, err = r.item(ctx, req)
	} else {
		found, err = r.version(ctx, req)
	}
	if err != nil {
		return e, err
	}
	e = found.describe(req.Key)
	e.Index = index
	err = r.fill(ctx, &e, found, req.Offset)
	return e, err
}

func (r *reader) version(ctx context.Context, req *schemas.StoreGetRequest) (*record, error) {
	switch head, err := r.head(ctx, req.Key); {
	case err == nil && (req.Revision == 0 || req.Revision == head.Revision):
		if head.Type == schemas.EntryList {
			return head, nil
		}
		return r.must(ctx, req.Key, nameOf(req.Key).version(head.Ordinal))
	case req.Revision == 0, err != nil && schemas.CodeOf(err) != schemas.CodeNotFound:
		return nil, err
	}
	versions, err := r.versions(ctx, req.Key)
	for _, v := range versions {
		if v.Revision == req.Revision {
			return v, nil
		}
	}
	if err == nil {
		err = schemas.Errorf(schemas.CodeNotFound, "the history of key %.200q has no revision %d", req.Key, req.Revision)
	}
	return nil, err
}

// versions returns a key's history, newest first.
func (r *reader) versions(ctx context.Context, key string) (versions []*record, _ error) {
	n := nameOf(key)
	head, err := n.last(ctx, r.view)
	if err != nil {
		return nil, err
	}
	for row, err := range r.view.Scan(ctx, n.versions()) {
		var v *record
		if err == nil {
			v, err = decode(row)
		}
		if err != nil {
			return nil, err
		}
		versions = append(versions, v)
	}
	if len(versions) == 0 || (head != nil && head.expired(r.now)) {
		return nil, noKey(r.view.Address(), key)
	}
	return versions, nil
}

func (r *reader) list(ctx context.Context, key string) (*record, error) {
	head, err := r.head(ctx, key)
	if err == nil && head.Type != schemas.EntryList {
		err = wrongType(key, head)
	}
	return head, err
}

func (r *reader) item(ctx context.Context, req *schemas.StoreGetRequest) (*record, *int64, error) {
	head, err := r.list(ctx, req.Key)
	if err != nil {
		return nil, nil, err
	}
	index := *req.Index
	if index < 0 {
		index += head.Length
	}
	if index < 0 || index >= head.Length {
		return nil, nil, schemas.Errorf(schemas.CodeNotFound, "the list of key %.200q has %d items, and so no index %d", req.Key, head.Length, *req.Index)
	}
	item, err := r.must(ctx, req.Key, nameOf(req.Key).item(index))
	if err == nil && req.Revision != 0 && item.Revision != req.Revision {
		err = schemas.Errorf(schemas.CodeNotFound, "item %d of key %.200q has revision %d, not %d", index, req.Key, item.Revision, req.Revision)
	}
	return item, &index, err
}

// page gathers entries while they fit in a reply. The first always does.
type page struct {
	*reader
	limit, size int
	entries     []schemas.StoreEntry
}

func (r *reader) page(limit int) *page {
	return &page{reader: r, limit: limit, entries: []schemas.StoreEntry{}}
}

// add takes an entry, with the value in from if that is set, or reports false.
func (p *page) add(ctx context.Context, e schemas.StoreEntry, from *record) (added bool, err error) {
	const room = protocol.MaxBody - 8*protocol.MaxKey // the cursor may be a key, with escapes
	if len(p.entries) == p.limit || (from != nil && p.size > 0 && from.Size > int64(room-p.size)) {
		return false, nil
	}
	if from != nil {
		if err := p.fill(ctx, &e, from, 0); err != nil {
			return false, err
		}
	}
	data, err := protocol.Marshal(e)
	if p.size += len(data) + 1; err != nil || (p.size > room && len(p.entries) > 0) {
		return false, err
	}
	p.entries = append(p.entries, e)
	return true, nil
}

func (r *reader) items(ctx context.Context, req *schemas.StoreRangeRequest) (out schemas.StoreRange, _ error) {
	head, err := r.list(ctx, req.Key)
	if err != nil {
		return out, err
	}
	within := func(index int64) int64 {
		if index < 0 {
			index += head.Length
		}
		return min(max(index, 0), head.Length)
	}
	out = schemas.StoreRange{Length: head.Length, Revision: head.Revision, Started: head.Started, To: head.Length}
	if req.To != nil {
		out.To = within(*req.To)
	}
	n, p, index := nameOf(req.Key), r.page(req.Limit), within(req.From)
	for row, err := range r.view.Scan(ctx, lsm.Range{From: n.item(index), To: n.item(out.To)}) {
		var item *record
		if err == nil {
			item, err = decode(row)
		}
		if err != nil {
			return out, err
		}
		e := item.describe(req.Key)
		e.Index = new(index)
		if added, err := p.add(ctx, e, item); err != nil {
			return out, err
		} else if !added {
			out.Next = index
			break
		}
		index++
	}
	out.Items = p.entries
	return out, nil
}

func (r *reader) keys(ctx context.Context, req *schemas.StoreKeysRequest) (schemas.StoreEntries, error) {
	keys := lsm.Prefix(headPrefix + req.Prefix)
	keys.From = max(keys.From, headPrefix+req.After+"\x00")
	p, last, scanned := r.page(req.Limit), "", 0
	for row, err := range r.view.Scan(ctx, keys) {
		var head, value *record
		if err == nil {
			head, err = decode(row)
		}
		if err != nil {
			return schemas.StoreEntries{}, err
		}
		key, added := row.Key[len(headPrefix):], true
		if !head.expired(r.now) {
			if req.Values && head.Type == schemas.EntryValue {
				value, err = r.must(ctx, key, nameOf(key).version(head.Ordinal))
			}
			if err == nil {
				added, err = p.add(ctx, head.describe(key), value)
			}
		}
		if added {
			last = key
		}
		if scanned++; err != nil || !added || scanned == maxScan {
			return schemas.StoreEntries{Entries: p.entries, Next: last}, err
		}
	}
	return schemas.StoreEntries{Entries: p.entries}, nil
}

func (r *reader) history(ctx context.Context, req *schemas.StoreHistoryRequest) (schemas.StoreEntries, error) {
	versions, err := r.versions(ctx, req.Key)
	after, _ := strconv.ParseUint(req.After, 10, 64) // zero if it is absent
	p := r.page(req.Limit)
	for _, v := range versions {
		if after != 0 && v.Revision >= after {
			continue
		}
		if added, err := p.add(ctx, v.describe(req.Key), v); err != nil {
			return schemas.StoreEntries{}, err
		} else if !added {
			return schemas.StoreEntries{Entries: p.entries, Next: strconv.FormatUint(p.entries[len(p.entries)-1].Revision, 10)}, nil
		}
	}
	return schemas.StoreEntries{Entries: p.entries}, err
}
