package store

import (
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/internal/protocol"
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
			return e, schemas.Errorf(schemas.CodeConflict, "store %q does not exist, so key %.200q does not have revision %d", w.address.Name, req.Key, *want)
		}
		if _, err := w.Tables.Create(ctx, w.address, w.cause.Unkeyed()); err != nil && schemas.CodeOf(err) != schemas.CodeAlreadyExists {
			return e, err
		}
	}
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
		for _, u := range uploads {
			if err := c.CheckUpload(u); err != nil {
				return err
			}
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
		if c.old == nil && (!req.Purge || c.ordinal == 0) {
			return noKey(w.address, req.Key)
		}
		c.head.Type, c.event.Purged = schemas.EntryDeleted, req.Purge
		if c.Announce(schemas.EventKeyDeleted, c.event, &c.event.TableEvent); req.Purge {
			c.purge()
			return nil
		}
		if c.old.Type == schemas.EntryList {
			c.Delete(c.items())
		}
		c.Delete(lsm.Only(c.name.head))
		c.addVersion(content.Content{})
		grave := c.head
		if grave.Expires = c.old.Expires; grave.Expires != 0 { // the history goes when the key would have
			c.DeleteAt(grave.expiry(), c.all()...)
		}
		c.Put(grave.row(c.grave()))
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
			err = c.expect(ifRevision)
		}
		if err == nil {
			err = decide(c)
		}
		return c.head, err
	})
	return head.describe(key), err
}

// change is one try at changing a key.
type change struct {
	*table.Tx
	name
	// old is nil unless the key exists. ordinal is that of its last version, or zero.
	old     *record
	ordinal uint64
	head    record
	event   *schemas.StoreEvent
}

// begin ends the key's expiry, or the key if that has come.
func begin(ctx context.Context, tx *table.Tx, key string) (c *change, err error) {
	c = &change{Tx: tx, name: nameOf(key), event: &schemas.StoreEvent{Key: key}}
	c.head = record{Revision: tx.Revision, Updated: tx.Now.UnixMicro(), Actor: tx.Actor}
	if by := tx.Sandbox; by != nil {
		c.head.Sandbox, c.head.SandboxUID = by.Name, by.UID
	}
	last, err := c.last(ctx, &tx.View)
	if last == nil {
		return c, err
	}
	if last.Type != schemas.EntryDeleted {
		c.old = last
	}
	if c.ordinal = last.Ordinal; last.Expires != 0 {
		tx.Reprieve(last.expiry(), c.all()[0])
	}
	if last.expired(tx.Now) {
		c.purge()
		c.old, c.ordinal = nil, 0
	}
	return c, nil
}

func (c *change) purge() {
	for _, r := range c.all() {
		c.Delete(r)
	}
}

func (c *change) expect(revision *uint64) error {
	switch {
	case revision == nil, c.old == nil && *revision == 0, c.old != nil && c.old.Revision == *revision:
		return nil
	case c.old == nil:
		return schemas.Errorf(schemas.CodeConflict, "key %.200q does not exist, so it does not have revision %d", c.event.Key, *revision)
	case *revision == 0:
		return schemas.Errorf(schemas.CodeConflict, "key %.200q exists, with revision %d", c.event.Key, c.old.Revision)
	}
	return schemas.Errorf(schemas.CodeConflict, "key %.200q has revision %d, not %d", c.event.Key, c.old.Revision, *revision)
}

func (c *change) addVersion(value content.Content) {
	c.head.Ordinal, c.head.Size = c.ordinal+1, value.Size
	if c.Put(c.head.with(value).row(c.version(c.head.Ordinal))); c.head.Ordinal > protocol.MaxVersions {
		c.Delete(lsm.Only(c.version(c.head.Ordinal - protocol.MaxVersions)))
	}
}

// retype fails if the key is of another type.
func (c *change) retype(to string, ttl schemas.Duration) error {
	if c.old != nil && c.old.Type != to {
		return wrongType(c.event.Key, c.old)
	}
	if c.head.Type = to; ttl > 0 {
		c.head.Expires = c.Now.Add(time.Duration(ttl)).UnixMicro()
	}
	return nil
}

func (c *change) finish(eventType string) {
	if c.Put(c.head.row(c.name.head)); c.old == nil && c.ordinal > 0 {
		c.Delete(lsm.Only(c.grave()))
	}
	if c.event.Length, c.event.ExpiresAt = c.head.Length, c.head.expiry(); c.head.Expires != 0 {
		c.DeleteAt(c.head.expiry(), c.all()...)
	}
	c.Announce(eventType, c.event, &c.event.TableEvent)
}

func (c *change) put(ttl schemas.Duration, values []content.Content) error {
	if err := c.retype(schemas.EntryValue, ttl); err != nil {
		return err
	}
	c.event.Size = values[0].Size
	c.addVersion(values[0])
	c.finish(schemas.EventKeyWritten)
	return nil
}

func (c *change) append(ttl schemas.Duration, items []content.Content) error {
	item := c.head
	if old := c.old; old != nil {
		c.head.Ordinal, c.head.Length, c.head.Started, c.head.Expires = old.Ordinal, old.Length, old.Started, old.Expires
	}
	if err := c.retype(schemas.EntryList, ttl); err != nil {
		return err
	}
	if c.old == nil {
		c.head.Started = c.Revision
		c.addVersion(content.Content{})
	}
	item.Type = schemas.EntryItem
	for _, value := range items {
		c.Put(item.with(value).row(c.item(c.head.Length)))
		c.head.Length, c.event.Size = c.head.Length+1, c.event.Size+value.Size
	}
	c.finish(schemas.EventKeyAppended)
	return nil
}
