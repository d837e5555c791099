package ext4

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sandstate/sandstate/internal/rootfs"
)

// Offsets in an inode.
const (
	inMode, inUID, inSize, inGID, inLinks    = 0x00, 0x02, 0x04, 0x18, 0x1a
	inSectors, inFlags, inBlocks, inXattrs   = 0x1c, 0x20, 0x28, 0x68
	inSizeHigh, inUIDHigh, inGIDHigh, inMore = 0x6c, 0x78, 0x7a, 0x80
)

// inTimes has the offsets of the two halves of atime, ctime, mtime and crtime.
var inTimes = [][2]int{{0x08, 0x8c}, {0x0c, 0x84}, {0x10, 0x88}, {0x90, 0x94}}

const (
	// inlineSize is the room at inBlocks, for extents or a short link's target.
	inlineSize  = 60
	moreSize    = 32
	flagExtents = 0x80000

	extentMagic = 0xf30a
	// extentSize is also that of a node's header, and of an index entry.
	extentSize = 12
	maxExtent  = 1 << 15
)

// extent is a run of a file's blocks.
type extent struct{ logical, start, length int64 }

// write stores a file's contents, its attributes and its inode.
func (d *disk) write(ctx context.Context, p *plan, in *inode) error {
	var raw [inodeSize]byte
	var content io.Reader
	var size, blocks int64
	switch {
	case in.IsDir():
		listing := p.listing(in)
		content, size = bytes.NewReader(listing), int64(len(listing))
	case in.Type == tar.TypeReg:
		content, size = p.tree.Open(in.File), in.Size
	case len(in.Target) >= inlineSize:
		content, size = strings.NewReader(in.Target), int64(len(in.Target))
	default:
		size = int64(copy(raw[inBlocks:], in.Target))
	}
	if content != nil {
		extents, err := d.store(rootfs.Until(ctx, content), size)
		if err != nil {
			return err
		}
		if blocks, err = d.mapExtents(raw[inBlocks:][:inlineSize], extents); err != nil {
			return err
		}
		blocks += blocksIn(size)
		le.PutUint32(raw[inFlags:], flagExtents)
	}
	if xattrs, err := xattrBlock(in.Xattrs); err != nil {
		return in.refuse(err)
	} else if xattrs != nil {
		at, err := d.storeBlock(xattrs)
		if err != nil {
			return err
		}
		le.PutUint32(raw[inXattrs:], uint32(at))
		blocks++
	}
	for at, value := range map[int]uint32{
		inMode: uint32(kinds[in.Type].mode | in.Mode), inLinks: in.links, inMore: moreSize,
		inUID: in.UID, inUIDHigh: in.UID >> 16, inGID: in.GID, inGIDHigh: in.GID >> 16,
	} {
		le.PutUint16(raw[at:], uint16(value))
	}
	le.PutUint32(raw[inSize:], uint32(size))
	le.PutUint32(raw[inSizeHigh:], uint32(size>>32))
	le.PutUint32(raw[inSectors:], uint32(blocks*blockSize/512))
	seconds, extra := splitTime(in.ModTime)
	for _, at := range inTimes {
		le.PutUint32(raw[at[0]:], seconds)
		le.PutUint32(raw[at[1]:], extra)
	}
	return d.putInode(in, raw[:])
}

// splitTime keeps to the years 1970 to 2310, outside which e2fsck suspects damage.
func splitTime(t time.Time) (seconds, extra uint32) {
	s := min(max(t.Unix(), 0), 2<<32+math.MaxInt32)
	return uint32(s), uint32((s-int64(int32(s)))>>32) | uint32(t.Nanosecond())<<2
}

var zeros [mib]byte

// store copies size bytes to new blocks. Long runs of zeros stay holes in the image.
func (d *disk) store(content io.Reader, size int64) ([]extent, error) {
	extents, err := d.allocate(blocksIn(size))
	if err != nil {
		return nil, err
	}
	for _, e := range extents {
		for at, left := e.start*blockSize, min(e.length*blockSize, size-e.logical*blockSize); left > 0; {
			n := min(left, int64(len(d.buf)))
			if _, err := io.ReadFull(content, d.buf[:n]); err != nil {
				return nil, err
			}
			whole := d.buf[:roundUp(n, blockSize)]
			if clear(whole[n:]); !bytes.Equal(whole, zeros[:len(whole)]) {
				if _, err := d.file.WriteAt(whole, at); err != nil {
					return nil, err
				}
			}
			at, left = at+n, left-n
		}
	}
	return extents, nil
}

func (d *disk) storeBlock(block []byte) (int64, error) {
	extents, err := d.store(bytes.NewReader(block), blockSize)
	if err != nil {
		return 0, err
	}
	return extents[0].start, nil
}

// mapExtents writes a tree of extents whose top is in an inode, and returns how
// many blocks the rest of it took.
func (d *disk) mapExtents(top []byte, entries []extent) (blocks int64, err error) {
	depth := 0
	for ; len(entries) >= len(top)/extentSize; depth++ {
		var index []extent
		for part := range slices.Chunk(entries, blockSize/extentSize-1) {
			node := make([]byte, blockSize)
			putExtents(node, depth, part)
			at, err := d.storeBlock(node)
			if err != nil {
				return 0, err
			}
			index = append(index, extent{logical: part[0].logical, start: at})
		}
		entries, blocks = index, blocks+int64(len(index))
	}
	putExtents(top, depth, entries)
	return blocks, nil
}

// putExtents writes one node. No image has a block number beyond 32 bits.
func putExtents(node []byte, depth int, entries []extent) {
	for i, field := range []int{extentMagic, len(entries), len(node)/extentSize - 1, depth} {
		le.PutUint16(node[2*i:], uint16(field))
	}
	for i, e := range entries {
		raw := node[(i+1)*extentSize:]
		if le.PutUint32(raw, uint32(e.logical)); depth > 0 {
			le.PutUint32(raw[4:], uint32(e.start))
		} else {
			le.PutUint16(raw[4:], uint16(e.length))
			le.PutUint32(raw[8:], uint32(e.start))
		}
	}
}

// extentsIn reads a node of depth zero.
func extentsIn(node []byte) (extents []extent) {
	for i := range int(le.Uint16(node[2:])) {
		raw := node[(i+1)*extentSize:]
		extents = append(extents, extent{logical: int64(le.Uint32(raw)), length: int64(le.Uint16(raw[4:])), start: int64(le.Uint32(raw[8:]))})
	}
	return extents
}
