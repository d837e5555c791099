package blockfile

import (
	"os"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	rootNode = fuse.FUSE_ROOT_ID
	// attrTimeout is long because a file's attributes never change. Names are
	// not cached at all, so that a closed file is gone at once.
	attrTimeout = 24 * time.Hour
)

// server answers the kernel. What it leaves to the default is ENOSYS, which
// tells the kernel to stop asking; fsync still writes back first.
//
// It ignores interrupts. Any signal raises one, and a page fault whose read
// returned EINTR would end in SIGBUS.
type server struct {
	fuse.RawFileSystem
	fs      *FS
	owner   fuse.Owner
	started uint64
}

func newServer(fs *FS) *server {
	return &server{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), fs: fs, started: uint64(time.Now().Unix()),
		owner: fuse.Owner{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())},
	}
}

// attr describes f, or the root if f is nil.
func (s *server) attr(f *File) fuse.Attr {
	a := fuse.Attr{
		Ino: rootNode, Mode: unix.S_IFDIR | 0o700, Nlink: 1, Owner: s.owner, Blksize: pageSize,
		Atime: s.started, Mtime: s.started, Ctime: s.started,
	}
	if f != nil {
		a.Ino, a.Mode, a.Size, a.Blocks = f.node, unix.S_IFREG|0o600, uint64(f.size), uint64(f.size+511)/512
	}
	return a
}

// Lookup serves only this process's user. Since names are not cached, any other
// reaches just the files that it is handed, as descriptors or bind mounts.
func (s *server) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if in.Uid != s.owner.Uid {
		return fuse.EACCES
	}
	f := s.fs.named(name)
	if f == nil {
		return fuse.ENOENT
	}
	out.NodeId, out.Attr = f.node, s.attr(f)
	out.SetAttrTimeout(attrTimeout)
	return fuse.OK
}

func (s *server) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	f := s.fs.node(in.NodeId)
	if f == nil && in.NodeId != rootNode {
		return fuse.ENOENT
	}
	out.Attr = s.attr(f)
	out.SetTimeout(attrTimeout)
	return fuse.OK
}

// SetAttr refuses to resize, and ignores the rest.
func (s *server) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	status := s.GetAttr(cancel, &fuse.GetAttrIn{InHeader: in.InHeader}, out)
	if size, set := in.GetSize(); status.Ok() && set && size != out.Size {
		return fuse.EPERM
	}
	return status
}

func (s *server) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	*out = fuse.StatfsOut{Bsize: pageSize, Frsize: pageSize, NameLen: maxName}
	return fuse.OK
}

func (s *server) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, _ *fuse.OpenOut) fuse.Status {
	if in.Uid != s.owner.Uid {
		return fuse.EACCES
	}
	return fuse.OK
}

// ReadDir uses node ids as offsets, which stay valid as files come and go.
func (s *server) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	for _, f := range s.fs.files() {
		if f.node > in.Offset && !out.AddDirEntry(fuse.DirEntry{Name: f.name, Ino: f.node, Mode: unix.S_IFREG, Off: f.node}) {
			break
		}
	}
	return fuse.OK
}

func (s *server) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f := s.fs.node(in.NodeId)
	if f == nil {
		return fuse.ENOENT
	} else if f.readOnly && in.Flags&unix.O_ACCMODE != unix.O_RDONLY {
		return fuse.EROFS
	}
	out.OpenFlags = fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH
	return fuse.OK
}

func (s *server) Read(_ <-chan struct{}, in *fuse.ReadIn, buf []byte) (fuse.ReadResult, fuse.Status) {
	f := s.fs.node(in.NodeId)
	if f == nil {
		return nil, fuse.EIO
	}
	off := min(int64(in.Offset), f.size)
	buf = buf[:min(int64(in.Size), f.size-off)]
	f.tracker.note(off, int64(len(buf)))
	if f.read(buf, off) != nil {
		return nil, fuse.EIO
	}
	return fuse.ReadResultData(buf), fuse.OK
}

func (s *server) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	f := s.fs.node(in.NodeId)
	switch {
	case f == nil:
		return 0, fuse.EIO
	case in.Offset+uint64(len(data)) > uint64(f.size):
		return 0, fuse.Status(unix.ENOSPC)
	case f.write(data, int64(in.Offset)) != nil:
		return 0, fuse.EIO
	}
	return uint32(len(data)), fuse.OK
}

func (s *server) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	f := s.fs.node(in.NodeId)
	if f == nil {
		return fuse.EIO
	}
	size := uint64(f.size)
	if in.Mode&unix.FALLOC_FL_KEEP_SIZE == 0 && in.Offset+in.Length > size {
		return fuse.Status(unix.ENOSPC)
	}
	switch in.Mode &^ unix.FALLOC_FL_KEEP_SIZE {
	case 0:
	case unix.FALLOC_FL_PUNCH_HOLE, unix.FALLOC_FL_ZERO_RANGE:
		if f.zero(int64(min(in.Offset, size)), int64(min(in.Offset+in.Length, size))) != nil {
			return fuse.EIO
		}
	default:
		return fuse.ENOTSUP
	}
	return fuse.OK
}
