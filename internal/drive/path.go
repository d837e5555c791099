package drive

import (
	"bytes"
	"errors"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// maxLinks is how many a path may lead through, as on Linux.
const maxLinks = 40

// place is where a path leads.
type place struct {
	// folder is nil for the root. Beside ENOENT it is the last one that exists.
	folder *node
	name   []byte
	// node is nil if the folder has no such name.
	node *node
	// slash says that the path ends in one, and so can only name a folder.
	slash bool
}

// resolve follows a path as if the drive were the root of a machine, so neither .. nor a
// link leads out of it. follow is about a link at the end.
func (t tree) resolve(path []byte, follow bool) (place, error) {
	return t.follow(nil, append([]byte("/"), path...), follow)
}

// follow is resolve for a path that may be relative to a folder.
func (t tree) follow(from *node, path []byte, follow bool) (p place, err error) {
	root, err := t.node(guestproto.Root)
	if p.node = root; err == nil && path[0] != '/' {
		p, err = t.placeOf(from.ID)
	}
	for links := 0; err == nil; {
		rest := bytes.TrimLeft(path, "/")
		if len(rest) == 0 {
			if p.slash = len(path) > 0; p.slash && p.node != nil && !p.node.IsDir() {
				return p, syscall.ENOTDIR
			}
			return p, nil
		}
		name, _, _ := bytes.Cut(rest, []byte("/"))
		switch path = rest[len(name):]; {
		case p.node == nil:
			return p, syscall.ENOENT
		case !p.node.IsDir():
			return p, syscall.ENOTDIR
		case string(name) == ".":
		case string(name) == "..":
			p, err = t.placeOf(max(p.node.Parent, guestproto.Root))
		default:
			p.folder, p.name = p.node, name
			if p.node, err = t.child(p.folder.ID, name); p.node == nil || !p.node.IsLink() || (len(path) == 0 && !follow) {
				break
			}
			if links++; links > maxLinks {
				return p, syscall.ELOOP
			}
			if path = append(bytes.Clone(p.node.Target), path...); path[0] == '/' {
				p = place{node: root}
			} else {
				p, err = t.placeOf(p.folder.ID)
			}
		}
	}
	return p, err
}

func (t tree) placeOf(id uint64) (p place, err error) {
	if p.node, err = t.node(id); err == nil && id != guestproto.Root {
		p.name = p.node.Name
		p.folder, err = t.node(p.node.Parent)
	}
	return p, err
}

// find is resolve for a path that must exist.
func (t tree) find(path []byte, follow bool) (*node, error) {
	p, err := t.resolve(path, follow)
	if err == nil && p.node == nil {
		err = syscall.ENOENT
	}
	return p.node, err
}

// entry is find for what is to be moved or removed. That is a link itself even with a slash
// after it, and never the root or a folder that is named by its dots.
func (t tree) entry(path []byte) (*node, error) {
	bare := bytes.TrimRight(path, "/")
	if name := string(bare[bytes.LastIndexByte(bare, '/')+1:]); name == "" || name == "." || name == ".." {
		return nil, syscall.EBUSY
	}
	n, err := t.find(bare, false)
	if err == nil && n.IsFile() && len(bare) < len(path) {
		err = syscall.ENOTDIR
	}
	return n, err
}

func (n *node) describe(name []byte) schemas.FileEntry {
	e := schemas.FileEntry{Type: schemas.FileRegular, Size: n.Size, Mode: n.Mode & 0o7777, UID: n.UID, GID: n.GID, ModifiedAt: time.Unix(0, n.Mtime).UTC()}
	if e.Name, e.NameBase64 = exact(name); n.IsDir() {
		e.Type = schemas.FileDir
	} else if n.IsLink() {
		e.Type = schemas.FileSymlink
		e.Target, e.TargetBase64 = exact(n.Target)
	}
	return e
}

// exact returns text for showing, and the bytes too if they are not that.
func exact(name []byte) (string, []byte) {
	_, raw := protocol.SplitPath(string(name))
	return string(bytes.ToValidUTF8(name, []byte("\uFFFD"))), raw
}

// explain turns an errno into an error for people.
func explain(address schemas.Address, path []byte, err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err
	}
	code, why := schemas.CodeInvalid, ": "+errno.Error()
	switch errno {
	case syscall.ENOENT, syscall.ESTALE:
		code, why = schemas.CodeNotFound, " does not exist"
	case syscall.EEXIST:
		code, why = schemas.CodeAlreadyExists, " already exists"
	case syscall.ENOTEMPTY:
		code, why = schemas.CodeConflict, " is a folder that is not empty"
	case syscall.EISDIR:
		why = " is a folder"
	case syscall.ENOTDIR:
		why = " is not a folder, or leads through a file"
	case syscall.EBUSY:
		why = " is its root or ends in . or .., and so cannot be moved or removed"
	case syscall.EINVAL:
		why = " lies inside what is moved, or has a NUL in it"
	case syscall.ENAMETOOLONG:
		code, why = schemas.CodeTooLarge, " has a name of more than 255 bytes"
	case syscall.EMLINK:
		code, why = schemas.CodeTooLarge, " is in a folder that has reached the limit of 1,000,000 entries"
	}
	return schemas.Errorf(code, "%.200q on drive %q%s", path, address.Name, why)
}
