package transfer

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// change is one operation, however often it is asked for.
type change struct {
	mu     sync.Mutex
	done   bool
	result guestproto.ChangeResult
}

// Change makes a change to a path, unless it has been made under that name.
func (f *Files) Change(req guestproto.ChangeRequest) (guestproto.ChangeResult, error) {
	path, err := f.locate(req.Operation, req.Path, 0)
	switch {
	case err != nil:
		return guestproto.ChangeResult{}, err
	case req.Operation == "":
		return guestproto.ChangeResult{}, invalid("a change needs a name")
	case req.Mode > 0o7777:
		return guestproto.ChangeResult{}, invalid("%#o is not a file mode", req.Mode)
	}
	c, _ := f.changes.get(req.Operation, func() *change { return new(change) })
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.done {
		c.result = guestproto.ChangeResult{Path: path}
		c.result.To, err = f.apply(path, req)
		c.done = err == nil
	}
	return c.result, err
}

func (f *Files) apply(path string, req guestproto.ChangeRequest) (to string, err error) {
	if req.Action == guestproto.ActionMove || req.Action == guestproto.ActionRemove {
		if base := filepath.Base(req.Path); path == "/" || base == "." || base == ".." {
			return "", invalid("cannot %s %.400q: name a file or folder, and not /, . or ..", req.Action, req.Path)
		}
		if _, err := os.Lstat(path); err != nil {
			if errors.Is(err, syscall.ENOTDIR) {
				err = syscall.ENOENT
			}
			return "", fileError(string(req.Action), path, err)
		}
	}
	switch req.Action {
	case guestproto.ActionMkdir:
		err = mkdir(path, req.Mode, req.Recursive)
	case guestproto.ActionMove:
		return f.move(path, req)
	case guestproto.ActionRemove:
		err = remove(path, req.Recursive)
	case guestproto.ActionChmod:
		err = syscall.Chmod(path, req.Mode)
	case guestproto.ActionSymlink:
		to, err = req.To, symlink(path, req.To, req.Replace)
	default:
		err = guestproto.Errorf(guestproto.CodeIncompatible, "this sandbox's agent cannot %.40q: copy its files to a new sandbox, of an image with a newer agent", req.Action)
	}
	return to, changeError(string(req.Action), path, err)
}

// changeError is fileError for what can also meet something in its way.
func changeError(verb, path string, err error) error {
	code := guestproto.CodeConflict
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.EEXIST:
		code = guestproto.CodeAlreadyExists
		fallthrough
	case syscall.ENOTEMPTY, syscall.EISDIR, syscall.ENOTDIR, syscall.EBUSY:
		return guestproto.Errorf(code, "%s %.400q: %v", verb, path, errno)
	}
	return fileError(verb, path, err)
}

// mkdir gives the folder its mode whatever the umask. Parents get 0755.
func mkdir(path string, mode uint32, parents bool) error {
	if parents {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
	}
	var made syscall.Stat_t
	switch err := syscall.Mkdir(path, mode); {
	case errors.Is(err, syscall.EEXIST) && parents && isDir(path):
		return nil
	case errors.Is(err, syscall.ENOENT):
		return noParent(path)
	case err != nil:
		return err
	case syscall.Stat(path, &made) == nil:
		mode |= made.Mode & syscall.S_ISGID // which it inherits
	}
	return syscall.Chmod(path, mode)
}

func noParent(path string) error {
	return guestproto.Errorf(guestproto.CodeNotFound, "the folder %.400q does not exist", filepath.Dir(path))
}

// remove takes a symbolic link itself, and never what it leads to.
func remove(path string, recursive bool) error {
	if recursive {
		return os.RemoveAll(path)
	}
	err := os.Remove(path)
	if errors.Is(err, syscall.ENOTEMPTY) {
		return guestproto.Errorf(guestproto.CodeConflict, "the folder %.400q is not empty: ask for a recursive removal", path)
	}
	return err
}

func symlink(path, target string, replace bool) error {
	if target == "" {
		return invalid("a link needs a target")
	}
	err := os.Symlink(target, path)
	if errors.Is(err, fs.ErrNotExist) {
		return noParent(path)
	} else if !replace || !errors.Is(err, syscall.EEXIST) {
		return err
	}
	temp := beside(path)
	if err := os.Symlink(target, temp); err != nil {
		return err
	}
	if isOnlyCopy(path, temp) {
		err = invalid("a link to %.400q would lead to itself, in place of the file %.400q", target, path)
	} else {
		err = unix.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}

// beside returns an unused name in the folder that holds path.
func beside(path string) string { return filepath.Join(filepath.Dir(path), ".sandstate-"+rand.Text()) }
