package ext4

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"os"
)

var le = binary.LittleEndian

const (
	blocksPerGroup = groupSize / blockSize
	superblockAt   = 1024
	descriptorSize = 64
	// metaGroup is how many groups have their descriptors in one block.
	metaGroup = blockSize / descriptorSize
)

// Offsets in the superblock, and in a group's descriptor.
const (
	sbBlocks, sbFreeBlocks, sbFreeInodes = 0x04, 0x0c, 0x10
	sbInodesPerGroup, sbDescriptorSize   = 0x28, 0xfe

	gdBlockBitmap, gdInodeBitmap, gdInodeTable = 0x00, 0x04, 0x08
	gdFreeBlocks, gdFreeInodes, gdFolders      = 0x0c, 0x0e, 0x10
)

// disk is a filesystem that mke2fs has just made with [Config], and without checksums.
type disk struct {
	file       *os.File
	superblock [1024]byte
	groups     []*group
	// next is the first block that may be free.
	next int64
	buf  [mib]byte
}

type group struct {
	descriptor     [descriptorSize]byte
	blocks, inodes [blockSize]byte
	folders        uint16
}

func (g *group) at(field int) int64 { return int64(le.Uint32(g.descriptor[field:])) * blockSize }

// descriptorAt relies on meta_bg. Of the groups that begin a meta group, only
// the first has a superblock.
func descriptorAt(n int) int64 {
	return max(int64(n/metaGroup*metaGroup)*groupSize, blockSize) + int64(n%metaGroup)*descriptorSize
}

// openDisk frees the two folders that mke2fs made, for the tree has its own. All
// free blocks are then zeros.
func openDisk(file *os.File) (*disk, error) {
	d := &disk{file: file}
	if _, err := file.ReadAt(d.superblock[:], superblockAt); err != nil {
		return nil, err
	}
	if le.Uint32(d.superblock[sbInodesPerGroup:]) != InodesPerGroup || le.Uint16(d.superblock[sbDescriptorSize:]) != descriptorSize {
		return nil, errors.New("mke2fs made a filesystem of an unexpected shape")
	}
	for n := range int(roundUp(int64(le.Uint32(d.superblock[sbBlocks:])), blocksPerGroup) / blocksPerGroup) {
		d.groups = append(d.groups, new(group))
		if err := d.transfer(n, file.ReadAt); err != nil {
			return nil, err
		}
	}
	for _, number := range []uint32{rootInode, firstInode} {
		var raw [inodeSize]byte
		if _, err := file.ReadAt(raw[:], d.inodeAt(number)); err != nil {
			return nil, err
		}
		for _, e := range extentsIn(raw[inBlocks:]) {
			for block := e.start; block < e.start+e.length; block++ {
				bitmap, mask := d.bit(block)
				*bitmap &^= mask
				if _, err := file.WriteAt(zeros[:blockSize], block*blockSize); err != nil {
					return nil, err
				}
			}
		}
	}
	return d, nil
}

// transfer reads or writes a group's descriptor and bitmaps.
func (d *disk) transfer(n int, do func([]byte, int64) (int, error)) error {
	g := d.groups[n]
	_, err := do(g.descriptor[:], descriptorAt(n))
	if err == nil {
		_, err = do(g.blocks[:], g.at(gdBlockBitmap))
	}
	if err == nil {
		_, err = do(g.inodes[:], g.at(gdInodeBitmap))
	}
	if err != nil {
		return fmt.Errorf("group %d: %w", n, err)
	}
	return nil
}

func (d *disk) inodeAt(number uint32) int64 {
	return d.groups[(number-1)/InodesPerGroup].at(gdInodeTable) + int64((number-1)%InodesPerGroup)*inodeSize
}

func (d *disk) bit(block int64) (bitmap *byte, mask byte) {
	return &d.groups[block/blocksPerGroup].blocks[block%blocksPerGroup/8], 1 << (block % 8)
}

// allocate takes the next free blocks.
func (d *disk) allocate(count int64) (extents []extent, err error) {
	for taken := int64(0); taken < count; d.next++ {
		if d.next >= int64(len(d.groups))*blocksPerGroup {
			return nil, errors.New("the filesystem was made too small")
		}
		bitmap, mask := d.bit(d.next)
		if *bitmap&mask != 0 {
			continue
		}
		*bitmap |= mask
		if n := len(extents) - 1; n >= 0 && extents[n].start+extents[n].length == d.next && extents[n].length < maxExtent {
			extents[n].length++
		} else {
			extents = append(extents, extent{logical: taken, start: d.next, length: 1})
		}
		taken++
	}
	return extents, nil
}

func (d *disk) putInode(in *inode, raw []byte) error {
	g, index := d.groups[(in.number-1)/InodesPerGroup], (in.number-1)%InodesPerGroup
	if g.inodes[index/8] |= 1 << (index % 8); in.IsDir() {
		g.folders++
	}
	_, err := d.file.WriteAt(raw, d.inodeAt(in.number))
	return err
}

// flush writes the bitmaps and their counts. tune2fs brings the backups up to date.
func (d *disk) flush() error {
	var freeBlocks, freeInodes uint32
	for n, g := range d.groups {
		blocks, inodes := countFree(g.blocks[:]), countFree(g.inodes[:InodesPerGroup/8])
		freeBlocks, freeInodes = freeBlocks+uint32(blocks), freeInodes+uint32(inodes)
		le.PutUint16(g.descriptor[gdFreeBlocks:], blocks)
		le.PutUint16(g.descriptor[gdFreeInodes:], inodes)
		le.PutUint16(g.descriptor[gdFolders:], g.folders)
		if err := d.transfer(n, d.file.WriteAt); err != nil {
			return err
		}
	}
	le.PutUint32(d.superblock[sbFreeBlocks:], freeBlocks)
	le.PutUint32(d.superblock[sbFreeInodes:], freeInodes)
	_, err := d.file.WriteAt(d.superblock[:], superblockAt)
	return err
}

func countFree(bitmap []byte) (free uint16) {
	for _, b := range bitmap {
		free += uint16(bits.OnesCount8(^b))
	}
	return free
}
