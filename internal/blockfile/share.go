package blockfile

import (
	"context"
	"fmt"
	"sync"

	"github.com/sandstate/sandstate/objectstore"
)

// shares are the read-only files that are in use, by their blob.
type shares struct {
	mu     sync.Mutex
	byBlob map[string]*share
	made   uint64
}

type share struct {
	file  *File
	users int
}

// Shared is one user's hold on a read-only file.
type Shared struct {
	file    *File
	release func()
}

// Share shows a blob as a read-only file. All who hold the same blob hold the
// same file, and so the kernel caches each of its pages once.
func (fs *FS) Share(ctx context.Context, blob objectstore.Blob) (*Shared, error) {
	if held, _ := fs.hold(blob, nil); held != nil {
		return held, nil
	}
	base, err := fs.store.OpenBlob(ctx, blob)
	if err != nil {
		return nil, err
	}
	return fs.hold(blob, base)
}

// hold joins the users of a blob's file. If there is no such file, or only one
// that has failed, it makes one from base, or returns nil if that is.
func (fs *FS) hold(blob objectstore.Blob, base *objectstore.Stack) (*Shared, error) {
	all, key := &fs.shares, fmt.Sprint(blob.Size, blob.Layers)
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.byBlob[key]
	if s == nil || s.file.usable() != nil {
		if base == nil {
			return nil, nil
		}
		all.made++
		file, err := fs.add(fmt.Sprintf(".shared-%d", all.made), base, true) // Open gives out no name with a dot
		if err != nil {
			return nil, err
		}
		s = &share{file: file}
		all.byBlob[key] = s
	}
	s.users++
	return &Shared{s.file, sync.OnceFunc(func() {
		if all.leave(key, s) {
			s.file.Close()
		}
	})}, nil
}

func (all *shares) leave(key string, s *share) (last bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if s.users--; s.users == 0 && all.byBlob[key] == s {
		delete(all.byBlob, key)
	}
	return s.users == 0
}

// Path is as [File.Path].
func (s *Shared) Path() string { return s.file.Path() }

// Trail is as [File.Trail].
func (s *Shared) Trail() Trail { return s.file.Trail() }

// Follow is as [File.Follow].
func (s *Shared) Follow(trail Trail) { s.file.Follow(trail) }

// Failed is as [File.Failed].
func (s *Shared) Failed() <-chan struct{} { return s.file.Failed() }

// Err is as [File.Err].
func (s *Shared) Err() error { return s.file.Err() }

// Close gives up this hold. Only the last closes the file, so until then a read
// that waits for NATS goes on waiting, whoever began it.
func (s *Shared) Close() { s.release() }
