package blockfile

import (
	"context"
	"errors"

	"github.com/sandstate/sandstate/objectstore"
)

var errSuperseded = errors.New("a later capture has replaced this one")

// Capture is a file's content at one moment.
type Capture struct {
	file   *File
	number uint64
}

// Capture fixes the file's content: later writes do not affect it. Call it
// after [Flush], with the writers still stopped. It does no I/O. It replaces
// the capture before it, taking over whatever that has not uploaded.
func (f *File) Capture() *Capture {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.overlay.Freeze()
	f.captures++
	return &Capture{f, f.captures}
}

// Upload stores the pages that changed since the last successful Upload as one
// layer, or none if there are none, and returns the blob as captured. After an
// error it may be called again, and otherwise the next capture has its pages.
func (c *Capture) Upload(ctx context.Context, owner string) (objectstore.Blob, error) {
	f := c.file
	f.uploading.Lock()
	defer f.uploading.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.life, cancel)()

	blob, err := f.base.Push(ctx, owner, c.changes)
	if err == nil {
		c.release()
	}
	if unusable := f.usable(); unusable != nil {
		return objectstore.Blob{}, unusable
	}
	return blob, err
}

// locked runs do with the overlay held still, if c is what it has frozen.
func (c *Capture) locked(do func() error) error {
	f := c.file
	f.mu.RLock()
	defer f.mu.RUnlock()
	if err := f.usable(); err != nil {
		return err
	} else if f.captures != c.number {
		return errSuperseded
	}
	return f.check(do())
}

// changes yields the frozen pages, holding the lock only while it reads some.
func (c *Capture) changes(yield func(objectstore.Change, error) bool) {
	var next func() (objectstore.Change, bool, error)
	err := c.locked(func() error {
		next = c.file.overlay.Frozen().Next
		return nil
	})
	for err == nil {
		var change objectstore.Change
		var more bool
		err = c.locked(func() (err error) {
			change, more, err = next()
			return err
		})
		if err == nil && (!more || !yield(change, nil)) {
			return
		}
	}
	yield(objectstore.Change{}, err)
}

// release drops the frozen pages, now that the base has them, and gives their
// space back a little at a time, so that writes get their turn.
func (c *Capture) release() {
	f := c.file
	var spent []int64
	_ = f.change(func() error {
		// What a later capture has frozen is not all in the base.
		if f.captures == c.number {
			spent = f.overlay.Thaw()
			f.uploads++
		}
		return nil
	})
	for _, group := range spent {
		_ = f.change(func() error {
			f.overlay.Reclaim(group)
			return nil
		})
	}
}
