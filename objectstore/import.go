package objectstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

const importStep = 256 * PageSize

// Import stores the first size bytes of r as a blob of at most one layer.
// Zero pages take no storage, and the holes of an *os.File are not even read.
// r may be read more than once. progress, unless nil, is told the rising count
// of bytes dealt with, and size only when the blob is stored.
func (s *Store) Import(ctx context.Context, owner string, r io.ReaderAt, size int64, progress func(done int64)) (Blob, error) {
	stack, err := s.OpenBlob(ctx, Blob{Size: size})
	if err != nil {
		return Blob{}, err
	}
	stack.fine = true
	if progress == nil {
		progress = func(int64) {}
	}
	nextData := func(off int64) int64 { return off }
	if f, ok := r.(*os.File); ok {
		// A file that is too short must fail, not pass for one that ends in a hole.
		if end, restore := seekEnd(f); restore != nil {
			defer restore()
			if end >= size {
				nextData = func(off int64) int64 { return seekData(f, off, size) }
			}
		}
	}
	var reported int64
	buf := make([]byte, importStep)
	blob, err := stack.Push(ctx, owner, func(yield func(Change, error) bool) {
		for off := nextData(0); off < size; off = nextData(off + importStep) {
			if off > reported {
				reported = off
				progress(off)
			}
			want := min(importStep, size-off)
			if n, err := r.ReadAt(buf[:want], off); int64(n) < want {
				yield(Change{}, fmt.Errorf("read at byte %d of %d: %w", off+int64(n), size, err))
				return
			}
			clear(buf[want:])
			if !yield(Change{Page: off / PageSize, Data: buf[:pagesIn(want)*PageSize]}, nil) {
				return
			}
		}
	})
	if err == nil {
		progress(size)
	}
	return blob, err
}

// seekEnd returns f's length and a function that puts its offset back, or nil
// if f cannot seek.
func seekEnd(f *os.File) (end int64, restore func()) {
	at, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, nil
	}
	if end, err = f.Seek(0, io.SeekEnd); err != nil {
		return 0, nil
	}
	return end, func() { _, _ = f.Seek(at, io.SeekStart) }
}

// seekData returns the start of the first page from off that may hold data.
func seekData(f *os.File, off, size int64) int64 {
	next, err := f.Seek(off, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size
	} else if err != nil {
		return off
	}
	return max(off, next-next%PageSize)
}
