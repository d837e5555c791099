package mount

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	// trust is how long a folder's name, and the attributes of what is not looked up by
	// name, are taken to hold.
	trust      = time.Second
	maxFolders = 4096
)

// FS is one mounted drive. It takes no notice of interrupts but while it waits for a lock,
// since many programs take an interrupted stat or read for a failure.
type FS struct {
	fuse.RawFileSystem
	drive    guestproto.Drive
	caller   Caller
	spool    string
	window   *atomic.Pointer[window]
	server   *fuse.Server
	flushing atomic.Bool
	*ledger

	// mu is never held while waiting.
	mu      sync.Mutex
	last    uint64           // of the numbers given to the kernel
	nodes   map[uint64]*node // by that number
	named   map[uint64]*node // by ID: the one that a lookup gives
	handles map[uint64]*handle
	lists   map[uint64]*listing
	// folders spares a path's walk all calls but its last.
	folders         map[place]*node
	sequence, moves uint64
	// doubted is the time before which nothing that the host said is trusted.
	doubted time.Time
}

type place struct {
	folder uint64
	name   string
}

// node is an inode of the kernel's. A file has several if it changes under a writer, who
// stays on the version that it opened.
type node struct {
	number uint64
	// These belong to FS.mu. checked is when the call began that last confirmed attr.
	id, lookups uint64
	checked     time.Time
	// partials counts the commits that found their version gone.
	partials atomic.Uint64

	// mu is held across a commit, and taken before FS.mu.
	mu   sync.Mutex
	attr guestproto.Attr
	asOf uint64 // the drive's sequence
	// cached is the version that the kernel's pages are of.
	cached uint64
	// writers counts the handles that may write anywhere.
	writers, opens int
	// unlinked says that this guest has removed it, so that nobody wants its writes.
	unlinked bool
	edit     *edit
}

func (d *Drives) newFS(drive guestproto.Drive) *FS {
	root := &node{number: fuse.FUSE_ROOT_ID, id: guestproto.Root, lookups: 1, attr: guestproto.Attr{ID: guestproto.Root, Mode: syscall.S_IFDIR | 0o777}}
	return &FS{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), drive: drive, caller: d.Call, spool: d.Spool, window: &d.window, ledger: d.ledger(drive.Name),
		last: root.number, nodes: map[uint64]*node{root.number: root}, named: map[uint64]*node{root.id: root},
		handles: map[uint64]*handle{}, lists: map[uint64]*listing{}, folders: map[place]*node{},
	}
}

// answer is a reply, and when its call began.
type answer struct {
	guestproto.DriveReply
	asked time.Time
}

func (f *FS) call(c guestproto.DriveCall) (answer, error) {
	c.Drive = f.drive.Name
	a := answer{asked: time.Now()}
	a.DriveReply = f.caller(c)
	err := a.Err()
	f.mu.Lock()
	defer f.mu.Unlock()
	dated := a.Sequence >= f.sequence && a.Sequence > 0 && (err == nil || c.Op == guestproto.OpLookup)
	if errors.Is(err, syscall.ESTALE) || (dated && a.Moves != f.moves) {
		f.forget()
	}
	if dated {
		f.sequence, f.moves = a.Sequence, a.Moves
	}
	return a, err
}

// change is call for what must happen once.
func (f *FS) change(c guestproto.DriveCall) (answer, error) {
	c.Key = guestproto.Unique()
	return f.call(c)
}

func status(err error) fuse.Status {
	if errno, ok := errors.AsType[syscall.Errno](err); ok || err == nil {
		return fuse.Status(errno)
	}
	return fuse.EIO
}

func (f *FS) doubt() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.forget()
}

// forget is doubt for a caller that holds f.mu.
func (f *FS) forget() {
	f.doubted = time.Now()
	clear(f.folders)
}

func (f *FS) distrust(n *node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n.checked = time.Time{}
}

// trusted returns for how much longer n needs no call. The caller holds f.mu.
func (f *FS) trusted(n *node) time.Duration {
	if !n.checked.After(f.doubted) {
		return 0
	}
	return max(0, trust-time.Since(n.checked))
}

// node returns one that the kernel knows, and its ID.
func (f *FS) node(number uint64) (*node, uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.nodes[number], f.nodes[number].id
}

// Forget implements [fuse.RawFileSystem].
func (f *FS) Forget(number, lookups uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := f.nodes[number]; n != nil && number != fuse.FUSE_ROOT_ID {
		if n.lookups -= min(lookups, n.lookups); n.lookups == 0 {
			delete(f.nodes, number)
			f.unname(n)
		}
	}
}

// unname keeps lookups from n. The caller holds f.mu.
func (f *FS) unname(n *node) {
	if f.named[n.id] == n {
		delete(f.named, n.id)
	}
}

// adopt takes what the host has said of n, unless n knows better. It reports false for a
// version that n cannot move on to. The caller holds n.mu.
func (f *FS) adopt(n *node, attr *guestproto.Attr, a answer, despiteWriters bool) bool {
	if attr.ID != n.attr.ID {
		return false
	}
	if a.Sequence >= n.asOf && !n.unlinked {
		if attr.Version != n.attr.Version && (n.edit != nil || (n.writers > 0 && !despiteWriters)) {
			return false
		}
		n.attr, n.asOf = *attr, a.Sequence
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if a.asked.After(n.checked) {
		n.checked = a.asked
	}
	return true
}

// enter tells the kernel of what a call has found or made.
func (f *FS) enter(a answer, out *fuse.EntryOut) *node {
	for {
		f.mu.Lock()
		n := f.named[a.Attr.ID]
		if n == nil {
			f.last++
			n = &node{number: f.last, id: a.Attr.ID, attr: *a.Attr, asOf: a.Sequence}
			f.nodes[n.number], f.named[n.id] = n, n
		}
		n.lookups++
		f.mu.Unlock()

		n.mu.Lock()
		fits := f.adopt(n, a.Attr, a, false)
		n.describe(&out.Attr)
		n.mu.Unlock()
		if fits {
			out.NodeId = n.number
			out.SetAttrTimeout(trust)
			return n
		}
		f.mu.Lock()
		f.unname(n)
		f.mu.Unlock()
		f.Forget(n.number, 1)
	}
}

// describe gives n with what has been written to it. The caller holds n.mu.
func (n *node) describe(out *fuse.Attr) {
	a := n.attr
	if e := n.edit; e != nil {
		a.Size, a.Mtime, a.Ctime = e.size, e.mtime, max(a.Ctime, e.mtime)
	}
	size := uint64(a.Size) + uint64(len(a.Target))
	*out = fuse.Attr{Ino: a.ID, Size: size, Blocks: (size + 511) / 512, Blksize: 128 << 10, Mode: a.Mode, Nlink: 1, Owner: fuse.Owner{Uid: a.UID, Gid: a.GID}}
	if out.SetTimes(new(time.Unix(0, a.Atime)), new(time.Unix(0, a.Mtime)), new(time.Unix(0, a.Ctime))); n.unlinked {
		out.Nlink = 0
	}
}

// refresh asks the host about n. The caller holds n.mu.
func (f *FS) refresh(n *node) error {
	a, err := f.call(guestproto.DriveCall{Op: guestproto.OpStat, ID: n.attr.ID})
	if err == nil {
		f.adopt(n, a.Attr, a, false)
	}
	return err
}

// GetAttr implements [fuse.RawFileSystem].
func (f *FS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	n, _ := f.node(in.NodeId)
	n.mu.Lock()
	defer n.mu.Unlock()
	f.mu.Lock()
	left := f.trusted(n)
	f.mu.Unlock()
	if version := n.attr.Version; left == 0 && n.edit == nil && !n.unlinked {
		// A mount must work, and an open file have its size, when the host has neither.
		if err := f.refresh(n); err != nil && n.opens == 0 && n.number != fuse.FUSE_ROOT_ID {
			return status(err)
		}
		if left = trust; n.attr.Version != version { // the kernel notices only a new size or time
			go f.server.InodeNotify(n.number, 0, 0)
		}
	}
	n.describe(&out.Attr)
	out.SetTimeout(left)
	return fuse.OK
}

// StatFs implements [fuse.RawFileSystem]. Only NATS knows how much room is left.
func (f *FS) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	const block, freeBlocks, freeFiles = 4096, 1 << 28, 1 << 30
	a, _ := f.call(guestproto.DriveCall{Op: guestproto.OpUsage})
	*out = fuse.StatfsOut{
		Blocks: uint64(a.Bytes)/block + freeBlocks, Bfree: freeBlocks, Bavail: freeBlocks, Files: uint64(a.Files) + freeFiles, Ffree: freeFiles,
		Bsize: block, Frsize: block, NameLen: guestproto.MaxName,
	}
	return fuse.OK
}

// opened lists the nodes that have a handle.
func (f *FS) opened() []*node {
	f.mu.Lock()
	defer f.mu.Unlock()
	nodes := map[*node]bool{}
	for _, h := range f.handles {
		nodes[h.node] = true
	}
	return slices.Collect(maps.Keys(nodes))
}

// wake follows a restore. The guest's timers stood still while the drive moved on.
func (f *FS) wake() {
	f.doubt()
	f.server.InodeNotify(fuse.FUSE_ROOT_ID, -1, 0)
	for _, n := range f.opened() {
		f.server.InodeNotify(n.number, -1, 0)
	}
	f.relock()
}
