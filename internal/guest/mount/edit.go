package mount

import (
	"os"
	"slices"
	"sort"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// An edit is committed without a close once it has this many bytes, or stretches of them.
const (
	maxEdit  = 256 << 20
	maxSpans = 16 << 10
)

// edit is what has been done to a file since its version: that is cut to keep bytes, some
// spans are written over it, and zeros follow up to size.
type edit struct {
	keep, size, mtime int64
	// spans are in order and do not touch. The spool has their bytes, at the same offsets.
	spans []span
	bytes int64
	spool *os.File
	// appended says that it only adds to the end, wherever that is by now.
	appended bool
	// aside says that it was made under a lock that has been lost.
	aside bool
}

type span struct{ from, to int64 }

// The callers of these methods of a node hold its mutex.

func (n *node) size() int64 {
	if n.edit != nil {
		return n.edit.size
	}
	return n.attr.Size
}

func (n *node) editing() *edit {
	if n.edit == nil {
		n.edit = &edit{keep: n.attr.Size, size: n.attr.Size, appended: true}
	}
	n.edit.mtime = time.Now().UnixNano()
	return n.edit
}

func (n *node) resize(size uint64) error {
	if size > guestproto.MaxFile {
		return syscall.EFBIG
	} else if int64(size) == n.size() {
		return nil
	}
	e := n.editing()
	e.size, e.keep, e.appended = int64(size), min(e.keep, int64(size)), false
	e.spans = e.spans[:sort.Search(len(e.spans), func(i int) bool { return e.spans[i].from >= e.size })]
	if last := len(e.spans) - 1; last >= 0 {
		e.spans[last].to = min(e.spans[last].to, e.size)
	}
	return nil
}

// discard drops the edit, if any, and with it what the kernel's pages are good for.
func (n *node) discard() {
	if e := n.edit; e != nil {
		if n.edit, n.cached = nil, 0; e.spool != nil {
			_ = e.spool.Close()
		}
	}
}

func (e *edit) full() bool { return e.bytes >= maxEdit || len(e.spans) >= maxSpans }

// touching returns the part of the spans that overlaps or adjoins s.
func (e *edit) touching(s span) (first, end int) {
	first = sort.Search(len(e.spans), func(i int) bool { return e.spans[i].to >= s.from })
	return first, sort.Search(len(e.spans), func(i int) bool { return e.spans[i].from > s.to })
}

func (e *edit) write(folder string, offset int64, data []byte, appends bool) error {
	if e.spool == nil {
		fd, err := unix.Open(folder, unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		e.spool = os.NewFile(uintptr(fd), "spool")
	}
	if _, err := e.spool.WriteAt(data, offset); err != nil || len(data) == 0 {
		return err
	}
	s := span{offset, offset + int64(len(data))}
	first, end := e.touching(s)
	for _, old := range e.spans[first:end] {
		s, e.bytes = span{min(s.from, old.from), max(s.to, old.to)}, e.bytes-(old.to-old.from)
	}
	e.spans, e.bytes = slices.Replace(e.spans, first, end, s), e.bytes+s.to-s.from
	e.size, e.appended = max(e.size, s.to), e.appended && appends
	return nil
}

// read fills buf from an offset. fetch gives the version's bytes from there.
func (e *edit) read(buf []byte, offset int64, fetch func(into []byte) ([]byte, error)) ([]byte, error) {
	buf = buf[:max(0, min(int64(len(buf)), e.size-offset))]
	wanted := span{offset, offset + int64(len(buf))}
	first, end := e.touching(wanted)
	spans, kept := e.spans[first:end], min(wanted.to, e.keep)
	var old []byte
	if kept > offset && (len(spans) == 0 || spans[0].from > offset || spans[0].to < kept) {
		var err error
		if old, err = fetch(buf[:kept-offset]); err != nil {
			return nil, err
		}
	}
	clear(buf[copy(buf, old):])
	for _, s := range spans {
		from, to := max(s.from, wanted.from), min(s.to, wanted.to)
		if _, err := e.spool.ReadAt(buf[from-offset:to-offset], from); err != nil {
			return nil, err
		}
	}
	return buf, nil
}
