// Package compare finds the differences between two versions of a file tree,
// and defines the stream in which a guest reports them.
//
// It follows no link, opens only folders and regular files, and names each file
// relative to its folder, so that the length of a path does not matter.
package compare

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A folder is not entered if it lies MaxDepth deep, or if a path in it might be
// longer than MaxPath. It is reported all the same: as changed, if it is on
// both sides.
const (
	MaxDepth = 8192
	MaxPath  = 64 << 10
)

const maxName = 255

// Kind says what happened to a path.
type Kind byte

// The kinds of change.
const (
	Added   Kind = 'a'
	Changed Kind = 'c'
	Removed Kind = 'r'
)

// Type says what a path is.
type Type byte

// The types of file.
const (
	File    Type = 'f'
	Dir     Type = 'd'
	Symlink Type = 'l'
	Other   Type = 'o'
)

// Change is one difference. Type and Size describe the newer version, or the
// older one of what was removed. Only files and links have a size.
type Change struct {
	Path string
	Kind Kind
	Type Type
	Size int64
}

// Trees are the two versions.
type Trees struct {
	// Before and After are folders. An empty name stands for an empty tree.
	Before, After string
	// Untouched, if set, may vouch that the inode with this number is the same
	// in every field on both sides, which saves looking at it.
	Untouched func(inode uint64) bool
	// Progress, if set, is called after each bounded piece of work.
	Progress func()
}

// Walk calls visit for each difference but those in /lost+found, until it
// fails. A folder comes before what it holds, and names are in byte order.
//
// A path has changed if its type, permissions, owner or contents have. Contents
// are taken to be equal only if inode, size, mtime and ctime all are.
func (t Trees) Walk(visit func(Change) error) error {
	w := &walker{Trees: t, visit: visit, scratch: make([]byte, 2*chunk)}
	if w.Untouched == nil {
		w.Untouched = func(uint64) bool { return false }
	}
	if w.Progress == nil {
		w.Progress = func() {}
	}
	var roots [2]*file
	for side, name := range [...]string{t.Before, t.After} {
		if name == "" {
			continue
		}
		roots[side] = &file{dir: unix.AT_FDCWD, name: name}
		if err := roots[side].stat(); err != nil {
			return &os.PathError{Op: "stat", Path: name, Err: err}
		}
	}
	if a, b := roots[0], roots[1]; a != nil && b != nil && !sameAttributes(a, b) {
		if err := visit(Change{Path: "/", Kind: Changed, Type: Dir}); err != nil {
			return err
		}
	}
	return w.folders(roots[0], roots[1], 0)
}

type walker struct {
	Trees
	visit   func(Change) error
	path    []byte // empty at the root
	scratch []byte
}

// folders compares what two folders hold. Either may be nil.
func (w *walker) folders(before, after *file, depth int) error {
	var lists [2]listing
	for side, f := range [...]*file{before, after} {
		if f == nil {
			continue
		}
		fd, err := f.open(unix.O_DIRECTORY)
		if err != nil {
			return w.failed(err)
		}
		defer func() { _ = unix.Close(fd) }()
		lists[side] = listing{fd: fd, more: true}
	}
	// A folder whose inode is untouched has the entries that it had.
	lists[0].mirror = before != nil && after != nil && w.untouched(before, after)
	for parent := len(w.path); ; w.path = w.path[:parent] {
		a, b, err := w.next(&lists[0], &lists[1])
		if err != nil || a == nil && b == nil {
			return w.failed(err)
		}
		name := newest(a, b).name
		if depth == 0 && name == "lost+found" {
			continue
		}
		w.path = append(append(w.path, '/'), name...)
		if err := w.files(a, b, depth+1); err != nil {
			return err
		}
	}
}

// files compares the two versions of w.path. Either may be nil.
func (w *walker) files(a, b *file, depth int) error {
	w.Progress()
	kind, err := w.judge(a, b)
	if err != nil {
		return w.failed(err)
	}
	enter := a.isDir() || b.isDir()
	if enter && (depth >= MaxDepth || len(w.path)+1+maxName > MaxPath) {
		if enter = false; kind == 0 {
			kind = Changed
		}
	}
	if kind != 0 {
		f := newest(a, b)
		if err := w.visit(Change{Path: string(w.path), Kind: kind, Type: f.kind(), Size: f.size()}); err != nil {
			return err
		}
	}
	if !enter {
		return nil
	}
	if !a.isDir() {
		a = nil
	}
	if !b.isDir() {
		b = nil
	}
	return w.folders(a, b, depth)
}

// judge returns zero for no change.
func (w *walker) judge(a, b *file) (Kind, error) {
	switch {
	case a == nil:
		return Added, b.stat()
	case b == nil:
		return Removed, a.stat()
	case w.untouched(a, b):
		return 0, nil
	}
	if err := a.stat(); err != nil {
		return 0, err
	}
	if err := b.stat(); err != nil {
		return 0, err
	}
	if same, err := w.same(a, b); same || err != nil {
		return 0, err
	}
	return Changed, nil
}

func (w *walker) untouched(a, b *file) bool {
	return a.inode != 0 && a.inode == b.inode && a.mode == b.mode && a.mode != 0 && w.Untouched(a.inode)
}

func newest(a, b *file) *file {
	if b != nil {
		return b
	}
	return a
}

// failed names the end of the current path in err, unless that is nil.
func (w *walker) failed(err error) error {
	if err == nil {
		return nil
	}
	path := "/"
	if n := len(w.path); n > 200 {
		path = "..." + string(w.path[n-200:])
	} else if n > 0 {
		path = string(w.path)
	}
	return fmt.Errorf("read %q: %w", path, err)
}
