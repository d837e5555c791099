package mount

import (
	"cmp"
	"errors"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// handle is an open file.
type handle struct {
	node *node
	// id is the file that was opened, whose locks it takes even once its writes go aside.
	id           uint64
	writes, pins bool
	// direct says that its writes pass by the kernel's cache, which would split an append
	// where a page ends. A commit between the parts would let another's append in.
	direct bool
	// lost says that a lock which it had has gone to another.
	lost atomic.Bool
	// partials is how many of its node's it need not report.
	partials atomic.Uint64
}

func (f *FS) handle(number uint64) *handle {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.handles[number]
}

// Open implements [fuse.RawFileSystem]. The lookup before it has made n current.
func (f *FS) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	n, _ := f.node(in.NodeId)
	f.open(n, in.Flags, out)
	return fuse.OK
}

func (f *FS) open(n *node, flags uint32, out *fuse.OpenOut) {
	n.mu.Lock()
	defer n.mu.Unlock()
	h := &handle{node: n, id: n.attr.ID, writes: flags&syscall.O_ACCMODE != syscall.O_RDONLY}
	h.partials.Store(n.partials.Load())
	if h.pins = h.writes && flags&syscall.O_APPEND == 0; h.pins {
		n.writers++
	}
	if h.direct = flags&syscall.O_ACCMODE == syscall.O_WRONLY && !h.pins; h.direct {
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO
	}
	if n.opens++; n.cached == n.attr.Version {
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	}
	n.cached = n.attr.Version
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last++
	out.Fh, f.handles[f.last] = f.last, h
}

// Read implements [fuse.RawFileSystem].
func (f *FS) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	h, buf, offset := f.handle(in.Fh), buf[:in.Size], int64(in.Offset)
	if h.lost.Load() {
		return nil, fuse.EIO
	}
	n := h.node
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		if n.edit != nil {
			data, err := n.edit.read(buf, offset, func(into []byte) ([]byte, error) { return f.fetch(n.attr, offset, into) })
			return fuse.ReadResultData(data), status(err)
		}
		attr := n.attr
		n.mu.Unlock()
		data, err := f.fetch(attr, offset, buf)
		n.mu.Lock()
		// A reader whose version has gone since it last looked goes on in the newest.
		if !errors.Is(err, syscall.ESTALE) || f.refresh(n) != nil || n.attr.Version == attr.Version {
			return fuse.ReadResultData(data), status(err)
		}
	}
}

// Write implements [fuse.RawFileSystem].
func (f *FS) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h := f.handle(in.Fh)
	if h.lost.Load() {
		return 0, fuse.EIO
	}
	err := f.write(h.node, in, data)
	// For a direct write, the kernel may neither drop the file's last page nor ask for an fsync.
	if err == nil && h.direct && in.WriteFlags&fuse.WRITE_CACHE == 0 {
		if f.server.InodeNotify(h.node.number, int64(in.Offset), int64(len(data))); in.Flags&syscall.O_DSYNC != 0 {
			err = f.sync(h)
		}
	}
	if err != nil {
		return 0, status(err)
	}
	return uint32(len(data)), fuse.OK
}

func (f *FS) write(n *node, in *fuse.WriteIn, data []byte) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.edit != nil && n.edit.full() {
		if err := f.commit(n); err != nil {
			return err
		}
	}
	offset := int64(in.Offset)
	appends := in.Flags&syscall.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0
	if appends {
		offset = n.size()
	}
	if offset > guestproto.MaxFile-int64(len(data)) {
		return syscall.EFBIG
	} else if offset != int64(in.Offset) {
		n.cached = 0
	}
	return n.editing().write(f.spool, offset, data, appends)
}

// Fallocate implements [fuse.RawFileSystem]. It can only make a file longer.
func (f *FS) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	if in.Mode != 0 {
		return fuse.Status(syscall.EOPNOTSUPP)
	}
	n := f.handle(in.Fh).node
	n.mu.Lock()
	defer n.mu.Unlock()
	return status(n.resize(max(in.Offset+in.Length, uint64(n.size()))))
}

// SetAttr implements [fuse.RawFileSystem].
func (f *FS) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	number, byHandle := in.GetFh()
	if h := f.handle(number); byHandle && h != nil && h.lost.Load() {
		return fuse.EIO
	}
	n, _ := f.node(in.NodeId)
	n.mu.Lock()
	defer n.mu.Unlock()
	to, which := attrsOf(in)
	var err error
	if size, ok := in.GetSize(); ok {
		if err = n.resize(size); n.edit != nil && in.Valid&fuse.FATTR_MTIME_NOW != 0 {
			which &^= guestproto.SetMtime
		}
	}
	// A truncation through a handle waits for its close, like a write.
	if err == nil && (which != 0 || !byHandle) {
		if err = f.commit(n); err != nil && n.opens == 0 {
			n.discard()
		}
	}
	if err == nil && which != 0 {
		err = f.set(n, to, which)
	}
	n.describe(&out.Attr)
	out.SetTimeout(trust)
	return status(err)
}

func attrsOf(in *fuse.SetAttrIn) (to guestproto.Attr, which uint32) {
	note := func(bit uint32, given bool) {
		if given {
			which |= bit
		}
	}
	nanoseconds := func(t time.Time) int64 { // Sub saturates where UnixNano would wrap
		return int64(t.Sub(time.Unix(0, 0)))
	}
	var given bool
	to.Mode, given = in.GetMode()
	note(guestproto.SetMode, given)
	to.UID, given = in.GetUID()
	note(guestproto.SetUID, given)
	to.GID, given = in.GetGID()
	note(guestproto.SetGID, given)
	atime, given := in.GetATime()
	note(guestproto.SetAtime, given)
	mtime, given := in.GetMTime()
	note(guestproto.SetMtime, given)
	to.Atime, to.Mtime = nanoseconds(atime), nanoseconds(mtime)
	return to, which
}

// set changes attributes. The caller holds n.mu.
func (f *FS) set(n *node, to guestproto.Attr, which uint32) error {
	if !n.unlinked {
		a, err := f.change(guestproto.DriveCall{Op: guestproto.OpSet, ID: n.attr.ID, Attr: &to, Set: which})
		if err != nil || f.adopt(n, a.Attr, a, false) {
			return err
		}
	}
	if n.attr.Take(to, which); n.edit != nil && which&guestproto.SetMtime != 0 {
		n.edit.mtime = to.Mtime
	}
	return nil
}

func (f *FS) flush(n *node) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return f.commit(n)
}

// Fsync implements [fuse.RawFileSystem].
func (f *FS) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return status(f.sync(f.handle(in.Fh)))
}

// sync commits a handle's file. It also reports, once, what an earlier commit has lost,
// since that may have been a checkpoint's or another process's.
func (f *FS) sync(h *handle) error {
	err := cmp.Or(f.flush(h.node), h.check())
	if now := h.node.partials.Load(); h.partials.Swap(now) != now && err == nil {
		return syscall.ESTALE
	}
	return err
}

// check fails if the handle has lost a lock.
func (h *handle) check() error {
	if h.lost.Load() {
		return syscall.EIO
	}
	return nil
}

// Flush implements [fuse.RawFileSystem]. It is a close, which also ends the POSIX locks of its process.
func (f *FS) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	h := f.handle(in.Fh)
	var err error
	if h.writes {
		err = f.sync(h)
	}
	f.unlock(h, func(l held) bool { return !l.Flock && l.owner == in.LockOwner })
	return status(err)
}

// Release implements [fuse.RawFileSystem]. Writes through a mapping may follow the last close.
func (f *FS) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	h := f.handle(in.Fh)
	n := h.node
	n.mu.Lock()
	if h.writes {
		_ = f.commit(n)
	}
	if n.opens--; n.opens == 0 {
		n.discard() // the close has reported why it could not be committed
	}
	if h.pins {
		n.writers--
	}
	n.mu.Unlock()
	f.unlock(h, func(l held) bool { return l.handle == h })
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.handles, in.Fh)
}

func (f *FS) flushAll() {
	if f.flushing.Swap(true) {
		return
	}
	defer f.flushing.Store(false)
	for _, n := range f.opened() {
		_ = f.flush(n)
	}
}
