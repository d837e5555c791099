// Package cache keeps bounded local copies of stored bytes.
//
// It vouches for nothing: a read may miss or return anything, so the caller
// checks a hash, and a write may be dropped. That is why it needs no journal,
// lock file or fsync, and why no failure of the disk is an error.
package cache

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// suffix marks the files that the cache may delete.
	suffix = ".cache"
	// touchEvery spaces the updates of a file's mtime, which carries the order
	// of use across a restart.
	touchEvery = time.Minute
)

// Disk is a folder of sparse files, of which the least recently used go when
// together they take more blocks than the limit. A nil *Disk holds nothing.
type Disk struct {
	dir   string
	limit int64

	mu    sync.Mutex
	files *simplelru.LRU[string, *usage]
	used  int64
}

type usage struct {
	bytes   int64
	touched time.Time
}

// OpenDisk takes over what an earlier process left in dir.
func OpenDisk(dir string, limit int64) (*Disk, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var found []fs.FileInfo
	for _, e := range entries {
		if info, err := e.Info(); err == nil && info.Mode().IsRegular() && strings.HasSuffix(e.Name(), suffix) {
			found = append(found, info)
		}
	}
	slices.SortFunc(found, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	d := &Disk{dir: dir, limit: limit}
	d.files, err = simplelru.NewLRU(math.MaxInt, func(_ string, u *usage) { d.used -= u.bytes })
	if err != nil {
		return nil, err
	}
	for _, info := range found {
		d.account(strings.TrimSuffix(info.Name(), suffix), info)
	}
	d.shrink(limit)
	return d, nil
}

func (d *Disk) path(name string) string { return filepath.Join(d.dir, name+suffix) }

// Used returns the bytes that the files take.
func (d *Disk) Used() int64 {
	if d == nil {
		return 0
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used
}

// Names lists the files.
func (d *Disk) Names() []string {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.files.Keys()
}

// Read returns n bytes of a file from off, or nil. What was never written may
// read as zeros.
func (d *Disk) Read(name string, off int64, n int) []byte {
	if !d.use(name) {
		return nil
	}
	f, err := os.Open(d.path(name))
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	data := make([]byte, n)
	if _, err := f.ReadAt(data, off); err != nil {
		return nil
	}
	return data
}

// ReadAll returns a whole file, or nil.
func (d *Disk) ReadAll(name string) []byte {
	if !d.use(name) {
		return nil
	}
	// Nothing larger than the limit was ever written.
	info, err := os.Stat(d.path(name))
	if err != nil || info.Size() > d.limit {
		return nil
	}
	return d.Read(name, 0, int(info.Size()))
}

// Write puts data into a file at off.
func (d *Disk) Write(name string, off int64, data []byte) {
	if d == nil || int64(len(data)) > d.limit {
		return
	}
	err := d.write(name, off, data)
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(d.dir, 0o700) == nil {
		err = d.write(name, off, data)
	}
	limit := d.limit
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		// Whatever shares the disk needs the room more than a cache does.
		limit = min(limit, d.Used()/8*7)
	}
	d.shrink(limit)
}

func (d *Disk) write(name string, off int64, data []byte) error {
	f, err := os.OpenFile(d.path(name), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, off)
	if info, err := f.Stat(); err == nil {
		d.account(name, info)
	}
	return errors.Join(err, f.Close())
}

// Remove deletes a file.
func (d *Disk) Remove(name string) {
	if d == nil {
		return
	}
	d.mu.Lock()
	d.files.Remove(name)
	d.mu.Unlock()
	_ = os.Remove(d.path(name))
}

// use marks a file as just used, and reports whether it is known.
func (d *Disk) use(name string) bool {
	if d == nil {
		return false
	}
	now := time.Now()
	d.mu.Lock()
	u, known := d.files.Get(name)
	touch := known && now.Sub(u.touched) > touchEvery
	if touch {
		u.touched = now
	}
	d.mu.Unlock()
	if touch {
		_ = os.Chtimes(d.path(name), now, now)
	}
	return known
}

// account records a file's size. Concurrent writers report out of order, so
// the largest report stands: the count may be too high but never too low.
func (d *Disk) account(name string, info fs.FileInfo) {
	bytes := max(info.Sys().(*syscall.Stat_t).Blocks*512, 4096)
	d.mu.Lock()
	defer d.mu.Unlock()
	if old, ok := d.files.Peek(name); ok {
		bytes = max(bytes, old.bytes)
		d.used -= old.bytes
	}
	d.files.Add(name, &usage{bytes, info.ModTime()})
	d.used += bytes
}

func (d *Disk) shrink(limit int64) {
	var victims []string
	d.mu.Lock()
	for d.used > limit {
		name, _, _ := d.files.RemoveOldest()
		victims = append(victims, name)
	}
	d.mu.Unlock()
	for _, name := range victims {
		_ = os.Remove(d.path(name))
	}
}
