// Package rootfs gathers a root filesystem from tar archives.
//
// Names, owners and modes are held in memory, and contents in one file that has
// no name. Nothing in an archive ever becomes a path on this machine, so no
// archive can write outside its tree, and a crash leaves nothing behind.
package rootfs

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// The limits on all that is added to one tree, including what is later replaced.
const (
	MaxBytes   = 32 << 30
	MaxEntries = 1_000_000
	// maxText is for names, the targets of links, and extended attributes.
	maxText = 128 << 20
	// maxDetours is for the targets of the links that names lead through.
	maxDetours = 256 << 20
)

// Linux's own limits.
const (
	maxName     = 255
	maxPath     = 4095
	maxSymlinks = 40
)

// File is an inode. Hard links share one.
type File struct {
	// Type is one of tar's flags for a file, folder, symbolic link, FIFO or device.
	Type     byte
	Mode     uint16
	UID, GID uint32
	ModTime  time.Time
	// Target is a symbolic link's.
	Target string
	Xattrs map[string]string
	Size   int64

	offset   int64
	children map[string]entry
	// pruned is the last layer that hid all that those below it put in the folder.
	pruned int
}

// entry is a name in a folder, and the last layer that wrote to it or below it.
type entry struct {
	file  *File
	layer int
}

// IsDir reports whether f, which may be nil, is a folder.
func (f *File) IsDir() bool { return f != nil && f.Type == tar.TypeDir }

// IsDevice reports whether f is a device node. Disks and tars leave those out,
// because a guest mounts its own /dev.
func (f *File) IsDevice() bool { return f.Type == tar.TypeChar || f.Type == tar.TypeBlock }

// Children yields what a folder holds, in order of name and without devices.
func (f *File) Children() iter.Seq2[string, *File] {
	return func(yield func(string, *File) bool) {
		for _, name := range slices.Sorted(maps.Keys(f.children)) {
			if child := f.children[name].file; !child.IsDevice() && !yield(name, child) {
				return
			}
		}
	}
}

// Tree is a filesystem in the making. After an error it is good only to close.
type Tree struct {
	root  *File
	spool *spool
	layer int
	// These count down from the limits.
	bytes, entries, text, detours int64
	// read counts the bytes of archives.
	read int64
}

// New returns an empty tree that keeps its contents in the folder dir.
func New(dir string) (*Tree, error) {
	file, err := TempFile(dir)
	if err != nil {
		return nil, err
	}
	return &Tree{
		root: impliedFolder(time.Unix(0, 0)), spool: &spool{file: file},
		bytes: MaxBytes, entries: MaxEntries, text: maxText, detours: maxDetours,
	}, nil
}

// Close frees the contents.
func (t *Tree) Close() { _ = t.spool.file.Close() }

// Root returns the top folder.
func (t *Tree) Root() *File { return t.root }

// Open reads a regular file of this tree.
func (t *Tree) Open(f *File) *io.SectionReader {
	return io.NewSectionReader(t.spool.file, f.offset, f.Size)
}

// Find returns what name leads to, or nil.
func (t *Tree) Find(name string) *File {
	at, _ := t.resolve(name, true, nil) // an error leads nowhere
	return at.file
}

// Lookup is like Find, but does not follow a link at the end of name.
func (t *Tree) Lookup(name string) *File {
	at, _ := t.resolve(name, false, nil)
	return at.file
}

// Has reports whether name leads to anything.
func (t *Tree) Has(name string) bool { return t.Find(name) != nil }

// All yields every path, with a folder before what it holds. The root's is ".".
func (t *Tree) All() iter.Seq2[string, *File] {
	return func(yield func(string, *File) bool) { walk(".", t.root, yield) }
}

func walk(name string, f *File, yield func(string, *File) bool) bool {
	if !yield(name, f) {
		return false
	}
	for base, child := range f.Children() {
		if name != "." {
			base = name + "/" + base
		}
		if !walk(base, child, yield) {
			return false
		}
	}
	return true
}

func impliedFolder(modified time.Time) *File {
	return &File{Type: tar.TypeDir, Mode: 0o755, ModTime: modified, children: map[string]entry{}}
}

// place is where a name lies, and what is there. The root has no folder.
type place struct {
	folder *File
	base   string
	file   *File
}

// resolve follows links as a guest would, with the tree as the root folder. It
// follows the last part of name only if follow is set. Given a time, it prepares
// for a write: it makes missing folders, and marks the way as this layer's.
func (t *Tree) resolve(name string, follow bool, write *time.Time) (place, error) {
	if len(name) > maxPath+len("./") {
		return place{}, syscall.ENAMETOOLONG
	}
	way, length, links := []place{{file: t.root}}, 0, 0
	for rest := path.Clean("/" + name)[1:]; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		here := way[len(way)-1]
		switch {
		case part == "" || part == "." || (part == ".." && len(way) == 1):
			continue
		case part == "..":
			way, length = way[:len(way)-1], length-len(here.base)-1
			continue
		case len(part) > maxName || length+1+len(part) > maxPath:
			return place{}, syscall.ENAMETOOLONG
		}
		next := place{here.file, part, here.file.children[part].file}
		switch last := rest == ""; {
		case next.file != nil && next.file.Type == tar.TypeSymlink && (follow || !last):
			if links++; links > maxSymlinks {
				return place{}, syscall.ELOOP
			}
			if t.detours -= int64(len(next.file.Target)); t.detours < 0 {
				return place{}, tooLarge("too many paths that lead through symbolic links")
			}
			if path.IsAbs(next.file.Target) {
				way, length = way[:1], 0
			}
			rest = strings.TrimRight(next.file.Target+"/"+rest, "/")
			continue
		case last:
			return next, nil
		case next.file == nil && write == nil:
			return place{}, fs.ErrNotExist
		case next.file == nil:
			if err := t.count(len(part)); err != nil {
				return place{}, err
			}
			next.file = impliedFolder(*write)
		case !next.file.IsDir():
			return place{}, syscall.ENOTDIR
		}
		if write != nil {
			t.put(next, next.file)
		}
		way, length = append(way, next), length+1+len(part)
	}
	return way[len(way)-1], nil
}

func (t *Tree) put(at place, f *File) {
	if e := (entry{f, t.layer}); at.folder != nil && at.folder.children[at.base] != e {
		at.folder.children[strings.Clone(at.base)] = e // base would keep a whole path alive
	}
}

// count charges the tree for one entry with so many bytes of text.
func (t *Tree) count(text int) error {
	if t.entries--; t.entries < 0 {
		return tooLarge("more than %d entries", MaxEntries)
	}
	if t.text -= int64(text); t.text < 0 {
		return tooLarge("more than %v of names, links and extended attributes", schemas.Size(maxText))
	}
	return nil
}

func tooLarge(format string, args ...any) error {
	return schemas.Errorf(schemas.CodeTooLarge, "the image is over a limit: "+format, args...)
}

// Blame says what was being read when err came, and calls the input invalid
// unless the error has a code already or lies with this machine.
func Blame(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	what := fmt.Sprintf(format, args...)
	if _, local := errors.AsType[*fs.PathError](err); local || schemas.CodeOf(err) != schemas.CodeInternal {
		return fmt.Errorf("%s: %w", what, err)
	}
	return schemas.Errorf(schemas.CodeInvalid, "%s: %v", what, err)
}
