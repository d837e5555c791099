package overlay

import (
	"maps"
	"math"
	"math/bits"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/objectstore"
)

// Freeze lays all that is live over what is frozen. It does no I/O.
func (o *Overlay) Freeze() {
	for i, g := range o.groups {
		g.frozen = g.frozen&^o.liveZeros.mask(i) | g.live
		g.side ^= g.live
		g.live = 0
	}
	o.frozenZeros, o.liveZeros = union(o.frozenZeros, o.liveZeros), nil
}

// Cursor walks what is frozen, in page order, until the next Freeze or Thaw.
type Cursor struct {
	overlay *Overlay
	groups  []int64
	zeros   spans
	page    int64 // all before it is done
	buf     []byte
}

// Frozen returns a cursor at the first page.
func (o *Overlay) Frozen() *Cursor {
	return &Cursor{overlay: o, groups: slices.Sorted(maps.Keys(o.groups)), zeros: o.frozenZeros}
}

// Next returns the next change, whose data lasts until the call after.
func (c *Cursor) Next() (change objectstore.Change, more bool, err error) {
	g, page := c.nextData()
	for len(c.zeros) > 0 && c.zeros[0].To <= c.page {
		c.zeros = c.zeros[1:]
	}
	if len(c.zeros) > 0 {
		if from := max(c.zeros[0].From, c.page); from < page {
			c.page = min(c.zeros[0].To, page)
			return objectstore.Change{Page: from, Zeros: c.page - from}, true, nil
		}
	}
	if g == nil {
		return change, false, nil
	}
	n, side := stretch(g.frozen, ^g.side, page%groupPages, groupPages)
	c.buf = slices.Grow(c.buf[:0], int(n*pageSize))[:n*pageSize]
	c.page = page + n
	return objectstore.Change{Page: page, Data: c.buf}, true, c.overlay.load(c.buf, g, page, side)
}

// nextData returns the first frozen page that is not done, or no group and a
// page past all others.
func (c *Cursor) nextData() (*group, int64) {
	for ; len(c.groups) > 0; c.groups = c.groups[1:] {
		g, first := c.overlay.groups[c.groups[0]], c.groups[0]*groupPages
		if left := g.frozen & maskOf(c.page-first, groupPages); left != 0 {
			return g, first + int64(bits.TrailingZeros64(left))
		}
	}
	return nil, math.MaxInt64
}

// Thaw forgets what is frozen. It returns the groups to pass to Reclaim.
func (o *Overlay) Thaw() []int64 {
	o.frozenZeros = nil
	var live uint64
	for _, g := range o.groups {
		g.frozen, live = 0, live|g.live
	}
	if live == 0 && len(o.groups) > 0 {
		o.empty()
	}
	return slices.Sorted(maps.Keys(o.groups))
}

// empty frees everything at once. That is cheaper than punching holes, before
// which some filesystems write the doomed pages out.
func (o *Overlay) empty() {
	large := len(o.groups) > slowToFree
	if o.groups = map[int64]*group{}; !large || !o.replaceFile() {
		_ = o.file.Truncate(0)
	}
}

// slowToFree is a number of groups. Freeing a GiB can take a second.
const slowToFree = 32

// replaceFile starts a new file, and leaves the old one to be freed in the background.
func (o *Overlay) replaceFile() bool {
	old := o.file
	if os.Remove(old.Name()) != nil {
		return false
	}
	file, err := createFile(old.Name())
	if err != nil {
		return false // the old one serves as well without a name
	}
	o.file = file
	go func() {
		// Closing alone would have ext4 write out a file that was once truncated.
		_ = old.Truncate(0)
		_ = old.Close()
	}()
	return true
}

// Reclaim gives back the disk space and memory that a group does not need. On
// a filesystem without holes the space is merely reused.
func (o *Overlay) Reclaim(i int64) {
	g := o.groups[i]
	if g == nil {
		return
	}
	if g.live|g.frozen == 0 {
		o.punch(offset(i*groupPages, 0), 2*groupPages)
		delete(o.groups, i)
		return
	}
	for side, liveHere := range [2]uint64{^g.side, g.side} {
		needed := g.live&liveHere | g.frozen&^liveHere
		for spare := g.taken[side] &^ needed; spare != 0; {
			bit := int64(bits.TrailingZeros64(spare))
			n, _ := stretch(^needed, 0, bit, groupPages)
			o.punch(offset(i*groupPages+bit, uint64(side)), n)
			spare &^= maskOf(bit, bit+n)
		}
		g.taken[side] &= needed
	}
}

func (o *Overlay) punch(off, pages int64) {
	_ = unix.Fallocate(int(o.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, off, pages*pageSize)
}
