package blockfile

import (
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// retryPause only keeps a closed connection from being spun on; the store does
// its own waiting.
const retryPause = 100 * time.Millisecond

// read fills p from off. The range lies within the file.
func (f *File) read(p []byte, off int64) error {
	if off%pageSize == 0 && len(p)%pageSize == 0 {
		return f.readPages(p, off/pageSize)
	}
	skip := off % pageSize
	pages := make([]byte, pagesIn(skip+int64(len(p)))*pageSize)
	err := f.readPages(pages, off/pageSize)
	copy(p, pages[skip:])
	return err
}

func pagesIn(size int64) int64 { return (size + pageSize - 1) / pageSize }

// readPages fills whole pages. The base is read without the lock, so it may by
// then include a write that began after this read did, which is as good.
func (f *File) readPages(p []byte, page int64) error {
	if err := f.usable(); err != nil {
		return err
	}
	f.mu.RLock()
	gaps, err := f.overlay.Read(p, page)
	f.mu.RUnlock()
	for i := 0; i < len(gaps) && err == nil; i++ {
		gap := gaps[i]
		err = f.readBase(p[(gap.From-page)*pageSize:(gap.To-page)*pageSize], gap.From*pageSize)
	}
	return f.check(err)
}

// readBase waits for NATS for as long as the file is open.
func (f *File) readBase(p []byte, off int64) error {
	inside := min(int64(len(p)), f.size-off)
	clear(p[inside:])
	for {
		err := f.base.Read(f.life, p[:inside], off)
		if schemas.CodeOf(err) != schemas.CodeUnavailable {
			return err
		}
		select {
		case <-f.life.Done():
			return err
		case <-time.After(retryPause):
			f.fs.log.Debug("block file read is waiting", "file", f.name, "error", err)
		}
	}
}

// write puts p at off. The range lies within the file.
func (f *File) write(p []byte, off int64) error {
	f.sweep.written.Add(int64(len(p)))
	for len(p) > 0 {
		skip := int(off % pageSize)
		n := len(p) - len(p)%pageSize
		var err error
		if skip > 0 || n == 0 {
			n = min(len(p), pageSize-skip)
			err = f.patch(p[:n], off/pageSize, skip)
		} else {
			err = f.change(func() error { return f.overlay.Write(p[:n], off/pageSize) })
		}
		if err != nil {
			return err
		}
		p, off = p[n:], off+int64(n)
	}
	return nil
}

// change runs an update of the overlay.
func (f *File) change(update func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.usable(); err != nil {
		return err
	}
	return f.check(update())
}

// patch writes part of one page. It is the only write that can wait for NATS,
// for the rest of that page.
func (f *File) patch(p []byte, page int64, skip int) error {
	buf := make([]byte, pageSize)
	if skip == 0 && page*pageSize+int64(len(p)) == f.size {
		copy(buf, p) // all that the last page has
		return f.change(func() error { return f.overlay.Write(buf, page) })
	}
	for done := false; !done; {
		f.mu.RLock()
		uploads := f.uploads
		f.mu.RUnlock()
		if err := f.readPages(buf, page); err != nil {
			return err
		}
		// A write since that read is in the overlay, unless an upload took it out.
		err := f.change(func() error {
			if done = f.uploads == uploads; !done {
				return nil
			}
			if _, err := f.overlay.Read(buf, page); err != nil {
				return err
			}
			copy(buf[skip:], p)
			return f.overlay.Write(buf, page)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// zero clears the bytes [from, to), which lie within the file.
func (f *File) zero(from, to int64) error {
	first, end := pagesIn(from), to/pageSize
	if first >= end {
		return f.write(make([]byte, to-from), from)
	}
	if err := f.write(make([]byte, first*pageSize-from), from); err != nil {
		return err
	}
	if err := f.write(make([]byte, to-end*pageSize), end*pageSize); err != nil {
		return err
	}
	return f.change(func() error {
		f.overlay.Zero(first, end)
		return nil
	})
}
