package transfer

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/sandstate/sandstate/internal/guest/etc"
	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	// indexBudget bounds the memory of one index. It holds 100,000 names of 45
	// bytes, and a larger folder is read again for each such stretch.
	indexBudget = 6 << 20
	// nameOverhead is a string's header.
	nameOverhead = 16
	maxOwnerName = 64
)

// Stat describes a path.
func (f *Files) Stat(req guestproto.StatRequest) (guestproto.FileInfo, error) {
	path, err := f.locate("", req.Path, 0)
	if err != nil {
		return guestproto.FileInfo{}, err
	}
	info, err := newOwners().stat(path, req.Follow)
	if errors.Is(err, syscall.ENOTDIR) {
		err = syscall.ENOENT
	}
	return info, fileError("stat", path, err)
}

// owners finds the names of ids, each once.
type owners struct{ users, groups map[uint32]string }

func newOwners() owners { return owners{map[uint32]string{}, map[uint32]string{}} }

func (o owners) names(uid, gid uint32) (user, group string) {
	if _, known := o.users[uid]; !known {
		o.users[uid] = ""
		for u := range etc.Root("").Users() {
			if u.UID == uid && len(u.Name) <= maxOwnerName {
				o.users[uid] = u.Name
				break
			}
		}
	}
	if _, known := o.groups[gid]; !known {
		o.groups[gid] = ""
		for g := range etc.Root("").Groups() {
			if g.GID == gid && len(g.Name) <= maxOwnerName {
				o.groups[gid] = g.Name
				break
			}
		}
	}
	return o.users[uid], o.groups[gid]
}

func (o owners) stat(path string, follow bool) (guestproto.FileInfo, error) {
	stat := os.Lstat
	if follow {
		stat = os.Stat
	}
	found, err := stat(path)
	if err != nil {
		return guestproto.FileInfo{}, err
	}
	sys := found.Sys().(*syscall.Stat_t)
	info := guestproto.FileInfo{Name: path, Mode: int64(sys.Mode), UID: int64(sys.Uid), GID: int64(sys.Gid)}
	info.ModSeconds, info.ModNanos = sys.Mtim.Unix()
	info.User, info.Group = o.names(sys.Uid, sys.Gid)
	switch found.Mode().Type() {
	case 0:
		info.Size = sys.Size
	case fs.ModeSymlink:
		info.Target, _ = os.Readlink(path) // some under /proc lead nowhere
	}
	return info, nil
}

// index holds a sorted stretch of a folder's names, so that a page need not read
// the whole folder.
type index struct {
	mu       sync.Mutex
	after    string   // the stretch begins after this name
	names    []string // nil until it has been read
	complete bool     // no name follows the stretch
}

// List returns one page of a folder. A name that is there throughout a listing
// is in exactly one of its pages, whatever else changes.
func (f *Files) List(req guestproto.ListRequest) (page guestproto.Listing, err error) {
	path, err := f.locate("", req.Path, 0)
	if err != nil {
		return page, err
	}
	if req.Limit < 1 || req.Limit > guestproto.MaxListed {
		return page, invalid("a page holds 1 to %d entries", guestproto.MaxListed)
	}
	ix, _ := f.indexes.get(path, func() *index { return new(index) })
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if page, err = ix.page(path, req); !page.More {
		f.indexes.remove(path, ix)
	}
	return page, fileError("list", path, err)
}

func (ix *index) page(dir string, req guestproto.ListRequest) (page guestproto.Listing, err error) {
	// A first page always reads the folder, so no listing is older than its start.
	stale := req.After == "" || req.After < ix.after || ix.names == nil
	owners, text := newOwners(), 0
	for at := req.After; ; stale = false {
		i, found := slices.BinarySearch(ix.names, at)
		if found {
			i++
		}
		switch {
		case stale, i == len(ix.names) && !ix.complete:
			if err := ix.read(dir, at); err != nil {
				return guestproto.Listing{}, err
			}
			continue
		case i == len(ix.names):
			return page, nil
		case len(page.Entries) == req.Limit:
			page.More = true
			return page, nil
		}
		at = ix.names[i]
		info, err := owners.stat(filepath.Join(dir, at), false)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return guestproto.Listing{}, err
		}
		info.Name = at
		if text += info.Text(); text > guestproto.MaxListedText {
			page.More = true
			return page, nil
		}
		page.Entries = append(page.Entries, info)
	}
}

// read fills the index with the first names that come after a name.
func (ix *index) read(path, after string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	ix.names = nil
	names, size, bound := []string{}, 0, ""
	for err == nil {
		var batch []string
		batch, err = dir.Readdirnames(4096)
		for _, name := range batch {
			if name > after && (bound == "" || name < bound) {
				names, size = append(names, name), size+len(name)+nameOverhead
			}
		}
		if size > indexBudget+indexBudget/4 || err != nil {
			slices.Sort(names)
			for n := len(names) - 1; size > indexBudget; n-- {
				bound, names[n] = names[n], ""
				names, size = names[:n], size-len(bound)-nameOverhead
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	ix.after, ix.names, ix.complete = after, slices.Compact(names), bound == ""
	return nil
}
