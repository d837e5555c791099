// Package drive keeps a tree of files in a [table], for sandboxes that mount it and for
// commands that name paths in it.
//
// Any host reads a drive and stores contents by itself. Each change is one transaction,
// and a write is a compare-and-set on its file's version.
package drive

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/schemas"
)

// MaxEntries is how many one folder may have.
const MaxEntries = 1_000_000

// Drives is one host's access to all drives. It is safe for concurrent use.
type Drives struct {
	Tables   *table.Tables
	Contents *content.Reader
	// Retain is how long what is replaced or removed stays, for those who have it open.
	Retain time.Duration
	// Alive reports whether a sandbox still has a drive, and the memory in which it took its locks.
	Alive func(context.Context, schemas.Address, Holder) (bool, error)
	// Submit has [Drives.Apply] called, on whichever host gathers the drive's changes.
	Submit func(context.Context, schemas.Address, Change) (guestproto.DriveReply, error)

	transfers content.Transfers[origin]
}

// Close gives up the files that have arrived in part.
func (d *Drives) Close() { d.transfers.Close() }

// Holder is one run of a sandbox.
type Holder struct {
	Sandbox string `msgpack:"sandbox"`
	UID     string `msgpack:"uid"`
	Epoch   uint64 `msgpack:"epoch"`
}

// origin is what new contents began from.
type origin struct {
	Upload table.Upload `msgpack:"upload"`
	// Version is that of the file then. Partial says that its contents were needed and gone.
	Version uint64 `msgpack:"version"`
	Partial bool   `msgpack:"partial"`
}

// Change is a guest's call that changes something, with any contents stored already.
type Change struct {
	Call    guestproto.DriveCall `msgpack:"call"`
	Cause   table.Cause          `msgpack:"cause"`
	Holder  Holder               `msgpack:"holder"`
	Content content.Content      `msgpack:"content"`
	Origin  origin               `msgpack:"origin"`
}

// refusal returns the reply to a call that has failed with an errno. Other errors stay such.
func refusal(reply guestproto.DriveReply, err error) (guestproto.DriveReply, error) {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		reply.Errno, err = uint32(errno), nil
	}
	return reply, err
}

// stamp dates a reply by the view that it came from.
func (t tree) stamp(reply guestproto.DriveReply, sequence uint64, err error) (guestproto.DriveReply, error) {
	if reply, err = refusal(reply, err); err != nil {
		return reply, err
	}
	s, err := t.summary()
	reply.Sequence, reply.Moves = sequence, s.Moves
	return reply, err
}
