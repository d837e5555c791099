package compare

import (
	"bytes"
	"encoding/binary"
	"io"
)

const (
	blockSize = 4096
	// tablePiece is how much of an inode table is read and compared at once.
	tablePiece = 32 * blockSize
	// maxPieces bounds the verdicts that are remembered, to some megabytes.
	maxPieces = 1 << 15
)

// SameInodes returns a [Trees.Untouched] for two ext4 devices whose journals
// have been replayed. It compares their inode tables byte for byte, which costs
// a small part of having the kernel load each inode. It vouches for nothing that
// it cannot read, and is nil for layouts that it does not know.
func SameInodes(before, after io.ReaderAt) func(inode uint64) bool {
	a, b := openTables(before), openTables(after)
	if a == nil || b == nil || a.inodeSize != b.inodeSize || a.inodesPerGroup != b.inodesPerGroup {
		return nil
	}
	type piece struct{ group, offset int64 }
	verdicts := map[piece][]bool{}
	buffer := make([]byte, 2*tablePiece)
	return func(inode uint64) bool {
		index := int64(uint32(inode - 1))
		offset := index % a.inodesPerGroup * a.inodeSize
		p := piece{index / a.inodesPerGroup, offset - offset%tablePiece}
		same, known := verdicts[p]
		if !known {
			n := min(tablePiece, a.inodesPerGroup*a.inodeSize-p.offset)
			x, y := buffer[:n], buffer[tablePiece:][:n]
			same = make([]bool, n/a.inodeSize)
			if a.read(x, p.group, p.offset) && b.read(y, p.group, p.offset) {
				for i := range same {
					x, y := x[int64(i)*a.inodeSize:][:a.inodeSize], y[int64(i)*a.inodeSize:][:a.inodeSize]
					same[i] = inUse(x) && bytes.Equal(x, y)
				}
			}
			if len(verdicts) >= maxPieces {
				clear(verdicts)
			}
			verdicts[p] = same
		}
		return same[offset%tablePiece/a.inodeSize]
	}
}

// inUse reports whether an inode has a mode and links.
func inUse(inode []byte) bool { return u16(inode, 0) != 0 && u16(inode, 0x1a) != 0 }

// tables locates the inode tables of a filesystem. The offsets are those of the
// kernel's Documentation/filesystems/ext4.
type tables struct {
	device                         io.ReaderAt
	inodeSize, descriptorSize      int64
	inodesPerGroup, blocksPerGroup int64
	// Descriptor blocks from this one on lie in the first group that they describe.
	firstMetaBlock int64
}

func openTables(device io.ReaderAt) *tables {
	super := make([]byte, 1024)
	if _, err := device.ReadAt(super, 1024); err != nil {
		return nil
	}
	const magic, sparseSuper2, metaBG, wide, sparseSuper, bigalloc = 0xef53, 0x200, 0x10, 0x80, 0x1, 0x200
	compat, incompat, roCompat := u32(super, 0x5c), u32(super, 0x60), u32(super, 0x64)
	t := &tables{
		device: device, inodeSize: u16(super, 0x58), descriptorSize: 32,
		inodesPerGroup: u32(super, 0x28), blocksPerGroup: u32(super, 0x20), firstMetaBlock: 1 << 32,
	}
	if incompat&wide != 0 {
		t.descriptorSize = u16(super, 0xfe)
	}
	if incompat&metaBG != 0 {
		t.firstMetaBlock = u32(super, 0x104)
	}
	switch {
	case u16(super, 0x38) != magic, 1024<<u32(super, 0x18) != blockSize,
		compat&sparseSuper2 != 0, roCompat&(sparseSuper|bigalloc) != sparseSuper,
		t.descriptorSize != 32 && t.descriptorSize != 64,
		t.inodeSize < 128, blockSize%t.inodeSize != 0, t.inodesPerGroup == 0:
		return nil
	}
	return t
}

// read fills p from an offset in a group's inode table.
func (t *tables) read(p []byte, group, offset int64) bool {
	perBlock := blockSize / t.descriptorSize
	block := 1 + group/perBlock
	if meta := group / perBlock; meta > 0 && meta >= t.firstMetaBlock {
		// No backup superblock comes first: those are in odd groups only.
		block = meta * perBlock * t.blocksPerGroup
	}
	descriptor := make([]byte, 64)
	if _, err := t.device.ReadAt(descriptor[:t.descriptorSize], block*blockSize+group%perBlock*t.descriptorSize); err != nil {
		return false
	}
	table := u32(descriptor, 0x8) | u32(descriptor, 0x28)<<32
	_, err := t.device.ReadAt(p, table*blockSize+offset)
	return err == nil
}

func u16(b []byte, at int) int64 { return int64(binary.LittleEndian.Uint16(b[at:])) }
func u32(b []byte, at int) int64 { return int64(binary.LittleEndian.Uint32(b[at:])) }
