// Package blockfile shows blobs to a VMM as files on one FUSE mount.
//
// Reads come lazily from the object store. Writes land in a local overlay, and
// become a layer in three steps: [Flush] and [File.Capture] while the VM is
// frozen, then [Capture.Upload] while it runs.
//
// The process that serves the mount must never open, stat or otherwise wait on
// anything under it. If it is killed during such a call, the call waits for a
// server that is gone, the process keeps /dev/fuse open, and neither ever
// ends. For the same reason this package sends the kernel no notifications:
// they wait for locks that clients hold while they wait for us.
package blockfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/blockfile/helper"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	overlaySuffix = ".overlay"
	maxName       = 200
)

var errClosed = schemas.Errorf(schemas.CodeUnavailable, "the block file is closed")

// FS is a mount and its files.
type FS struct {
	store    *objectstore.Store
	log      *slog.Logger
	overlays *os.File // the folder, locked
	mount    *mount
	helper   helper.Process

	mu       sync.RWMutex
	byName   map[string]*File
	byNode   map[uint64]*File
	lastNode uint64 // never reused, so a new file shares no cached page with an old one
	closed   bool

	shares shares
}

// Mount starts serving at mountpoint. It creates both folders, and removes the
// dead mount and the overlays that a crashed process left in them. Folders
// that a live process uses are CodeConflict.
func Mount(mountpoint, overlayDir string, store *objectstore.Store, log *slog.Logger) (*FS, error) {
	overlays, err := claimOverlays(overlayDir)
	if err != nil {
		return nil, err
	}
	fs := &FS{
		store: store, log: log, overlays: overlays,
		byName: map[string]*File{}, byNode: map[uint64]*File{}, lastNode: rootNode,
		shares: shares{byBlob: map[string]*share{}},
	}
	if fs.mount, err = newMount(mountpoint, fs); err != nil {
		return nil, errors.Join(fmt.Errorf("mount %s: %w", mountpoint, err), overlays.Close())
	}
	// This starts the helper, so that no guest waits for that.
	if err := fs.helper.Sync(context.Background()); err != nil {
		return nil, errors.Join(err, fs.Close())
	}
	return fs, nil
}

func claimOverlays(path string) (*os.File, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errors.Join(schemas.Errorf(schemas.CodeConflict, "another host is using %s", path), dir.Close())
	}
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if strings.HasSuffix(name, overlaySuffix) {
			err = errors.Join(err, os.Remove(filepath.Join(path, name)))
		}
	}
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

// Open shows a blob as a file. It loads the indexes and no pages. The name
// must be a plain file name that no open file has.
func (fs *FS) Open(ctx context.Context, name string, blob objectstore.Blob) (*File, error) {
	if name == "" || name[0] == '.' || len(name) > maxName || strings.ContainsAny(name, "/\x00") {
		return nil, schemas.Errorf(schemas.CodeInvalid, "%q cannot name a block file", name)
	}
	base, err := fs.store.OpenBlob(ctx, blob)
	if err != nil {
		return nil, err
	}
	return fs.add(name, base, false)
}

func (fs *FS) add(name string, base *objectstore.Stack, readOnly bool) (*File, error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.closed {
		return nil, errClosed
	} else if fs.byName[name] != nil {
		return nil, schemas.Errorf(schemas.CodeAlreadyExists, "block file %s is already open", name)
	}
	fs.lastNode++
	f, err := newFile(fs, name, fs.lastNode, base)
	if err != nil {
		return nil, err
	}
	f.readOnly = readOnly
	fs.byName[name], fs.byNode[f.node] = f, f
	return f, nil
}

func (fs *FS) named(name string) *File {
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	return fs.byName[name]
}

func (fs *FS) node(id uint64) *File {
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	return fs.byNode[id]
}

// files returns the open files, oldest first.
func (fs *FS) files() []*File {
	fs.mu.RLock()
	defer fs.mu.RUnlock()
	return slices.SortedFunc(maps.Values(fs.byNode), func(a, b *File) int { return cmp.Compare(a.node, b.node) })
}

// remove takes f out of the mount, and reports whether that is staying.
func (fs *FS) remove(f *File) (mounted bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	delete(fs.byName, f.name)
	delete(fs.byNode, f.node)
	return !fs.closed
}

// Close closes all files and unmounts, without waiting for processes that
// still use them.
func (fs *FS) Close() error {
	fs.mu.Lock()
	closed := fs.closed
	fs.closed = true
	fs.mu.Unlock()
	if closed {
		return nil
	}
	for _, f := range fs.files() {
		f.Close()
	}
	fs.helper.Close()
	// A child between fork and exec shares the lock, so closing is not enough.
	return errors.Join(fs.mount.close(), unix.Flock(int(fs.overlays.Fd()), unix.LOCK_UN), fs.overlays.Close())
}
