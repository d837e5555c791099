package mount

import (
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// listing is an open folder. It holds one page of entries.
type listing struct {
	sync.Mutex
	// first is the offset of the page, which is nil before the first.
	first uint64
	page  []guestproto.Entry
	more  bool
}

// OpenDir implements [fuse.RawFileSystem].
func (f *FS) OpenDir(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last++
	out.Fh, f.lists[f.last] = f.last, &listing{}
	return fuse.OK
}

// ReleaseDir implements [fuse.RawFileSystem].
func (f *FS) ReleaseDir(in *fuse.ReleaseIn) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.lists, in.Fh)
}

// FsyncDir implements [fuse.RawFileSystem]. A change to a name is committed when it returns.
func (f *FS) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status { return fuse.OK }

// ReadDir implements [fuse.RawFileSystem].
func (f *FS) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	_, id := f.node(in.NodeId)
	f.mu.Lock()
	l := f.lists[in.Fh]
	f.mu.Unlock()
	l.Lock()
	defer l.Unlock()
	if in.Offset == 0 || in.Offset < l.first {
		l.first, l.page = 0, nil
	}
	for l.page == nil || (l.more && in.Offset >= l.first+uint64(len(l.page))) {
		if err := f.turnPage(id, l); err != nil {
			return status(err)
		}
	}
	for i := in.Offset - l.first; i < uint64(len(l.page)); i++ {
		if e := l.page[i]; !out.AddDirEntry(fuse.DirEntry{Name: string(e.Name), Ino: e.ID, Mode: e.Mode, Off: l.first + i + 1}) {
			break
		}
	}
	return fuse.OK
}

func (f *FS) turnPage(id uint64, l *listing) error {
	c := guestproto.DriveCall{Op: guestproto.OpList, ID: id}
	if l.page != nil {
		c.Name = l.page[len(l.page)-1].Name
	}
	a, err := f.call(c)
	if err != nil {
		return err
	}
	page := []guestproto.Entry{}
	if l.page == nil {
		page = append(page, guestproto.Entry{Name: []byte("."), ID: id, Mode: syscall.S_IFDIR}, guestproto.Entry{Name: []byte(".."), ID: a.Parent, Mode: syscall.S_IFDIR})
	}
	l.first, l.page, l.more = l.first+uint64(len(l.page)), append(page, a.Entries...), a.More
	return nil
}
