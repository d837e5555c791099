// Package ext4 makes root disk images without privileges.
//
// Files are gathered in a folder, where they belong to the current user and
// carry harmless modes. Their real owners, modes, times and extended attributes
// are set in the image alone.
package ext4

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Tree is the contents of an image in the making. No entry, whatever its name
// and whichever links lead to it, touches anything outside the tree's folder.
type Tree struct {
	root  *os.Root
	attrs map[string]*attrs // by resolved path; hard links share theirs
}

type attrs struct {
	mode     int64 // permission bits
	uid, gid int
	mtime    time.Time
	xattrs   map[string]string
}

// NewTree creates the folder dir and an empty tree in it. The caller removes
// the folder after Close.
func NewTree(dir string) (*Tree, error) {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return &Tree{root: root, attrs: map[string]*attrs{}}, nil
}

// Close releases the tree's folder.
func (t *Tree) Close() { _ = t.root.Close() }

// Extract adds the entries of an uncompressed tar stream.
func (t *Tree) Extract(r io.Reader) error {
	archive := tar.NewReader(r)
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// Reading to the end has a decompressor verify its checksum.
			_, err = io.Copy(io.Discard, r)
			return err
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return err
		}
		if err := t.Add(h, archive); err != nil {
			return err
		}
	}
}

// Add adds one entry, and any folders missing above it. It replaces an entry of
// the same name, except that a folder keeps its contents and leaves a link to
// a folder in place. Device nodes are skipped, because a guest mounts its own /dev.
func (t *Tree) Add(h *tar.Header, content io.Reader) error {
	switch h.Typeflag {
	case tar.TypeChar, tar.TypeBlock, tar.TypeXGlobalHeader:
		return nil
	}
	if err := t.add(h, content); err != nil {
		return fmt.Errorf("entry %q: %w", h.Name, err)
	}
	return nil
}

func (t *Tree) add(h *tar.Header, content io.Reader) error {
	name, err := t.resolve(h.Name, h.Typeflag == tar.TypeDir)
	if err != nil {
		return err
	}
	a, err := attrsOf(h)
	if err != nil {
		return err
	}
	if err := t.makeRoom(name, h.Typeflag == tar.TypeDir); err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeDir:
		err = t.root.MkdirAll(name, 0o700)
	case tar.TypeReg, tar.TypeGNUSparse:
		err = t.create(name, content)
	case tar.TypeSymlink:
		err = t.root.Symlink(h.Linkname, name)
	case tar.TypeFifo:
		err = unix.Mkfifo(path.Join(t.root.Name(), name), 0o600)
	case tar.TypeLink:
		var target string
		if target, err = t.resolve(h.Linkname, false); err == nil {
			a, err = t.attrs[target], t.root.Link(target, name)
		}
	default:
		err = fmt.Errorf("unknown type %q", h.Typeflag)
	}
	t.attrs[name] = a
	return err
}

// Has reports whether name leads to an entry.
func (t *Tree) Has(name string) bool {
	name, err := t.resolve(name, true)
	if err == nil {
		_, err = t.root.Lstat(name)
	}
	return err == nil
}

func attrsOf(h *tar.Header) (*attrs, error) {
	a := &attrs{mode: h.Mode & 0o7777, uid: h.Uid, gid: h.Gid, mtime: h.ModTime, xattrs: map[string]string{}}
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok {
			if err := checkName(name); err != nil {
				return nil, err
			}
			a.xattrs[name] = value
		}
	}
	return a, nil
}

// resolve returns where name lies as the guest would see it: links are followed
// with the tree as the root folder, the last part of name only if follow is set.
func (t *Tree) resolve(name string, follow bool) (string, error) {
	const maxLinks = 40
	at, links := "/", 0
	for rest := strings.Trim(name, "/"); rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(at, part)
		target, err := t.root.Readlink("." + next)
		if err != nil || (rest == "" && !follow) {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return "", unix.ELOOP
		}
		if path.IsAbs(target) {
			at = "/"
		}
		rest = strings.Trim(target+"/"+rest, "/")
	}
	return path.Join(".", at), checkName(at)
}

// makeRoom creates the folders above name and removes what is there now,
// unless both the old and the new entry are folders.
func (t *Tree) makeRoom(name string, dir bool) error {
	old, err := t.root.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return t.root.MkdirAll(path.Dir(name), 0o700)
	case err != nil || (dir && old.IsDir()):
		return err
	case name == ".":
		return errors.New("the root must be a folder")
	}
	return t.root.RemoveAll(name)
}

func (t *Tree) create(name string, content io.Reader) error {
	f, err := t.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close())
}
