package mount

import (
	"errors"
	"syscall"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// maxRestarts bounds how often a commit begins again, as it does on each new host.
const maxRestarts = 16

// commit makes n's edit, if any, the file's next version. If another has got there
// first, an append goes after that, and anything else to a file beside it, which n then
// is. After an error the edit is as it was. The caller holds n.mu.
func (f *FS) commit(n *node) error {
	e := n.edit
	if e == nil || n.unlinked {
		return nil
	}
	attr := n.attr
	attr.Mtime = e.mtime
	c := guestproto.DriveCall{
		Op: guestproto.OpWrite, Key: guestproto.Unique(), ID: attr.ID, Version: attr.Version, Keep: e.keep, Exclusive: e.appended, Aside: e.aside, Attr: &attr,
	}
	for restarts := 0; ; {
		attr.Size = e.size + c.Keep - e.keep
		switch a, err := f.send(c, e); {
		case errors.Is(err, syscall.EAGAIN):
			c.Version, c.Keep = a.Attr.Version, a.Attr.Size
		case errors.Is(err, syscall.EINTR):
			if restarts++; restarts == maxRestarts {
				return syscall.EIO
			}
		case err != nil:
			return err
		default:
			return f.committed(n, a, c.Version == n.attr.Version && n.cached == n.attr.Version)
		}
	}
}

// send passes on an edit's spans in pieces, moved by as much as c keeps more.
func (f *FS) send(c guestproto.DriveCall, e *edit) (answer, error) {
	c.Transfer = guestproto.Unique()
	room := int64(guestproto.MaxPiece)
	for _, s := range e.spans {
		for s.from < s.to {
			if room == 0 || len(c.Writes) == guestproto.MaxWrites {
				c.More = true
				if a, err := f.call(c); err != nil {
					return a, err
				}
				c.Writes, c.Piece, c.More, room = nil, c.Piece+1, false, guestproto.MaxPiece
			}
			data := make([]byte, min(room, s.to-s.from))
			if _, err := e.spool.ReadAt(data, s.from); err != nil {
				return answer{}, err
			}
			c.Writes = append(c.Writes, guestproto.Write{Offset: s.from + c.Keep - e.keep, Data: data})
			s.from, room = s.from+int64(len(data)), room-int64(len(data))
		}
	}
	return f.call(c)
}

// committed moves n on to the version that it has written. cached says that the kernel's
// pages are of that.
func (f *FS) committed(n *node, a answer, cached bool) error {
	n.discard()
	if n.attr, n.asOf = *a.Attr, a.Sequence; cached {
		n.cached = n.attr.Version
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if n.checked = a.asked; n.id != n.attr.ID {
		f.unname(n)
		n.id = n.attr.ID
	}
	if a.Partial {
		n.partials.Add(1)
		return syscall.ESTALE
	}
	return nil
}
