package mount

import (
	"errors"
	"math"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// The pause between tries at a lock doubles from the first bound to the second.
const minPause, maxPause = 4 * time.Millisecond, 250 * time.Millisecond

// held is a lock of one of this guest's processes. The host knows only their sum.
type held struct {
	guestproto.Lock
	owner  uint64
	pid    uint32
	handle *handle
}

// ledger has a guest's locks on one drive. All the mounts that the drive has had share it,
// since files stay open on one that is detached.
type ledger struct {
	// locking is held across a call that changes locks. It is taken before a node's mutex.
	locking sync.Mutex
	locks   map[uint64][]held // by the file's ID
	// owed has the files whose locks the host could not be told. due says that it is about to be.
	owed map[uint64]bool
	due  bool
}

func (d *Drives) ledger(drive string) *ledger {
	l, _ := d.ledgers.LoadOrStore(drive, &ledger{locks: map[uint64][]held{}, owed: map[uint64]bool{}})
	return l.(*ledger)
}

func (f *FS) wanted(in *fuse.LkIn) held {
	l := held{guestproto.Lock{Start: in.Lk.Start, End: in.Lk.End, Write: in.Lk.Typ == syscall.F_WRLCK}, in.Owner, in.Lk.Pid, f.handle(in.Fh)}
	if in.LkFlags&fuse.FUSE_LK_FLOCK != 0 {
		l.Flock, l.Start, l.End = true, 0, math.MaxInt64
	}
	return l
}

// obstacle finds another process's lock that excludes l.
func obstacle(locks []held, l held) int {
	return slices.IndexFunc(locks, func(other held) bool { return other.owner != l.owner && other.Excludes(l.Lock) })
}

// without returns the locks once l's owner has none on its bytes.
func without(locks []held, l held) (left []held) {
	for _, old := range locks {
		if old.owner != l.owner || !old.Overlaps(l.Lock) {
			left = append(left, old)
			continue
		}
		before, after := old, old
		if before.End = l.Start - 1; old.Start < l.Start {
			left = append(left, before)
		}
		if after.Start = l.End + 1; old.End > l.End {
			left = append(left, after)
		}
	}
	return left
}

// tell asks that the sandbox have just these locks on a file. The caller holds f.locking.
func (f *FS) tell(id uint64, locks []held) (answer, error) {
	c := guestproto.DriveCall{Op: guestproto.OpLock, ID: id}
	for _, l := range locks {
		c.Locks = append(c.Locks, l.Lock)
	}
	return f.call(c)
}

// keep is tell for locks that processes have already. If another sandbox has been given
// one, their handles fail from now on. The caller holds f.locking.
func (f *FS) keep(id uint64, locks []held) {
	_, err := f.tell(id, locks)
	if errors.Is(err, syscall.EAGAIN) {
		for _, l := range locks {
			l.handle.lost.Store(true)
			n := l.handle.node
			if n.mu.Lock(); n.edit != nil {
				n.edit.aside = true
			}
			n.mu.Unlock()
		}
		locks = nil
		_, err = f.tell(id, nil)
	}
	if f.locks[id] = locks; len(locks) == 0 {
		delete(f.locks, id)
	}
	if err == nil || errors.Is(err, syscall.ESTALE) {
		delete(f.owed, id)
		return
	}
	// Without the drive, it waits for the next mount.
	if f.owed[id] = true; !f.due && !errors.Is(err, syscall.EACCES) {
		f.due = true
		time.AfterFunc(maxPause, f.settle)
	}
}

// settle tries again what keep could not tell the host.
func (f *FS) settle() {
	f.locking.Lock()
	defer f.locking.Unlock()
	f.due = false
	for id := range f.owed {
		f.keep(id, f.locks[id])
	}
}

// relock follows a restore or a mount, since earlier locks may have counted as a dead holder's.
func (f *FS) relock() {
	f.locking.Lock()
	for id := range f.locks {
		f.owed[id] = true
	}
	f.locking.Unlock()
	f.settle()
}

// reduce gives up some locks on a handle's file.
func (f *FS) reduce(h *handle, leave func([]held) []held) {
	f.locking.Lock()
	defer f.locking.Unlock()
	if left := leave(slices.Clone(f.locks[h.id])); !slices.Equal(left, f.locks[h.id]) {
		f.keep(h.id, left)
	}
}

// unlock gives up the locks that a close ends. What was written under them is committed
// first, through whichever handle, and a failure is left for that one's close to report.
func (f *FS) unlock(h *handle, which func(held) bool) {
	f.locking.Lock()
	locks := f.locks[h.id]
	f.locking.Unlock()
	for _, l := range locks {
		if which(l) {
			_ = f.flush(l.handle.node)
		}
	}
	f.reduce(h, func(locks []held) []held { return slices.DeleteFunc(locks, which) })
}

// try takes a lock or gives EAGAIN.
func (f *FS) try(l held) (answer, error) {
	f.locking.Lock()
	defer f.locking.Unlock()
	id := l.handle.id
	if err := l.handle.check(); err != nil {
		return answer{}, err
	} else if obstacle(f.locks[id], l) >= 0 {
		return answer{}, syscall.EAGAIN
	}
	locks := append(without(f.locks[id], l), l)
	a, err := f.tell(id, locks)
	if err == nil {
		f.locks[id] = locks
	}
	return a, err
}

// lock is also a close and an open: what was written under a lock is committed before
// that goes, and whoever takes one sees the file as it is now.
func (f *FS) lock(cancel <-chan struct{}, in *fuse.LkIn, wait bool) error {
	l := f.wanted(in)
	n := l.handle.node
	err := f.flush(n)
	release := func() { f.reduce(l.handle, func(locks []held) []held { return without(locks, l) }) }
	if in.Lk.Typ == syscall.F_UNLCK {
		release()
		return err
	} else if err != nil {
		return err
	}
	a, err := f.try(l)
	for pause := minPause; wait && errors.Is(err, syscall.EAGAIN); pause = min(2*pause, maxPause) {
		if l.Flock { // as on Linux, so that two who share it can both wait to have it alone
			release()
		}
		select {
		case <-cancel:
			return syscall.EINTR
		case <-time.After(pause):
		}
		a, err = f.try(l)
	}
	if err != nil {
		return err
	}
	f.doubt()
	n.mu.Lock()
	f.adopt(n, a.Attr, a, true)
	stale := n.cached != n.attr.Version
	n.cached = n.attr.Version
	n.mu.Unlock()
	if stale {
		f.server.InodeNotify(n.number, 0, 0)
	}
	return nil
}

// SetLk implements [fuse.RawFileSystem].
func (f *FS) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return status(f.lock(nil, in, false))
}

// SetLkw implements [fuse.RawFileSystem].
func (f *FS) SetLkw(cancel <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return status(f.lock(cancel, in, true))
}

// GetLk implements [fuse.RawFileSystem]. Another sandbox's lock has no process.
func (f *FS) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	l := f.wanted(in)
	var found *held
	f.locking.Lock()
	if locks := f.locks[l.handle.id]; obstacle(locks, l) >= 0 {
		found = new(locks[obstacle(locks, l)])
	}
	f.locking.Unlock()
	if found == nil {
		a, err := f.call(guestproto.DriveCall{Op: guestproto.OpTest, ID: l.handle.id, Locks: []guestproto.Lock{l.Lock}})
		if out.Lk.Typ = syscall.F_UNLCK; a.Obstacle == nil {
			return status(err)
		}
		found = &held{Lock: *a.Obstacle}
	}
	if out.Lk = (fuse.FileLock{Start: found.Start, End: found.End, Typ: syscall.F_RDLCK, Pid: found.pid}); found.Write {
		out.Lk.Typ = syscall.F_WRLCK
	}
	return fuse.OK
}
