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

// change is one try at changing a key.
type change struct {
	*table.Tx
	name
	// old is nil unless the key exists. ordinal is that of its last version, or zero.
	old     *record
	ordinal uint64
	head    record
	event   *schemas.StoreEvent
	// snapshot is for the new version to keep.
	snapshot *Snapshot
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

func expect(key string, head *record, revision *uint64) error {
	switch {
	case revision == nil, head == nil && *revision == 0, head != nil && head.Revision == *revision:
		return nil
	case head == nil:
		return schemas.Errorf(schemas.CodeConflict, "key %.200q does not exist, so it does not have revision %d", key, *revision)
	case *revision == 0:
		return schemas.Errorf(schemas.CodeConflict, "key %.200q exists, with revision %d", key, head.Revision)
	}
	return schemas.Errorf(schemas.CodeConflict, "key %.200q has revision %d, not %d", key, head.Revision, *revision)
}

func (c *change) addVersion(value content.Content) {
	c.head.Ordinal, c.head.Size = c.ordinal+1, value.Size
	if c.Put(c.head.with(value).keeping(c.snapshot).row(c.version(c.head.Ordinal))); c.head.Ordinal > protocol.MaxVersions {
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

// delete reports false if there is nothing to delete.
func (c *change) delete(purge bool) bool {
	if c.old == nil && (!purge || c.ordinal == 0) {
		return false
	}
	c.head.Type, c.event.Purged = schemas.EntryDeleted, purge
	if c.Announce(schemas.EventKeyDeleted, c.event, &c.event.TableEvent); purge {
		c.purge()
		return true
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
	return true
}
