// Package transfer moves files and folders in and out of a guest in pieces, and
// lists and changes its paths.
//
// A transfer is named by the host and outlives calls and sessions. Every piece
// says where it belongs, so a repeat is harmless and a gap is noticed.
package transfer

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	maxUploads   = 64
	maxDownloads = 16 // each holds its latest piece
	maxResults   = 256
	maxChanges   = 1024
	maxIndexes   = 4
	// idleLimit is how long, in the guest's running time, an unfinished
	// transfer waits for its next piece.
	idleLimit = 15 * time.Minute
)

// Files serves uploads and downloads. It is safe for concurrent use.
type Files struct {
	home      string
	start     atomic.Pointer[string]
	epoch     atomic.Uint64
	uploads   recent[*upload]
	results   recent[guestproto.WriteResult]
	downloads recent[*download]
	indexes   recent[*index]
	changes   recent[*change]
}

// New returns a Files whose relative paths start at home.
func New(home string) *Files {
	return &Files{
		home:      home,
		uploads:   recent[*upload]{limit: maxUploads, idle: idleLimit, evict: (*upload).abandon},
		results:   recent[guestproto.WriteResult]{limit: maxResults},
		downloads: recent[*download]{limit: maxDownloads, idle: idleLimit, evict: (*download).abandon},
		indexes:   recent[*index]{limit: maxIndexes, idle: time.Minute},
		changes:   recent[*change]{limit: maxChanges},
	}
}

// SetStart has relative paths start at dir, for as long as that is a folder.
func (f *Files) SetStart(dir string) { f.start.Store(&dir) }

// SetEpoch ends the tar downloads of another epoch: the folder may be packed
// differently from here on than it was the first time.
func (f *Files) SetEpoch(epoch uint64) {
	if f.epoch.Swap(epoch) != epoch {
		f.downloads.clear()
	}
}

// Close abandons all unfinished transfers.
func (f *Files) Close() {
	f.uploads.clear()
	f.downloads.clear()
	f.indexes.clear()
}

// locate checks what every request has, and returns the absolute path.
func (f *Files) locate(transfer, path string, offset int64) (string, error) {
	switch {
	case len(transfer) > guestproto.MaxID:
		return "", invalid("a transfer's name is at most %d bytes", guestproto.MaxID)
	case offset < 0:
		return "", invalid("an offset cannot be negative")
	case path == "" || len(path) >= syscall.PathMax || strings.Contains(path, "\x00"):
		return "", invalid("a path must be 1 to %d bytes, none of them NUL", syscall.PathMax-1)
	case filepath.IsAbs(path):
		return filepath.Clean(path), nil
	}
	if start := f.start.Load(); start != nil && isDir(*start) {
		return filepath.Join(*start, path), nil
	}
	if _, err := os.Stat(f.home); errors.Is(err, fs.ErrNotExist) {
		return filepath.Join("/", path), nil
	}
	return filepath.Join(f.home, path), nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func invalid(format string, args ...any) error {
	return guestproto.Errorf(guestproto.CodeInvalid, format, args...)
}

// fileError gives a failure on path its code. What is neither the disk's fault
// nor a missing file is put down to the request.
func fileError(verb, path string, err error) error {
	if _, coded := errors.AsType[*guestproto.Error](err); coded || err == nil {
		return err
	}
	code := guestproto.CodeInvalid
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.ENOENT:
		code = guestproto.CodeNotFound
	case syscall.ENOSPC, syscall.EDQUOT:
		code = guestproto.CodeStorageFull
	case syscall.EFBIG:
		code = guestproto.CodeTooLarge
	case syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE:
		code = guestproto.CodeNoCapacity
	case syscall.EIO, syscall.EUCLEAN, syscall.EBADMSG:
		code = guestproto.CodeInternal
	}
	if e, ok := errors.AsType[*fs.PathError](err); ok && (e.Path == path || code == guestproto.CodeStorageFull) {
		err = e.Err
	}
	return guestproto.Errorf(code, "%s %.400q: %v", verb, path, err)
}
