// Package overlay holds the pages written to a blob until they are uploaded.
//
// A page has up to two versions: a frozen one, which is being uploaded, and a
// live one written since. Each page has two places in one sparse file, and the
// live version takes the place that the frozen one does not. So freezing moves
// no data, and however many uploads fail, a page never takes more than twice
// its size.
//
// What is where is known only in memory, with a checksum for every page. The
// file is useless to another process, and is never synced.
package overlay

import (
	"errors"
	"hash/crc32"
	"io"
	"math/bits"
	"os"

	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	pageSize = objectstore.PageSize
	// groupPages is the width of a mask.
	groupPages = 64
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// group tracks consecutive pages, one in each bit of its masks.
type group struct {
	live, frozen uint64
	// side is the place of a page's live version. The frozen has the other.
	side uint64
	// taken marks the places that use disk space.
	taken [2]uint64
	sums  [2][groupPages]uint32
}

// Overlay is the changes to one blob. From the top, a page is its live
// version, live zeros, its frozen version, frozen zeros, or not here.
//
// Read, Frozen and a Cursor may be used together; the rest needs the Overlay
// to itself.
type Overlay struct {
	file                   *os.File
	groups                 map[int64]*group
	liveZeros, frozenZeros spans
	// written is the pages written since Watch, or nil if nobody watches.
	written *spans
}

// Create makes an empty overlay in a new file.
func Create(path string) (*Overlay, error) {
	file, err := createFile(path)
	if err != nil {
		return nil, err
	}
	return &Overlay{file: file, groups: map[int64]*group{}}, nil
}

func createFile(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// Remove deletes the file. Reads and writes fail from then on.
func (o *Overlay) Remove() error {
	err := os.Remove(o.file.Name())
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, o.file.Close())
}

// offset returns where in the file one of a page's two places is.
func offset(page int64, side uint64) int64 {
	return ((page/groupPages*2+int64(side))*groupPages + page%groupPages) * pageSize
}

// stretch returns how many pages from bit on, up to limit, are in mask and on
// the same side as the first, and that side.
func stretch(mask, sides uint64, bit, limit int64) (n int64, side uint64) {
	if side = sides >> bit & 1; side == 0 {
		sides = ^sides
	}
	return min(int64(bits.TrailingZeros64(^(mask & sides >> bit))), limit), side
}

// Write makes p, which is whole pages, the live version from page on.
func (o *Overlay) Write(p []byte, page int64) error {
	if o.written != nil {
		o.written.add(Span{page, page + int64(len(p)/pageSize)})
	}
	for len(p) > 0 {
		g := o.groups[page/groupPages]
		if g == nil {
			g = new(group)
			o.groups[page/groupPages] = g
		}
		bit := page % groupPages
		n, side := stretch(^uint64(0), g.side, bit, int64(len(p)/pageSize))
		if _, err := o.file.WriteAt(p[:n*pageSize], offset(page, side)); err != nil {
			return err
		}
		for i := range n {
			g.sums[side][bit+i] = crc32.Checksum(p[i*pageSize:][:pageSize], castagnoli)
		}
		g.live |= maskOf(bit, bit+n)
		g.taken[side] |= maskOf(bit, bit+n)
		p, page = p[n*pageSize:], page+n
	}
	return nil
}

// Zero makes the pages [from, to) live zeros.
func (o *Overlay) Zero(from, to int64) {
	o.liveZeros.add(Span{from, to})
	first, last := from/groupPages, (to-1)/groupPages
	if last-first > int64(len(o.groups)) {
		for i, g := range o.groups {
			g.live &^= maskOf(from-i*groupPages, to-i*groupPages)
		}
		return
	}
	for i := first; i <= last; i++ {
		if g := o.groups[i]; g != nil {
			g.live &^= maskOf(from-i*groupPages, to-i*groupPages)
		}
	}
}

// Read fills p, which is whole pages, with the newest version from page on. It
// returns the pages that are not here, and leaves those as they were in p.
func (o *Overlay) Read(p []byte, page int64) (gaps []Span, err error) {
	var missing spans
	for len(p) > 0 {
		i, bit := page/groupPages, page%groupPages
		liveZeros := o.liveZeros.mask(i)
		var data, sides uint64
		g := o.groups[i]
		if g != nil {
			data, sides = g.live|g.frozen&^liveZeros, g.side^^g.live
		}
		n, side := stretch(data, sides, bit, int64(len(p)/pageSize))
		if n > 0 {
			if err := o.load(p[:n*pageSize], g, page, side); err != nil {
				return nil, err
			}
		} else if n = 1; (liveZeros|o.frozenZeros.mask(i))>>bit&1 == 1 {
			clear(p[:pageSize])
		} else {
			missing.add(Span{page, page + 1})
		}
		p, page = p[n*pageSize:], page+n
	}
	return missing, nil
}

// load reads and checks pages of one side of one group.
func (o *Overlay) load(p []byte, g *group, page int64, side uint64) error {
	n, err := o.file.ReadAt(p, offset(page, side))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for at := 0; at < len(p); at, page = at+pageSize, page+1 {
		if at+pageSize > n || crc32.Checksum(p[at:at+pageSize], castagnoli) != g.sums[side][page%groupPages] {
			return schemas.Errorf(schemas.CodeCorrupt, "page %d is damaged in %s", page, o.file.Name())
		}
	}
	return nil
}
