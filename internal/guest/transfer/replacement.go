package transfer

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// replacement is a sink that takes a file's place in one step. Until then it
// has no name, where the filesystem allows, so not even a crash leaves it behind.
type replacement struct {
	*os.File
	path, temp string
	named      bool // temp exists
	mode       uint32
}

func newReplacement(path string, mode uint32) (*replacement, error) {
	path, err := follow(path)
	if err != nil {
		return nil, err
	}
	if _, err := replaceable(path); err != nil {
		return nil, err
	}
	dir := path[:strings.LastIndexByte(path, '/')+1]
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	r := &replacement{path: path, temp: dir + ".sandstate-" + rand.Text(), mode: mode}
	r.File, err = os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if r.named = errors.Is(err, syscall.EOPNOTSUPP); r.named {
		r.File, err = os.OpenFile(r.temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if r.named && errors.Is(err, fs.ErrNotExist) {
		return nil, invalid("no file can be made in %.400q", dir)
	}
	return r, err
}

// follow returns where a write to path lands, as a symbolic link leads it there
// even if its target does not exist yet.
func follow(path string) (string, error) {
	for range 40 {
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil
		}
		if !filepath.IsAbs(target) {
			target = path[:strings.LastIndexByte(path, '/')+1] + target
		}
		path = target
	}
	return "", syscall.ELOOP
}

// replaceable returns the file at path, or nil if there is none.
func replaceable(path string) (*syscall.Stat_t, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, invalid("%.400q is a folder", path)
	case !info.Mode().IsRegular():
		return nil, invalid("%.400q is not a regular file", path)
	}
	return info.Sys().(*syscall.Stat_t), nil
}

// commit keeps the old file's owner, and its mode unless one was asked for.
func (r *replacement) commit() error {
	old, err := replaceable(r.path)
	if err != nil {
		return err
	}
	mode := uint32(0o644)
	if old != nil {
		mode = old.Mode & 0o7777
		if err := r.Chown(int(old.Uid), int(old.Gid)); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	fd := int(r.Fd())
	if err := unix.Fchmod(fd, cmp.Or(r.mode, mode)); err != nil {
		return err
	}
	if !r.named {
		err := unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(fd), unix.AT_FDCWD, r.temp, unix.AT_SYMLINK_FOLLOW)
		if err != nil {
			return err
		}
	}
	err = os.Rename(r.temp, r.path)
	r.named = err != nil
	return err
}

func (r *replacement) release() {
	_ = r.Close()
	if r.named {
		_ = os.Remove(r.temp)
	}
}
