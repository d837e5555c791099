package filecopy

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandstate/sandstate/internal/archive"
	"github.com/sandstate/sandstate/schemas"
)

func readFile(path string, w io.Writer) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	_, err = io.Copy(w, f)
	return err
}

// writeFolder follows a symbolic link only where the user named it, since an
// earlier copy from a guest may have left it.
func writeFolder(dst Place, tar io.Reader) error {
	if info, err := os.Lstat(dst.Path); err == nil && dst.implied && !info.IsDir() {
		return schemas.Errorf(schemas.CodeInvalid, "cannot copy a folder onto %q, which is a file or a symbolic link", dst.Path)
	}
	return archive.Unpack(tar, dst.Path)
}

// writeFile replaces a file in one step. A symbolic link in its place is
// replaced and not followed, since an earlier copy from a guest may have left it.
func writeFile(dst Place, r io.Reader, mode fs.FileMode) error {
	if dst.device {
		f, err := os.OpenFile(dst.Path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, r)
		return cmp.Or(err, f.Close())
	}
	if info, err := os.Lstat(dst.Path); err == nil && info.IsDir() {
		return schemas.Errorf(schemas.CodeInvalid, "cannot copy a file onto the folder %q", dst.Path)
	}
	dir, _ := filepath.Split(dst.Path)
	if err := os.MkdirAll(dir+".", 0o755); err != nil {
		return err
	}
	temp := dir + ".sandstate-" + rand.Text()
	f, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("write %q: %w", dst.Path, e.Err)
	}
	_, err = io.Copy(f, r)
	if err = cmp.Or(err, f.Close()); err == nil {
		err = os.Rename(temp, dst.Path)
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}
