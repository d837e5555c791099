package compare

import (
	"bytes"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// chunk is how much of a file is read at once.
const chunk = 256 << 10

// file is one version of a path.
type file struct {
	dir   int
	name  string
	inode uint64
	// mode has only the type until stat, and is zero if the folder did not tell that.
	mode uint32
	info unix.Stat_t
}

func (f *file) stat() error {
	err := unix.Fstatat(f.dir, f.name, &f.info, unix.AT_SYMLINK_NOFOLLOW)
	f.mode = f.info.Mode
	return err
}

func (f *file) open(flags int) (int, error) {
	return unix.Openat(f.dir, f.name, flags|unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

func (f *file) isDir() bool { return f != nil && f.kind() == Dir }

func (f *file) kind() Type {
	switch f.mode & unix.S_IFMT {
	case unix.S_IFREG:
		return File
	case unix.S_IFDIR:
		return Dir
	case unix.S_IFLNK:
		return Symlink
	default:
		return Other
	}
}

func (f *file) size() int64 {
	if kind := f.kind(); kind == File || kind == Symlink {
		return f.info.Size
	}
	return 0
}

func sameAttributes(a, b *file) bool {
	return a.mode == b.mode && a.info.Uid == b.info.Uid && a.info.Gid == b.info.Gid && a.info.Rdev == b.info.Rdev && a.size() == b.size()
}

func (w *walker) same(a, b *file) (bool, error) {
	switch {
	case !sameAttributes(a, b):
		return false, nil
	case a.size() == 0, a.info.Ino == b.info.Ino && a.info.Mtim == b.info.Mtim && a.info.Ctim == b.info.Ctim:
		return true, nil
	case a.kind() == Symlink:
		return w.sameTarget(a, b)
	default:
		return w.sameContents(a, b)
	}
}

func (w *walker) sameTarget(a, b *file) (bool, error) {
	var targets [2][]byte
	for side, f := range [...]*file{a, b} {
		buffer := w.scratch[side*chunk:][:chunk]
		n, err := unix.Readlinkat(f.dir, f.name, buffer)
		if err != nil {
			return false, err
		}
		targets[side] = buffer[:n]
	}
	return bytes.Equal(targets[0], targets[1]), nil
}

// sameContents compares files of one size, and skips the holes that both have.
func (w *walker) sameContents(a, b *file) (bool, error) {
	var fds [2]int
	for side, f := range [...]*file{a, b} {
		fd, err := f.open(0)
		if err != nil {
			return false, err
		}
		defer func() { _ = unix.Close(fd) }()
		fds[side] = fd
	}
	size := a.size()
	if size <= chunk {
		return w.sameRange(fds, 0, size)
	}
	for _, fd := range fds {
		// Reading ahead into space that is only reserved would make it count as data.
		_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM)
	}
	var data [2]span
	for at := int64(0); at < size; {
		for side, fd := range fds {
			if err := data[side].advance(fd, at, size); err != nil {
				return false, err
			}
		}
		first := data[0]
		if data[1].start < first.start {
			first = data[1]
		}
		if same, err := w.sameRange(fds, first.start, first.end); !same {
			return false, err
		}
		at = first.end
	}
	return true, nil
}

// span is a stretch of a file that is no hole.
type span struct{ start, end int64 }

// advance makes s the first data from at on, which is empty at the file's end.
func (s *span) advance(fd int, at, size int64) (err error) {
	if s.end > at {
		s.start = max(s.start, at)
		return nil
	}
	if s.start, err = unix.Seek(fd, at, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
		*s = span{size, size}
		return nil
	}
	if err == nil {
		s.end, err = unix.Seek(fd, s.start, unix.SEEK_HOLE)
	}
	return err
}

func (w *walker) sameRange(fds [2]int, from, to int64) (bool, error) {
	for ; from < to; from += chunk {
		w.Progress()
		n := min(chunk, to-from)
		a, b := w.scratch[:n], w.scratch[chunk:][:n]
		if err := errors.Join(readAt(fds[0], a, from), readAt(fds[1], b, from)); err != nil || !bytes.Equal(a, b) {
			return false, err
		}
	}
	return true, nil
}

func readAt(fd int, p []byte, at int64) error {
	for len(p) > 0 {
		n, err := unix.Pread(fd, p, at)
		if err != nil {
			return err
		}
		if n == 0 {
			return io.ErrUnexpectedEOF
		}
		p, at = p[n:], at+int64(n)
	}
	return nil
}
