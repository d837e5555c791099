package rootfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path"
	"strings"
	"syscall"

	"github.com/sandstate/sandstate/schemas"
)

const (
	xattrRecord = "SCHILY.xattr."
	// xattrCost is about what one takes in memory, beside its name and value.
	xattrCost = 128
	// typeVolume is GNU tar's label for a whole archive.
	typeVolume = 'V'

	whiteout = ".wh."
	opaque   = ".wh..wh..opq"
)

// Add adds one entry, and any folders missing above it. It replaces an entry of
// the same name, except that a folder keeps its contents and leaves a link to a
// folder in place. A regular file gets all of content, whatever h.Size says.
func (t *Tree) Add(h *tar.Header, content io.Reader) error {
	return named(h, t.add(h, content, h.Typeflag == tar.TypeDir))
}

// Remove deletes name, and not what it may be a link to.
func (t *Tree) Remove(name string) {
	if at, err := t.resolve(name, false, nil); err == nil && at.folder != nil {
		delete(at.folder.children, at.base)
	}
}

func named(h *tar.Header, err error) error {
	if err != nil {
		return fmt.Errorf("entry %.200q: %w", h.Name, err)
	}
	return nil
}

// apply is Add for an entry of a layer, where a folder replaces a link.
func (t *Tree) apply(h *tar.Header, content io.Reader) error {
	name := path.Clean("/" + h.Name)
	folder, base := path.Split(name)
	// AUFS kept files of its own under a doubled prefix.
	if !strings.HasPrefix(base, whiteout) && !strings.HasPrefix(name, "/"+whiteout+whiteout) {
		return named(h, t.add(h, content, false))
	}
	switch f := t.Find(folder); {
	case f == nil:
	case base == opaque:
		t.prune(f)
	default:
		t.hide(f, strings.TrimPrefix(base, whiteout))
	}
	return t.count(0)
}

// hide removes what the layers below have put under a name. A whiteout spares
// the entries of its own layer, whether they come before or after it.
func (t *Tree) hide(folder *File, base string) {
	if e, ok := folder.children[base]; ok && e.layer < t.layer {
		delete(folder.children, base)
	} else if ok {
		t.prune(e.file)
	}
}

func (t *Tree) prune(folder *File) {
	if folder.pruned == t.layer {
		return
	}
	folder.pruned = t.layer
	for base := range folder.children {
		t.hide(folder, base)
	}
}

func (t *Tree) add(h *tar.Header, content io.Reader, follow bool) error {
	if h.Typeflag == tar.TypeXGlobalHeader || h.Typeflag == typeVolume {
		return t.count(0)
	}
	f, err := t.fileOf(h, content)
	if err != nil {
		return err
	}
	at, err := t.resolve(h.Name, follow, &h.ModTime)
	switch {
	case err != nil:
		return err
	case f.IsDir() && at.file.IsDir():
		f.children, f.pruned = at.file.children, at.file.pruned
		*at.file, f = *f, at.file
	case at.folder == nil:
		return errors.New("the root must be a folder")
	}
	t.put(at, f)
	text := len(at.base) + len(h.Linkname)
	if h.Typeflag != tar.TypeLink {
		for name, value := range f.Xattrs {
			text += xattrCost + len(name) + len(value)
		}
	}
	return t.count(text)
}

func (t *Tree) fileOf(h *tar.Header, content io.Reader) (_ *File, err error) {
	if h.Typeflag == tar.TypeLink {
		return t.linked(h.Linkname)
	}
	if min(h.Uid, h.Gid) < 0 || int64(max(h.Uid, h.Gid)) >= math.MaxUint32 {
		return nil, fmt.Errorf("the owner %d:%d is out of range", h.Uid, h.Gid)
	}
	f := &File{Type: h.Typeflag, Mode: uint16(h.Mode & 0o7777), UID: uint32(h.Uid), GID: uint32(h.Gid), ModTime: h.ModTime}
	// Clones, since each of these is cut from a header that may be far longer.
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, xattrRecord); ok {
			if f.Xattrs == nil {
				f.Xattrs = map[string]string{}
			}
			f.Xattrs[strings.Clone(name)] = strings.Clone(value)
		}
	}
	switch h.Typeflag {
	case tar.TypeDir:
		f.children = map[string]entry{}
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		if h.Size > t.bytes {
			return nil, tooLarge("more than %v of files", schemas.Size(MaxBytes))
		}
		f.Type = tar.TypeReg
		f.offset, f.Size, err = t.spool.append(content)
		t.bytes -= f.Size
	case tar.TypeSymlink:
		if f.Target, f.Mode = strings.Clone(h.Linkname), 0o777; f.Target == "" {
			err = errors.New("the link has no target")
		} else if len(f.Target) > maxPath {
			err = syscall.ENAMETOOLONG
		}
	case tar.TypeFifo, tar.TypeChar, tar.TypeBlock:
	default:
		err = fmt.Errorf("unknown type %q", h.Typeflag)
	}
	return f, err
}

// linked returns the file that a hard link is to. The link keeps that file,
// whatever becomes of the name.
func (t *Tree) linked(target string) (*File, error) {
	at, err := t.resolve(target, false, nil)
	switch {
	case err != nil:
	case at.file == nil:
		err = fs.ErrNotExist
	case at.file.IsDir():
		err = syscall.EISDIR
	default:
		return at.file, nil
	}
	return nil, fmt.Errorf("a hard link to %.200q: %w", target, err)
}
