package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// move renames from, and returns where it went.
func (f *Files) move(from string, req guestproto.ChangeRequest) (string, error) {
	to, err := f.locate("", req.To, 0)
	if err != nil {
		return "", err
	}
	slash := strings.HasSuffix(req.To, "/")
	if (req.Into || slash) && isDir(to) || slash && !isDir(from) {
		to = filepath.Join(to, filepath.Base(from))
	}
	if strings.HasPrefix(to, from+"/") {
		return "", invalid("cannot move %.400q into itself", from)
	}
	if _, err := os.Stat(filepath.Dir(to)); errors.Is(err, fs.ErrNotExist) {
		return "", noParent(to)
	}
	// A rename between two names of one file would report success and do nothing.
	if isSame(from, to) || req.Replace && isOnlyCopy(to, from) {
		return "", invalid("%.400q and %.400q are the same file", from, to)
	}
	if err = rename(from, to, req.Replace); errors.Is(err, syscall.EXDEV) {
		err = moveAcross(from, to, req.Replace)
	}
	if errors.Is(err, syscall.EEXIST) {
		return "", guestproto.Errorf(guestproto.CodeAlreadyExists, "%.400q already exists: remove it, or ask to replace it", to)
	}
	return to, changeError(fmt.Sprintf("move %.400q to", from), to, err)
}

// isSame follows no link at the end of either path.
func isSame(a, b string) bool {
	first, errA := os.Lstat(a)
	second, errB := os.Lstat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// isOnlyCopy reports whether path is the last name of the file that link leads
// to, so that putting the link in its place would erase the contents.
func isOnlyCopy(path, link string) bool {
	var named, reached unix.Stat_t
	return unix.Lstat(path, &named) == nil && unix.Stat(link, &reached) == nil &&
		named.Mode&unix.S_IFMT != unix.S_IFDIR && named.Nlink == 1 && named.Dev == reached.Dev && named.Ino == reached.Ino
}

func rename(from, to string, replace bool) error {
	var flags uint
	if !replace {
		flags = unix.RENAME_NOREPLACE
	}
	return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, flags)
}

// moveAcross moves to another filesystem, such as a volume. The copy appears
// whole and reaches its disk, and only then does the original go: a snapshot syncs
// its disks in turn, so it could otherwise hold the removal without the copy.
func moveAcross(from, to string, replace bool) error {
	if _, err := os.Lstat(to); err == nil && !replace {
		return syscall.EEXIST
	}
	var parent unix.Stat_t
	if err := unix.Stat(filepath.Dir(from), &parent); err != nil {
		return err
	}
	folder, err := os.OpenFile(filepath.Dir(to), os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	temp := beside(to)
	err = copier{device: parent.Dev, linked: map[uint64]string{}}.copy(from, temp)
	if err == nil {
		err = unix.Syncfs(int(folder.Fd()))
	}
	if err == nil {
		err = rename(temp, to, replace)
	}
	if err != nil {
		_ = os.RemoveAll(temp)
		return err
	}
	if err := unix.Syncfs(int(folder.Fd())); err != nil {
		return err
	}
	return os.RemoveAll(from)
}

// copier copies a tree with its owners, modes, times and hard links.
type copier struct {
	device uint64
	linked map[uint64]string // the first copy of each inode that has several names
}

func (c copier) copy(from, to string) error {
	var st unix.Stat_t
	if err := unix.Lstat(from, &st); err != nil {
		return err
	}
	kind := st.Mode & unix.S_IFMT
	if kind == unix.S_IFDIR && st.Dev != c.device {
		return guestproto.Errorf(guestproto.CodeConflict, "%.400q is a mount point, which cannot be moved", from)
	}
	if kind != unix.S_IFDIR && st.Nlink > 1 {
		if first, seen := c.linked[st.Ino]; seen {
			return os.Link(first, to)
		}
		c.linked[st.Ino] = to
	}
	if err := c.create(from, to, &st); err != nil {
		return err
	}
	err := unix.Lchown(to, int(st.Uid), int(st.Gid))
	if err == nil && kind != unix.S_IFLNK {
		err = unix.Chmod(to, st.Mode&0o7777)
	}
	return cmp.Or(err, unix.UtimesNanoAt(unix.AT_FDCWD, to, []unix.Timespec{st.Atim, st.Mtim}, unix.AT_SYMLINK_NOFOLLOW))
}

func (c copier) create(from, to string, st *unix.Stat_t) error {
	switch kind := st.Mode & unix.S_IFMT; kind {
	case unix.S_IFDIR:
		entries, err := os.ReadDir(from)
		if err == nil {
			err = os.Mkdir(to, 0o700)
		}
		for i := 0; i < len(entries) && err == nil; i++ {
			err = c.copy(filepath.Join(from, entries[i].Name()), filepath.Join(to, entries[i].Name()))
		}
		return err
	case unix.S_IFLNK:
		target, err := os.Readlink(from)
		if err != nil {
			return err
		}
		return os.Symlink(target, to)
	case unix.S_IFREG:
		return copyContents(from, to)
	default:
		return unix.Mknod(to, kind|0o600, int(st.Rdev))
	}
}

func copyContents(from, to string) error {
	src, err := os.OpenFile(from, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = src.Close() }()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return cmp.Or(err, dst.Close())
}
