package blockfile

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sandstate/sandstate/internal/blockfile/helper"
)

const (
	// A trail ends after so long, or so many pages.
	trailTime  = 2 * time.Second
	trailPages = 16 << 20 / pageSize
	// One in so many reads of a trail is not made ahead. It comes into the next trail
	// only if the guest still needs it, so a trail forgets.
	forgetOneIn = 16
)

// Trail lists the first reads of a file, in order, as pairs of varints: a page and a count.
// It is a permanent format, and only a hint.
type Trail []byte

// tracker makes a file's trail, from its first read on.
type tracker struct {
	mu    sync.Mutex
	trail Trail
	pages int64
	began time.Time
}

func (t *tracker) note(off, size int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.began.IsZero() {
		t.began = time.Now()
	}
	if count := pagesIn(size); t.pages+count <= trailPages && time.Since(t.began) < trailTime {
		t.trail = binary.AppendUvarint(binary.AppendUvarint(t.trail, uint64(off/pageSize)), uint64(count))
		t.pages += count
	}
}

// Trail returns the file's trail so far.
func (f *File) Trail() Trail {
	f.tracker.mu.Lock()
	defer f.tracker.mu.Unlock()
	return slices.Clip(f.tracker.trail)
}

// extents decodes as much as is sound for a file of the given size.
func (t Trail) extents(size int64) (extents []helper.Extent) {
	for pages, left := uint64(pagesIn(size)), uint64(trailPages); ; {
		page, n := binary.Uvarint(t)
		count, m := binary.Uvarint(t[max(n, 0):])
		if n <= 0 || m <= 0 || page >= pages || count == 0 || count > min(left, pages-page) {
			return extents
		}
		extents = append(extents, helper.Extent{From: int64(page) * pageSize, To: int64(page+count) * pageSize})
		t, left = t[n+m:], left-count
	}
}

// Follow has the kernel read, in the background, what an earlier user of the file read first.
// Damage that it meets fails the file, as for any read.
func (f *File) Follow(trail Trail) {
	extents := slices.DeleteFunc(trail.extents(f.size), func(helper.Extent) bool { return rand.N(forgetOneIn) == 0 })
	if len(extents) > 0 {
		go func() { _ = f.fs.helper.Load(f.life, f.Path(), extents) }()
	}
}
