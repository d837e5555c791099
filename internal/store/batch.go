package store

import (
	"context"
	"slices"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// Batch makes all the writes of a normalised request, or none. The write that names a
// sandbox keeps snapshot, whose objects the caller holds until Batch returns.
func (s *Stores) Batch(ctx context.Context, address schemas.Address, req *schemas.StoreBatchRequest, cause table.Cause, snapshot *Snapshot) (schemas.StoreBatch, error) {
	w := &writer{s, address, cause}
	done, err := w.batch(ctx, req, snapshot)
	if schemas.CodeOf(err) != schemas.CodeNotFound {
		return done, err
	}
	for _, want := range req.Require {
		if want.Revision != 0 {
			return done, noStore(address, want.Key, want.Revision)
		}
	}
	if !slices.ContainsFunc(req.Writes, Adds) {
		return done, nil
	}
	if err := w.create(ctx); err != nil {
		return done, err
	}
	return w.batch(ctx, req, snapshot)
}

// Adds reports whether a write stores anything.
func Adds(w schemas.StoreWrite) bool { return w.Op == schemas.OpPut || w.Op == schemas.OpAppend }

// FirstBatch returns the outcome of the batch that has used the cause's key, or nil.
func (s *Stores) FirstBatch(ctx context.Context, address schemas.Address, cause table.Cause) (*schemas.StoreBatch, error) {
	first, err := table.Read(ctx, s.Tables, address, func(v *table.View) (*record, error) { return table.Outcome[record](ctx, v, cause) })
	if first == nil {
		if schemas.CodeOf(err) == schemas.CodeNotFound {
			err = nil
		}
		return nil, err
	}
	return &schemas.StoreBatch{Revision: first.Revision}, nil
}

func (w *writer) batch(ctx context.Context, req *schemas.StoreBatchRequest, snapshot *Snapshot) (schemas.StoreBatch, error) {
	var values []content.Content
	var uploads []table.Upload
	for _, write := range req.Writes {
		value, upload, err := w.receive(ctx, &schemas.StorePutRequest{ValueBase64: write.ValueBase64}, nil)
		if err != nil {
			return schemas.StoreBatch{}, err
		}
		values, uploads = append(values, value...), append(uploads, upload...)
	}
	done, err := table.Commit(ctx, w.Tables, w.address, w.cause, func(tx *table.Tx) (record, error) {
		if err := checkUploads(tx, uploads); err != nil {
			return record{}, err
		}
		for _, want := range req.Require {
			if err := require(ctx, tx, want); err != nil {
				return record{}, err
			}
		}
		event := &schemas.StoreEvent{}
		for i, write := range req.Writes {
			before := *tx
			c, err := begin(ctx, tx, write.Key)
			if err != nil {
				return record{}, err
			}
			switch changed, err := c.apply(write, values[i], snapshot); {
			case err != nil:
				return record{}, err
			case !changed:
				*tx = before // or the history of a deleted key would lose its expiry
			case !slices.Contains(event.Keys, write.Key):
				event.Keys = append(event.Keys, write.Key)
			}
			event.Size += c.event.Size
		}
		if len(event.Keys) == 0 {
			return record{}, nil
		}
		tx.Announce(schemas.EventKeysChanged, event, &event.TableEvent)
		return record{Revision: tx.Revision}, nil
	})
	return schemas.StoreBatch{Revision: done.Revision}, err
}

// require only reads, since [begin] would end the key's expiry.
func require(ctx context.Context, tx *table.Tx, want schemas.StoreRevision) error {
	head, err := load(ctx, &tx.View, nameOf(want.Key).head)
	if err != nil {
		return err
	}
	if head != nil && head.expired(tx.Now) {
		head = nil
	}
	return expect(want.Key, head, &want.Revision)
}

func (c *change) apply(write schemas.StoreWrite, value content.Content, snapshot *Snapshot) (changed bool, err error) {
	switch write.Op {
	case schemas.OpPut:
		if write.SnapshotOf != "" {
			c.snapshot, c.head.SnapshotOf, c.head.SnapshotUID = snapshot, snapshot.Source.Sandbox, snapshot.Source.UID
		}
		return true, c.put(write.TTL, []content.Content{value})
	case schemas.OpAppend:
		return true, c.append(write.TTL, []content.Content{value})
	}
	return c.delete(write.Op == schemas.OpPurge), nil
}
