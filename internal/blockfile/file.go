package blockfile

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"

	"github.com/sandstate/sandstate/internal/blockfile/overlay"
	"github.com/sandstate/sandstate/objectstore"
)

const pageSize = objectstore.PageSize

// File is one blob on the mount, with the writes made to it since. Its size
// is fixed.
type File struct {
	fs   *FS
	name string
	node uint64
	size int64
	base *objectstore.Stack
	// readOnly marks a file from Share.
	readOnly bool

	life      context.Context // ends on Close or failure, and its cause says which
	end       context.CancelCauseFunc
	closing   sync.Once
	failing   sync.Once
	failed    chan struct{}
	err       error // set before failed is closed
	uploading sync.Mutex
	sweep     sweep
	tracker   tracker

	mu       sync.RWMutex // never held while waiting for NATS
	overlay  *overlay.Overlay
	captures uint64
	uploads  uint64
}

func newFile(fs *FS, name string, node uint64, base *objectstore.Stack) (*File, error) {
	o, err := overlay.Create(filepath.Join(fs.overlays.Name(), fmt.Sprintf("%s-%d%s", name, node, overlaySuffix)))
	if err != nil {
		return nil, fmt.Errorf("create overlay: %w", err)
	}
	f := &File{fs: fs, name: name, node: node, size: base.Blob().Size, base: base, overlay: o, failed: make(chan struct{})}
	f.life, f.end = context.WithCancelCause(context.Background())
	return f, nil
}

// Path is where other processes find the file. This one must not touch it.
func (f *File) Path() string { return filepath.Join(f.fs.mount.path, f.name) }

// Size is the file's size in bytes.
func (f *File) Size() int64 { return f.size }

// Failed is closed when the file can no longer be trusted, because a layer is
// damaged or the overlay failed. That happens before any user of the file sees
// an error. Neither an outage of NATS nor Close is a failure.
func (f *File) Failed() <-chan struct{} { return f.failed }

// Err returns why the file failed, or nil.
func (f *File) Err() error {
	select {
	case <-f.failed:
		return f.err
	default:
		return nil
	}
}

// fail marks the file as failed, unless it is closed, which is then err's cause.
func (f *File) fail(err error) {
	f.failing.Do(func() {
		if f.life.Err() != nil {
			return
		}
		f.err = fmt.Errorf("block file %s: %w", f.name, err)
		close(f.failed)
		f.end(f.err)
		f.fs.log.Error("block file failed", "file", f.name, "error", err)
	})
}

// check passes on the result of an operation, failing the file first if it is
// an error.
func (f *File) check(err error) error {
	if err == nil {
		return nil
	}
	f.fail(err)
	return f.usable()
}

// usable returns an error once the file has failed or is closed.
func (f *File) usable() error {
	if err := f.Err(); err != nil {
		return err
	}
	return context.Cause(f.life)
}

// Close removes the file and drops what was not uploaded. All I/O on it fails
// from now on, including reads that wait for NATS, which a killed VMM needs
// in order to exit.
func (f *File) Close() {
	f.closing.Do(func() {
		f.end(errClosed)
		mounted := f.fs.remove(f)
		f.mu.Lock()
		err := f.overlay.Remove()
		f.mu.Unlock()
		if err != nil {
			f.fs.log.Warn("cannot remove overlay", "file", f.name, "error", err)
		}
		if mounted {
			go f.evict()
		}
	})
}

// evict has the helper look the name up, in vain, which makes the kernel free the
// file's cached pages.
func (f *File) evict() {
	ctx, cancel := context.WithTimeout(context.Background(), helperTimeout)
	defer cancel()
	_ = f.fs.helper.Sync(ctx, f.Path())
}
