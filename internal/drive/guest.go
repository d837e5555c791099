package drive

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"syscall"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// maxListed is how many entries a guest gets at once.
const maxListed = 1024

// Call answers a guest, which the caller has found to have the drive. Nothing else of
// the call is trusted.
func (d *Drives) Call(ctx context.Context, address schemas.Address, by Holder, call guestproto.DriveCall) (guestproto.DriveReply, error) {
	if err := checkCall(call); err != nil {
		return refusal(guestproto.DriveReply{}, err)
	}
	c := Change{Call: call, Holder: by, Cause: table.Cause{Actor: "sandbox/" + by.Sandbox, Sandbox: &schemas.Writer{Name: by.Sandbox, UID: by.UID}}}
	if call.Key != "" && call.Op != guestproto.OpLock { // a fork must not take its parent's lock for its own
		sum := sha256.Sum256([]byte("guest " + call.Key))
		c.Cause.Key = &schemas.Key{Hash: hex.EncodeToString(sum[:16]), Verb: call.Op}
	}
	switch call.Op {
	case guestproto.OpWrite:
		return d.write(ctx, address, c)
	case guestproto.OpMake, guestproto.OpSet, guestproto.OpRemove, guestproto.OpRename, guestproto.OpLock:
		c.Call.Writes = nil
		return d.Submit(ctx, address, c)
	}
	return table.Read(ctx, d.Tables, address, func(v *table.View) (guestproto.DriveReply, error) {
		t := tree{v, ctx}
		reply, err := d.read(t, by, call)
		return t.stamp(reply, v.Sequence(), err)
	})
}

func checkCall(c guestproto.DriveCall) error {
	size := 0
	for _, w := range c.Writes {
		if size += len(w.Data); w.Offset > guestproto.MaxFile-int64(len(w.Data)) {
			return syscall.EFBIG
		}
	}
	needsAttr := c.Op == guestproto.OpMake || c.Op == guestproto.OpSet || (c.Op == guestproto.OpWrite && !c.More)
	switch {
	case max(len(c.Name), len(c.ToName)) > guestproto.MaxName, c.Attr != nil && len(c.Attr.Target) > guestproto.MaxTarget:
		return syscall.ENAMETOOLONG
	case min(c.Offset, c.Length, c.Keep, c.Piece) < 0, size > guestproto.MaxPiece, len(c.Writes) > guestproto.MaxWrites,
		c.Length > guestproto.SlotSize, c.Length > guestproto.MaxPiece && c.Slot == nil,
		max(len(c.Key), len(c.Transfer)) > guestproto.MaxID, needsAttr && c.Attr == nil, c.Attr != nil && bytes.IndexByte(c.Attr.Target, 0) >= 0:
		return syscall.EINVAL
	case c.Attr != nil && c.Attr.Size > guestproto.MaxFile:
		return syscall.EFBIG
	case len(c.Locks) > guestproto.MaxLocks:
		return syscall.ENOLCK
	}
	return nil
}

func (d *Drives) read(t tree, by Holder, call guestproto.DriveCall) (reply guestproto.DriveReply, err error) {
	switch call.Op {
	case guestproto.OpStat:
		n, err := t.node(call.ID)
		if err == nil {
			reply.Attr = &n.Attr
		}
		return reply, err
	case guestproto.OpLookup:
		folder, n, err := t.named(call.ID, call.Name)
		if folder != nil {
			reply.Folder = &folder.Attr
		}
		if err == nil {
			reply.Attr = &n.Attr
		}
		return reply, err
	case guestproto.OpList:
		return t.list(call.ID, call.Name)
	case guestproto.OpRead:
		c, err := t.content(call.ID, call.Version)
		if err == nil {
			reply.Data, err = d.Contents.Read(t.ctx, c, call.Offset, call.Length)
		}
		return reply, err
	case guestproto.OpTest:
		_, _, reply.Obstacle, err = d.rivals(t, call.ID, by, call.Locks)
		return reply, err
	case guestproto.OpUsage:
		s, err := t.summary()
		return guestproto.DriveReply{Files: s.Files, Bytes: s.Bytes}, err
	}
	return reply, syscall.ENOSYS
}

// named returns a folder, and what has a name in it or else ENOENT.
func (t tree) named(id uint64, name []byte) (folder, n *node, err error) {
	if folder, err = t.folder(id); err != nil {
		return nil, nil, err
	}
	if n, err = t.child(id, name); n == nil && err == nil {
		err = syscall.ENOENT
	}
	return folder, n, err
}

func (t tree) list(id uint64, after []byte) (reply guestproto.DriveReply, _ error) {
	folder, err := t.folder(id)
	if err != nil {
		return reply, err
	}
	reply.Parent = max(folder.Parent, guestproto.Root)
	for e, err := range t.entries(id, after) {
		if reply.More = len(reply.Entries) == maxListed; reply.More || err != nil {
			return reply, err
		}
		reply.Entries = append(reply.Entries, e)
	}
	return reply, nil
}

// write stores a piece here, which also leaves it in this host's cache.
func (d *Drives) write(ctx context.Context, address schemas.Address, c Change) (reply guestproto.DriveReply, err error) {
	call := c.Call
	piece := content.Piece{Scope: c.Holder.UID, Transfer: address.Name + " " + call.Transfer, At: call.Piece, Next: call.Piece + 1, Writes: call.Writes, More: call.More}
	if !call.More {
		piece.Size = call.Attr.Size
	}
	c.Content, c.Origin, err = d.transfers.Add(ctx, piece, func() (draft *content.Draft, from origin, err error) {
		_, err = table.Read(ctx, d.Tables, address, func(v *table.View) (_ any, err error) {
			var base content.Content
			var owner string
			if from.Upload, owner = v.Upload(); call.Keep > 0 {
				base, err = tree{v, ctx}.content(call.ID, call.Version)
			}
			if from.Partial = errors.Is(err, syscall.ESTALE); from.Partial {
				err = nil
			}
			draft = d.Contents.Draft(owner, base, call.Keep)
			return nil, err
		})
		return draft, from, err
	})
	if schemas.CodeOf(err) == schemas.CodeInterrupted && !call.More { // it may be a repeat, of a commit that was made
		first, _ := table.Read(ctx, d.Tables, address, func(v *table.View) (*guestproto.DriveReply, error) {
			return table.Outcome[guestproto.DriveReply](ctx, v, c.Cause)
		})
		if first != nil {
			return *first, nil
		}
	}
	if err != nil || call.More {
		return reply, err
	}
	c.Call.Writes = nil
	return d.Submit(ctx, address, c)
}

// Apply commits a guest's change.
func (d *Drives) Apply(ctx context.Context, address schemas.Address, c Change) (guestproto.DriveReply, error) {
	return refusal(commit(ctx, d, address, c.Cause, func(e *edit) (guestproto.DriveReply, error) {
		reply, err := d.apply(e, c)
		sequence := e.Sequence()
		if e.event.Totals != nil {
			sequence = e.tx.Revision
		}
		if err == nil && len(c.Call.Name) > 0 {
			var folder *node
			if folder, err = e.folder(c.Call.ID); err == nil {
				reply.Folder = &folder.Attr
			}
		}
		if err != nil { // the view may have a part of the change, which is not going to be made
			reply.Sequence = e.Sequence()
			return reply, err
		}
		return e.stamp(reply, sequence, nil)
	}))
}

func (d *Drives) apply(e *edit, c Change) (reply guestproto.DriveReply, err error) {
	var folder, n, gone *node
	switch call := c.Call; call.Op {
	case guestproto.OpWrite:
		n, err = e.write(c)
		reply.Partial = c.Origin.Partial
	case guestproto.OpSet:
		if n, err = e.node(call.ID); err == nil {
			err = e.set(n, *call.Attr, call.Set)
		}
	case guestproto.OpLock:
		if n, err = e.node(call.ID); err == nil {
			reply.Obstacle, err = d.lock(e, n, c.Holder, call.Locks)
		}
	case guestproto.OpMake:
		if folder, n, err = e.named(call.ID, call.Name); errors.Is(err, syscall.ENOENT) {
			if n, err = e.create(folder, call.Name, *call.Attr, content.Content{}); err == nil {
				err = e.announce(schemas.EventFileCreated, n, "")
			}
		} else if err == nil {
			err = syscall.EEXIST
		}
	case guestproto.OpRemove:
		switch _, gone, err = e.named(call.ID, call.Name); {
		case err != nil:
		case gone.IsDir() && !call.Folder:
			err = syscall.EISDIR
		case !gone.IsDir() && call.Folder:
			err = syscall.ENOTDIR
		default:
			err = e.remove(gone)
		}
	case guestproto.OpRename:
		if _, n, err = e.named(call.ID, call.Name); err == nil {
			if folder, err = e.folder(call.To); err == nil {
				gone, err = e.move(n, folder, call.ToName, !call.Exclusive)
			}
		}
	}
	if n != nil {
		reply.Attr = &n.Attr
	}
	if gone != nil && err == nil {
		reply.Removed = gone.ID
	}
	return reply, err
}

// write is the compare-and-set. It returns the file that has the contents or, beside
// EAGAIN, the one that has moved on.
func (e *edit) write(c Change) (*node, error) {
	call := c.Call
	n, err := e.node(call.ID)
	if errors.Is(err, syscall.ESTALE) {
		n, err = &node{Attr: guestproto.Attr{Mode: syscall.S_IFREG | call.Attr.Mode&0o777, UID: call.Attr.UID, GID: call.Attr.GID}, Name: []byte("lost"), Removed: true}, nil
	}
	switch {
	case err != nil:
		return nil, err
	case !n.IsFile():
		return nil, syscall.EINVAL
	case call.Exclusive && !call.Aside && !n.Removed && n.Version != call.Version:
		return n, syscall.EAGAIN
	}
	if len(c.Content.Layers) > 0 {
		if err := e.CheckUpload(c.Origin.Upload); err != nil {
			return nil, err
		}
		// New contents share layers with the old, which a sweep may have given up meanwhile.
		if call.Keep > 0 && !c.Origin.Partial {
			if _, err := e.content(call.ID, call.Version); errors.Is(err, syscall.ESTALE) {
				return nil, syscall.EINTR
			} else if err != nil {
				return nil, err
			}
		}
	}
	if n.Removed || n.Version != call.Version || call.Aside || c.Origin.Partial {
		if c.Origin.Partial {
			e.event.Detail = "the version that it was written over is gone, so it has zeros but for the new bytes"
		}
		return e.setAside(n, c.Content, call.Attr.Mtime)
	}
	return n, e.overwrite(n, c.Content, call.Attr.Mtime)
}
