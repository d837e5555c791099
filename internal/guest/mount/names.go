package mount

import (
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// inFolder makes a call on a name, and takes what that says of its folder.
func (f *FS) inFolder(number uint64, name string, c guestproto.DriveCall, call func(guestproto.DriveCall) (answer, error)) (answer, error) {
	folder, id := f.node(number)
	c.ID, c.Name = id, []byte(name)
	a, err := call(c)
	if a.Folder != nil {
		folder.mu.Lock()
		f.adopt(folder, a.Folder, a, false)
		folder.mu.Unlock()
	}
	return a, err
}

// Lookup implements [fuse.RawFileSystem]. The kernel may keep no name, so that every open
// begins with the file as it is now.
func (f *FS) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	_, id := f.node(in.NodeId)
	at := place{id, name}
	if f.knownFolder(at, out) {
		return fuse.OK
	}
	a, err := f.inFolder(in.NodeId, name, guestproto.DriveCall{Op: guestproto.OpLookup}, f.call)
	var n *node
	if err == nil {
		n = f.enter(a, out)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.folders, at); len(f.folders) >= maxFolders {
		clear(f.folders)
	}
	if err == nil && a.Attr.IsDir() && a.asked.After(f.doubted) {
		f.folders[at] = n
	}
	return status(err)
}

func (f *FS) knownFolder(at place, out *fuse.EntryOut) bool {
	f.mu.Lock()
	n := f.folders[at]
	if n == nil || n.lookups == 0 || f.trusted(n) == 0 {
		f.mu.Unlock()
		return false
	}
	n.lookups++
	out.NodeId = n.number
	out.SetAttrTimeout(f.trusted(n))
	f.mu.Unlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.describe(&out.Attr)
	return true
}

func (f *FS) make(in *fuse.InHeader, name string, mode uint32, target string) (answer, error) {
	attr := &guestproto.Attr{Mode: mode, UID: in.Uid, GID: in.Gid, Target: []byte(target)}
	return f.inFolder(in.NodeId, name, guestproto.DriveCall{Op: guestproto.OpMake, Attr: attr}, f.change)
}

func (f *FS) makeEntry(in *fuse.InHeader, name string, mode uint32, target string, out *fuse.EntryOut) fuse.Status {
	a, err := f.make(in, name, mode, target)
	if err == nil {
		f.enter(a, out)
	}
	return status(err)
}

// Mkdir implements [fuse.RawFileSystem].
func (f *FS) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.makeEntry(&in.InHeader, name, syscall.S_IFDIR|in.Mode&0o7777, "", out)
}

// Mknod implements [fuse.RawFileSystem].
func (f *FS) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return f.makeEntry(&in.InHeader, name, in.Mode, "", out)
}

// Symlink implements [fuse.RawFileSystem].
func (f *FS) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return f.makeEntry(in, name, syscall.S_IFLNK|0o777, target, out)
}

// Link implements [fuse.RawFileSystem], with the error after which programs copy instead.
func (f *FS) Link(<-chan struct{}, *fuse.LinkIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

// Readlink implements [fuse.RawFileSystem].
func (f *FS) Readlink(_ <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	n, _ := f.node(in.NodeId)
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.attr.Target, fuse.OK
}

// Create implements [fuse.RawFileSystem].
func (f *FS) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	a, err := f.make(&in.InHeader, name, syscall.S_IFREG|in.Mode&0o7777, "")
	if errors.Is(err, syscall.EEXIST) && in.Flags&syscall.O_EXCL == 0 {
		// Another sandbox has just made it. The kernel walks the path again, and checks its mode.
		err = syscall.ESTALE
	}
	if err == nil {
		f.open(f.enter(a, &out.EntryOut), in.Flags, &out.OpenOut)
	}
	return status(err)
}

// removing makes a call that may take a file's name.
func (f *FS) removing(folder uint64, name string, c guestproto.DriveCall) fuse.Status {
	a, err := f.inFolder(folder, name, c, f.change)
	f.mu.Lock()
	n := f.named[a.Removed]
	f.mu.Unlock()
	if n != nil {
		n.mu.Lock()
		n.unlinked = true
		n.mu.Unlock()
	}
	return status(err)
}

// Unlink implements [fuse.RawFileSystem].
func (f *FS) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.removing(in.NodeId, name, guestproto.DriveCall{Op: guestproto.OpRemove})
}

// Rmdir implements [fuse.RawFileSystem].
func (f *FS) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return f.removing(in.NodeId, name, guestproto.DriveCall{Op: guestproto.OpRemove, Folder: true})
}

// Rename implements [fuse.RawFileSystem].
func (f *FS) Rename(_ <-chan struct{}, in *fuse.RenameIn, from, to string) fuse.Status {
	if in.Flags&^unix.RENAME_NOREPLACE != 0 {
		return fuse.EINVAL
	}
	folder, id := f.node(in.Newdir)
	if in.Newdir != in.NodeId {
		defer f.distrust(folder)
	}
	return f.removing(in.NodeId, from, guestproto.DriveCall{Op: guestproto.OpRename, To: id, ToName: []byte(to), Exclusive: in.Flags != 0})
}
