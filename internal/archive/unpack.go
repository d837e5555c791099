package archive

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// ErrInvalid is wrapped by the errors of Unpack that the archive is to blame for.
var ErrInvalid = errors.New("bad archive")

// maxPending bounds the memory, in bytes, of the folders whose modes and times
// are yet to be set.
const maxPending = 8 << 20

// Unpack extracts a tar into dir, which it creates if needed. Nothing outside
// dir is written, whatever names and links the archive or dir hold.
//
// Each file replaces its predecessor atomically, so after an error every file
// is either old or whole. Owners, setuid, setgid and sticky bits, FIFOs and
// devices are dropped, and dir keeps its own mode. An archive without its end
// marker is an error. Unpack reads no further than that marker.
func Unpack(r io.Reader, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	u := unpacker{root: root, tar: tar.NewReader(endless{r}), buf: make([]byte, 128<<10)}
	for {
		h, err := u.tar.Next()
		switch {
		case err == io.EOF:
			return u.finishFolders()
		case errors.Is(err, tar.ErrHeader), errors.Is(err, tar.ErrFieldTooLong), errors.Is(err, tar.ErrInsecurePath):
			return fmt.Errorf("%w: %w", ErrInvalid, err)
		case err != nil:
			return err
		}
		if err := u.entry(h); err != nil {
			return fmt.Errorf("unpack %.200q: %w", h.Name, withoutPath(err))
		}
	}
}

// endless turns the end of its input into an error. A tar reader would take an
// input that ends between two entries for a whole archive.
type endless struct{ r io.Reader }

func (e endless) Read(p []byte) (int, error) {
	n, err := e.r.Read(p)
	if errors.Is(err, io.EOF) {
		if err = nil; n == 0 {
			err = fmt.Errorf("%w: it is truncated", ErrInvalid)
		}
	}
	return n, err
}

// withoutPath drops the unquoted names from an error of package os, since the
// archive chose them and they may end up on a terminal.
func withoutPath(err error) error {
	for {
		if e, ok := errors.AsType[*fs.PathError](err); ok {
			err = e.Err
		} else if e, ok := errors.AsType[*os.LinkError](err); ok {
			err = e.Err
		} else {
			return err
		}
	}
}

type unpacker struct {
	root *os.Root
	tar  *tar.Reader
	buf  []byte

	// A folder gets its mode and time last: filling it changes the time, and
	// the mode may forbid it.
	folders []folder
	pending int
}

type folder struct {
	name    string
	mode    fs.FileMode
	modTime time.Time
}

func localName(name string) (string, error) {
	if name = filepath.FromSlash(name); !filepath.IsLocal(name) {
		return "", fmt.Errorf("%w: the name leads outside the folder", ErrInvalid)
	}
	return filepath.Clean(name), nil
}

func (u *unpacker) entry(h *tar.Header) error {
	var create func(temp string) error
	mode := fs.FileMode(h.Mode).Perm()
	switch h.Typeflag {
	case tar.TypeDir:
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		create = func(temp string) error { return u.file(temp, mode, h.ModTime) }
	case tar.TypeSymlink:
		create = func(temp string) error { return u.root.Symlink(h.Linkname, temp) }
	case tar.TypeLink:
		target, err := localName(h.Linkname)
		if err != nil {
			return err
		}
		create = func(temp string) error { return u.root.Link(target, temp) }
	default:
		return nil
	}
	name, err := localName(h.Name)
	switch {
	case err != nil:
		return err
	case create == nil:
		return u.folder(folder{name, mode, h.ModTime})
	case name == ".":
		return fmt.Errorf("%w: a file has no name", ErrInvalid)
	}
	temp := filepath.Join(filepath.Dir(name), ".sandstate-"+rand.Text())
	if err = create(temp); errors.Is(err, fs.ErrNotExist) {
		if err = u.root.MkdirAll(filepath.Dir(name), 0o755); err == nil {
			err = create(temp)
		}
	}
	if err == nil {
		err = u.root.Rename(temp, name)
	}
	// Renaming one name of a file onto another succeeds and leaves both.
	if err != nil || h.Typeflag == tar.TypeLink {
		_ = u.root.Remove(temp)
	}
	return err
}

func (u *unpacker) file(name string, mode fs.FileMode, modTime time.Time) error {
	f, err := u.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// Hiding ReadFrom keeps the copy from allocating a buffer for each file.
	if _, err = io.CopyBuffer(struct{ io.Writer }{f}, u.tar, u.buf); err == nil {
		err = f.Chmod(mode)
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return u.root.Chtimes(name, time.Time{}, modTime)
}

func (u *unpacker) folder(f folder) error {
	if f.name == "." {
		return nil
	}
	if err := u.root.MkdirAll(f.name, 0o755); err != nil {
		return err
	}
	info, err := u.root.Lstat(f.name)
	if err != nil || !info.IsDir() {
		return err // a link to a folder is used, and its target left as it is
	}
	if info.Mode()&0o700 != 0o700 {
		if err := u.root.Chmod(f.name, info.Mode()|0o700); err != nil {
			return err
		}
	}
	if u.pending += len(f.name) + 64; u.pending > maxPending {
		if err := u.finishFolders(); err != nil {
			return err
		}
	}
	u.folders = append(u.folders, f)
	return nil
}

func (u *unpacker) finishFolders() error {
	for _, f := range slices.Backward(u.folders) {
		// A link on the way may have been replaced since, and lead to another link.
		info, err := u.root.Lstat(f.name)
		if err == nil && info.IsDir() {
			err = errors.Join(u.root.Chtimes(f.name, time.Time{}, f.modTime), u.root.Chmod(f.name, f.mode))
		}
		if err != nil {
			return fmt.Errorf("unpack %.200q: %w", f.name, withoutPath(err))
		}
	}
	u.folders, u.pending = nil, 0
	return nil
}
