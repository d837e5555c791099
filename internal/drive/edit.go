package drive

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// edit is one try at a change. It makes at most one node, whose ID is its revision.
// Its methods change nothing that matters unless they end with announce.
type edit struct {
	tree
	tx     *table.Tx
	now    int64
	retain time.Duration
	sum    summary
	event  schemas.DriveEvent
}

// commit runs decide as a transaction.
func commit[T any](ctx context.Context, d *Drives, address schemas.Address, cause table.Cause, decide func(*edit) (T, error)) (T, error) {
	return table.Commit(ctx, d.Tables, address, cause, func(tx *table.Tx) (result T, err error) {
		e := &edit{tree: tree{&tx.View, ctx}, tx: tx, now: tx.Now.UnixNano(), retain: d.Retain}
		if e.sum, err = e.summary(); err != nil {
			return result, err
		}
		return decide(e)
	})
}

func (e *edit) save(n *node) {
	n.Ctime = e.now
	e.tx.Put(rowOf(nodeKey(n.ID), n))
}

// announce ends a change to n. If was is set, n had that path before.
func (e *edit) announce(eventType string, n *node, was string) (err error) {
	if e.event.Path, err = e.path(n); err != nil {
		return err
	}
	if was != "" {
		e.event.Path, e.event.To = was, e.event.Path
	}
	if before, err := e.summary(); err != nil {
		return err
	} else if before != e.sum {
		e.tx.Put(rowOf(summaryKey, e.sum))
	}
	e.event.Size, e.event.Totals = n.Size, &schemas.Totals{Files: e.sum.Files, Size: schemas.Size(e.sum.Bytes)}
	e.tx.Announce(eventType, &e.event, &e.event.TableEvent)
	return nil
}

// count notes that a folder has gained or lost an entry.
func (e *edit) count(id uint64, by int64) error {
	folder, err := e.folder(id)
	if err != nil {
		return err
	}
	if folder.Entries, folder.Mtime = folder.Entries+by, e.now; by > 0 && folder.Entries > MaxEntries {
		return syscall.EMLINK
	}
	e.save(folder)
	return nil
}

// link gives n a name that is free.
func (e *edit) link(n *node, folder uint64, name []byte) error {
	n.Parent, n.Name = folder, name
	e.tx.Put(rowOf(entryKey(folder, name), entry{n.ID, n.Mode & syscall.S_IFMT}))
	e.save(n)
	return e.count(folder, 1)
}

func (e *edit) unlink(n *node) error {
	if e.tx.Delete(lsm.Only(entryKey(n.Parent, n.Name))); n.IsDir() {
		e.sum.Moves = e.tx.Revision
	}
	return e.count(n.Parent, -1)
}

// create makes a node with the mode, owners and target of like, under a name that is free.
func (e *edit) create(folder *node, name []byte, like guestproto.Attr, c content.Content) (*node, error) {
	n := &node{Attr: guestproto.Attr{
		ID: e.tx.Revision, Mode: like.Mode & (syscall.S_IFMT | 0o7777), UID: like.UID, GID: like.GID, Atime: e.now, Mtime: e.now,
	}}
	switch {
	case n.IsFile():
		e.fill(n, c, like.Mtime)
	case n.IsLink() && len(like.Target) > guestproto.MaxTarget:
		return nil, syscall.ENAMETOOLONG
	case n.IsLink() && len(like.Target) > 0:
		n.Target = like.Target
	case !n.IsDir():
		return nil, syscall.EPERM
	}
	if folder.Mode&syscall.S_ISGID != 0 {
		if n.GID = folder.GID; n.IsDir() {
			n.Mode |= syscall.S_ISGID
		}
	}
	e.sum.Files++
	return n, e.link(n, folder.ID, name)
}

// fill gives a file a new version. The old one stays for a while.
func (e *edit) fill(n *node, c content.Content, mtime int64) {
	if n.Size > 0 {
		e.tx.DeleteAt(e.tx.Now.Add(e.retain), lsm.Only(versionKey(n.ID, n.Version)))
	}
	e.sum.Bytes += c.Size - n.Size
	if n.Version, n.Size, n.Mtime = e.tx.Revision, c.Size, mtime; mtime == 0 {
		n.Mtime = e.now
	}
	if c.Size > 0 {
		row := rowOf(versionKey(n.ID, n.Version), version{c.Size, c.Data})
		row.Objects = c.Layers
		e.tx.Put(row)
	}
}

// overwrite is the whole change that gives a file new contents.
func (e *edit) overwrite(n *node, c content.Content, mtime int64) error {
	e.fill(n, c, mtime)
	e.save(n)
	return e.announce(schemas.EventFileWritten, n, "")
}

// setAside is the whole change that keeps the loser of a race, beside the place of rival.
func (e *edit) setAside(rival *node, c content.Content, mtime int64) (*node, error) {
	was, err := e.path(rival)
	if err != nil {
		return nil, err
	}
	folder, err := e.folder(rival.Parent)
	if _, gone := errors.AsType[syscall.Errno](err); gone {
		folder, err = e.folder(guestproto.Root)
	}
	for suffix := fmt.Sprint(".conflict-", e.tx.Revision); err == nil && len(suffix) < guestproto.MaxName; suffix += "_" {
		var taken *node
		name := []byte(string(rival.Name[:min(len(rival.Name), guestproto.MaxName-len(suffix))]) + suffix)
		if taken, err = e.child(folder.ID, name); taken != nil {
			continue
		} else if err != nil {
			break
		}
		n, err := e.create(folder, name, guestproto.Attr{Mode: syscall.S_IFREG | rival.Mode&0o777, UID: rival.UID, GID: rival.GID, Mtime: mtime}, c)
		if err != nil {
			return nil, err
		}
		return n, e.announce(schemas.EventFileConflicted, n, was)
	}
	if err == nil {
		err = syscall.EEXIST
	}
	return nil, err
}

// discard takes a node's name. A file stays for a while.
func (e *edit) discard(n *node) error {
	if n.Entries > 0 {
		return syscall.ENOTEMPTY
	}
	e.sum.Files, e.sum.Bytes = e.sum.Files-1, e.sum.Bytes-n.Size
	if n.Removed = true; n.IsFile() {
		e.save(n)
		e.tx.DeleteAt(e.tx.Now.Add(e.retain), lsm.Only(nodeKey(n.ID)), lsm.Only(versionKey(n.ID, n.Version)), lsm.Only(locksKey(n.ID)))
	} else {
		e.tx.Delete(lsm.Only(nodeKey(n.ID)))
	}
	return e.unlink(n)
}

// remove is the whole change that takes a node's name.
func (e *edit) remove(n *node) error {
	if err := e.discard(n); err != nil {
		return err
	}
	return e.announce(schemas.EventFileRemoved, n, "")
}

// move is the whole change that renames n. It returns what that has replaced, if anything.
func (e *edit) move(n, folder *node, name []byte, replace bool) (*node, error) {
	old, err := e.child(folder.ID, name)
	switch {
	case err != nil:
		return nil, err
	case old == nil:
	case !replace:
		return nil, syscall.EEXIST
	case old.ID == n.ID:
		return nil, nil
	case old.IsDir() && !n.IsDir():
		return nil, syscall.EISDIR
	case !old.IsDir() && n.IsDir():
		return nil, syscall.ENOTDIR
	}
	for above := folder; n.IsDir() && above.ID != guestproto.Root; {
		if above.ID == n.ID {
			return nil, syscall.EINVAL
		} else if above, err = e.folder(above.Parent); err != nil {
			return nil, err
		}
	}
	was, err := e.path(n)
	if err == nil && old != nil {
		err = e.discard(old)
	}
	if err == nil {
		err = e.unlink(n)
	}
	if err == nil {
		err = e.link(n, folder.ID, name)
	}
	if err != nil {
		return nil, err
	}
	return old, e.announce(schemas.EventFileMoved, n, was)
}

// set is the whole change that takes the fields of to that which picks.
func (e *edit) set(n *node, to guestproto.Attr, which uint32) error {
	n.Take(to, which)
	e.save(n)
	return e.announce(schemas.EventFileChanged, n, "")
}
