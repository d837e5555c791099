package format

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"iter"
	"math"
	"sort"
)

const (
	maxFramePages = PartSize / PageSize
	maxFrameBytes = 2 * PartSize
)

// Extent is a run of pages that a layer sets.
type Extent struct {
	Page, Count int64
	// Zero says that the pages are zeros, which no frame holds.
	Zero bool
}

// Frame describes one chunk of pages. A layer's stored pages are numbered in
// page order from zero; such a number is a slot.
type Frame struct {
	Hash   Hash
	Slot   uint32 // of its first page
	Pages  uint32
	Length uint32 // as stored
}

// Index is the body of a layer. The zero value is empty and ready to add to.
type Index struct {
	Frames []Frame

	// Extents stay packed, since a layer can have millions of them.
	packed []byte
	end    int64  // of the last packed extent
	open   Extent // not yet packed, because the next may continue it
}

// AddExtent appends e, which must lie after all that was added before.
func (x *Index) AddExtent(e Extent) {
	if o := &x.open; o.Count > 0 && o.Zero == e.Zero && o.Page+o.Count == e.Page {
		o.Count += e.Count
		return
	}
	x.pack()
	x.open = e
}

func (x *Index) pack() {
	e := x.open
	if e.Count == 0 {
		return
	}
	tagged := uint64(e.Count) << 1
	if e.Zero {
		tagged |= 1
	}
	x.packed = binary.AppendUvarint(binary.AppendUvarint(x.packed, uint64(e.Page-x.end)), tagged)
	x.end, x.open = e.Page+e.Count, Extent{}
}

// AddFrame appends the frame that holds the next stored pages.
func (x *Index) AddFrame(hash Hash, pages, length int) {
	x.Frames = append(x.Frames, Frame{Hash: hash, Slot: uint32(x.Slots()), Pages: uint32(pages), Length: uint32(length)})
}

// Slots returns the number of pages that the frames hold.
func (x *Index) Slots() int64 {
	if len(x.Frames) == 0 {
		return 0
	}
	last := x.Frames[len(x.Frames)-1]
	return int64(last.Slot) + int64(last.Pages)
}

// Empty reports whether the layer sets no page.
func (x *Index) Empty() bool { return len(x.packed) == 0 && x.open.Count == 0 }

// FrameOf returns the number of the frame that holds a slot.
func (x *Index) FrameOf(slot uint32) int {
	return sort.Search(len(x.Frames), func(i int) bool { return x.Frames[i].Slot > slot }) - 1
}

// Extents yields the extents of an encoded or decoded index, in page order.
func (x *Index) Extents() iter.Seq[Extent] {
	return func(yield func(Extent) bool) {
		var end int64
		for c := (cursor{rest: x.packed}); len(c.rest) > 0; {
			e := c.extent(end)
			if !yield(e) {
				return
			}
			end = e.Page + e.Count
		}
	}
}

// Encode completes the index and returns it as a body.
func (x *Index) Encode() []byte {
	x.pack()
	body := make([]byte, 0, len(x.Frames)*(4+sha256.Size)+len(x.packed))
	for _, f := range x.Frames {
		body = binary.AppendUvarint(binary.AppendUvarint(body, uint64(f.Pages)), uint64(f.Length))
		body = append(body, f.Hash[:]...)
	}
	return append(body, x.packed...)
}

// DecodeIndex parses the body of a layer with the given number of frames.
func DecodeIndex(body []byte, frames int) (*Index, error) {
	x := &Index{Frames: make([]Frame, 0, min(frames, len(body)/sha256.Size))}
	c := cursor{rest: body}
	for range frames {
		pages, length := c.number(1, maxFramePages), c.number(1, maxFrameBytes)
		if c.bad || len(c.rest) < sha256.Size || x.Slots()+pages > math.MaxUint32 {
			return nil, errors.New("bad frame table")
		}
		x.AddFrame(Hash(c.rest), int(pages), int(length))
		c.rest = c.rest[sha256.Size:]
	}
	x.packed = append(x.packed, c.rest...)
	var stored int64
	for len(c.rest) > 0 {
		e := c.extent(x.end)
		if x.end = e.Page + e.Count; c.bad || x.end > MaxPages {
			return nil, errors.New("bad extent")
		}
		if !e.Zero {
			stored += e.Count
		}
	}
	if stored != x.Slots() {
		return nil, errors.New("extents and frames disagree")
	}
	return x, nil
}

// cursor reads varints. After a bad one it is empty.
type cursor struct {
	rest []byte
	bad  bool
}

func (c *cursor) number(least, most uint64) int64 {
	v, n := binary.Uvarint(c.rest)
	if n <= 0 || v < least || v > most {
		c.rest, c.bad = nil, true
		return 0
	}
	c.rest = c.rest[n:]
	return int64(v)
}

func (c *cursor) extent(after int64) Extent {
	gap, tagged := c.number(0, MaxPages), c.number(2, 2*MaxPages+1)
	return Extent{Page: after + gap, Count: tagged >> 1, Zero: tagged&1 == 1}
}
