package objectstore

import "bytes"

// Comparing a page can mean loading a whole frame from the disk cache, which is wasted where
// everything has changed. So a push may be only so far in debt, counted in bytes loaded.
const (
	maxDebt = 8 << 20
	// A page that need not be stored pays for the largest frame.
	unchangedPays = bulkPages * PageSize
	// One that must pays a little, so that the push keeps trying.
	changedPays = PageSize / 16
)

// comparer tells which of a push's pages a stack has already.
type comparer struct {
	stack *Stack
	debt  int
	frame frameRef // of the last page
	pages []byte   // of that frame, or nil
}

// has may say no in error, which costs only storage.
func (c *comparer) has(page int64, data []byte) bool {
	c.stack.mu.RLock()
	ref, at := c.stack.find(page)
	c.stack.mu.RUnlock()
	if ref != c.frame {
		c.frame, c.pages = ref, c.load(ref)
	}
	if c.pages != nil && bytes.Equal(c.pages[at:at+PageSize], data) {
		c.debt = max(0, c.debt-unchangedPays)
		return true
	}
	c.debt = max(0, c.debt-changedPays)
	return false
}

func (c *comparer) load(ref frameRef) []byte {
	if ref.layer == nil {
		return nil
	}
	s := c.stack.store
	pages := s.memory.Get(ref.layer.index.Frames[ref.n].Hash)
	if pages == nil && c.debt < maxDebt {
		pages = s.cachedFrame(ref.layer, ref.n)
		c.debt += len(pages)
	}
	return pages
}
