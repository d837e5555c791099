package ext4

import (
	"archive/tar"
	"path"

	"github.com/sandstate/sandstate/internal/rootfs"
	"github.com/sandstate/sandstate/schemas"
)

const (
	rootInode = 2
	// firstInode is the first that is not reserved. mke2fs gives it to lost+found.
	firstInode = 11
	maxLinks   = 65000
	// direntHead precedes a name, and direntTail is room for a block's checksum.
	direntHead, direntTail = 8, 12
)

// kinds gives each type of file its bits in a mode, and its code in a folder.
var kinds = map[byte]struct {
	mode uint16
	code byte
}{
	tar.TypeReg: {0o100000, 1}, tar.TypeDir: {0o040000, 2}, tar.TypeFifo: {0o010000, 5}, tar.TypeSymlink: {0o120000, 7},
}

type inode struct {
	*rootfs.File
	number, links uint32
	// parent and name are of its first link.
	parent *inode
	name   string
}

func (in *inode) path() string {
	if in.number == rootInode {
		return "/"
	}
	return path.Join(in.parent.path(), in.name)
}

func (in *inode) refuse(why any) error {
	return schemas.Errorf(schemas.CodeInvalid, "ext4 cannot hold %.200q: %v", in.path(), why)
}

// plan numbers the files of a tree, and counts the blocks that they need.
type plan struct {
	tree   *rootfs.Tree
	inodes []*inode
	of     map[*rootfs.File]*inode
	blocks int64
}

func makePlan(tree *rootfs.Tree) (*plan, error) {
	root := &inode{File: tree.Root(), number: rootInode, links: 1}
	root.parent = root
	p := &plan{tree: tree, inodes: []*inode{root}, of: map[*rootfs.File]*inode{root.File: root}}
	return p, p.add(root)
}

// add keeps the files of one folder side by side.
func (p *plan) add(folder *inode) error {
	var below []*inode
	for name, f := range folder.Children() {
		in := p.of[f]
		if in == nil {
			in = &inode{File: f, number: uint32(firstInode + len(p.inodes) - 1), parent: folder, name: name}
			p.of[f], p.inodes = in, append(p.inodes, in)
			p.blocks += blocksIn(f.Size+int64(len(f.Target))) + int64(min(len(f.Xattrs), 1))
		}
		if in.links++; in.links > maxLinks {
			return in.refuse("it has more than 65000 hard links")
		}
		if f.IsDir() {
			below = append(below, in)
		}
	}
	if folder.links += 1 + uint32(len(below)); folder.links > maxLinks {
		folder.links = 1 // which stands for many
	}
	p.blocks += 2 * blocksIn(int64(len(p.listing(folder)))) // an index spreads the entries out
	for _, in := range below {
		if err := p.add(in); err != nil {
			return err
		}
	}
	return nil
}

// listing returns the blocks of a folder.
func (p *plan) listing(folder *inode) []byte {
	var out []byte
	last := 0
	// A block's last entry reaches to its end.
	finish := func() {
		out = append(out, make([]byte, blockSize-len(out)%blockSize)...)
		le.PutUint16(out[last+4:], uint16(len(out)-last))
	}
	add := func(name string, in *inode) {
		size := int(roundUp(int64(direntHead+len(name)), 4))
		if len(out)%blockSize+size > blockSize-direntTail {
			finish()
		}
		last, out = len(out), append(out, make([]byte, size)...)
		le.PutUint32(out[last:], in.number)
		le.PutUint16(out[last+4:], uint16(size))
		out[last+6], out[last+7] = byte(len(name)), kinds[in.Type].code
		copy(out[last+direntHead:], name)
	}
	add(".", folder)
	add("..", folder.parent)
	for name, f := range folder.Children() {
		add(name, p.of[f])
	}
	finish()
	return out
}
