package store

import (
	"context"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// writer is one command that changes a key.
type writer struct {
	*Stores
	address schemas.Address
	cause   table.Cause
}

// write stores a piece, and with the last one makes the change. The first write makes the store.
func (w *writer) write(ctx context.Context, req *schemas.StorePutRequest, values []string, apply func(*change, schemas.Duration, []content.Content) error) (e schemas.StoreEntry, err error) {
	for try := 0; ; try++ {
		if e, err = w.tryWrite(ctx, req, values, apply); schemas.CodeOf(err) != schemas.CodeNotFound || try > 0 {
			return e, err
		}
		if want := req.IfRevision; want != nil && *want != 0 {
			return e, noStore(w.address, req.Key, *want)
		}
		if err := w.create(ctx); err != nil {
			return e, err
		}
	}
}

func noStore(address schemas.Address, key string, revision uint64) error {
	return schemas.Errorf(schemas.CodeConflict, "store %q does not exist, so key %.200q does not have revision %d", address.Name, key, revision)
}

func (w *writer) create(ctx context.Context) error {
	if _, err := w.Tables.Create(ctx, w.address, w.cause.Unkeyed()); schemas.CodeOf(err) != schemas.CodeAlreadyExists {
		return err
	}
	return nil
}

func checkUploads(tx *table.Tx, uploads []table.Upload) error {
	for _, u := range uploads {
		if err := tx.CheckUpload(u); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) tryWrite(ctx context.Context, req *schemas.StorePutRequest, values []string, apply func(*change, schemas.Duration, []content.Content) error) (schemas.StoreEntry, error) {
	contents, uploads, err := w.receive(ctx, req, values)
	switch {
	case req.More:
		return schemas.StoreEntry{Key: req.Key, Type: schemas.EntryValue, Size: req.Offset + int64(len(req.ValueBase64)), More: true}, err
	case err != nil && schemas.CodeOf(err) != schemas.CodeInterrupted:
		return schemas.StoreEntry{}, err
	}
	// A repeat of a last piece finds its transfer over, and its outcome in the table.
	return w.commit(ctx, req.Key, req.IfRevision, err, func(c *change) error {
		if err := checkUploads(c.Tx, uploads); err != nil {
			return err
		}
		return apply(c, req.TTL, contents)
	})
}

// receive returns a request's values, and the uploads that any of them took.
func (w *writer) receive(ctx context.Context, req *schemas.StorePutRequest, values []string) (contents []content.Content, uploads []table.Upload, _ error) {
	scope, transfer := w.address.String(), req.Transfer
	if from := w.cause.Sandbox; from != nil { // however many stores it has, it gets one share of a host's room
		scope, transfer = from.UID, scope+" "+transfer
	}
	pieces := []content.Piece{content.Sequential(scope, transfer, req.Offset, req.ValueBase64, req.More)}
	if values != nil {
		pieces = nil
	}
	for _, value := range values {
		pieces = append(pieces, content.Sequential("", "", 0, []byte(value), false))
	}
	for _, p := range pieces {
		if c, small := p.Small(); small {
			contents = append(contents, c)
			continue
		}
		c, upload, err := w.transfers.Add(ctx, p, func() (draft *content.Draft, upload table.Upload, err error) {
			owner, err := table.Read(ctx, w.Tables, w.address, func(v *table.View) (owner string, _ error) {
				upload, owner = v.Upload()
				return owner, nil
			})
			return w.Contents.Draft(owner, content.Content{}, 0), upload, err
		})
		if err != nil {
			return nil, nil, err
		}
		contents, uploads = append(contents, c), append(uploads, upload)
	}
	return contents, uploads, nil
}

func (w *writer) delete(ctx context.Context, req *schemas.StoreDeleteRequest) (schemas.StoreEntry, error) {
	return w.commit(ctx, req.Key, req.IfRevision, nil, func(c *change) error {
		if !c.delete(req.Purge) {
			return noKey(w.address, req.Key)
		}
		return nil
	})
}

// commit fails with refusal, if there is one, unless the command has been settled before.
func (w *writer) commit(ctx context.Context, key string, ifRevision *uint64, refusal error, decide func(*change) error) (schemas.StoreEntry, error) {
	head, err := table.Commit(ctx, w.Tables, w.address, w.cause, func(tx *table.Tx) (record, error) {
		if refusal != nil {
			return record{}, refusal
		}
		c, err := begin(ctx, tx, key)
		if err == nil {
			err = expect(key, c.old, ifRevision)
		}
		if err == nil {
			err = decide(c)
		}
		return c.head, err
	})
	return head.describe(key), err
}
