// Package ext4 makes root disk images without privileges.
//
// mke2fs makes an empty filesystem, and this package writes the files into it.
// (mke2fs -d and debugfs search a folder for each of its entries, which takes
// minutes on a large one.) tune2fs then adds the checksums, and e2fsck checks
// the whole and indexes its folders.
package ext4

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/internal/rootfs"
)

const (
	mib       = 1 << 20
	blockSize = 4096
	groupSize = 128 * mib
	inodeSize = 256
	// InodesPerGroup is one inode for each 16 KiB. Growing a file system adds
	// groups like those it has, so this must hold for a partial group too.
	InodesPerGroup = 8192
)

// Config replaces the machine's mke2fs.conf, whose defaults may be newer
// than the guest's kernel. meta_bg lets the file system grow to any size
// without reserved descriptor blocks, which growing would have to write in
// every backup group. Large flex groups keep the bitmaps it writes few.
const Config = `[defaults]
	base_features = sparse_super,large_file,filetype,dir_index,ext_attr
	default_mntopts = acl,user_xattr
	enable_periodic_fsck = 0
[fs_types]
	ext4 = {
		features = has_journal,extent,huge_file,flex_bg,meta_bg,metadata_csum,64bit,dir_nlink,extra_isize
		flex_bg_size = 64
	}
	default = {
	}
`

// Tree is the contents of an image in the making.
type Tree struct {
	*rootfs.Tree
	dir string
}

// NewTree returns an empty tree. It keeps files that have no name in the folder
// dir, which it creates if need be.
func NewTree(dir string) (*Tree, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	tree, err := rootfs.New(dir)
	return &Tree{tree, dir}, err
}

// WriteImage is [Tree.Write] to a new file.
func (t *Tree) WriteImage(ctx context.Context, image string) error {
	f, err := os.OpenFile(image, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	return errors.Join(t.Write(ctx, f), f.Close())
}

// Write makes an empty file into a sparse image of the tree, as a filesystem
// with little free space that a guest grows at boot.
func (t *Tree) Write(ctx context.Context, image *os.File) error {
	if err := t.writeUnchecked(ctx, image); err != nil {
		return err
	}
	if err := run(ctx, "tune2fs", image, nil, "-O", "metadata_csum"); err != nil {
		return fmt.Errorf("add checksums: %w", err)
	}
	const changed = 1
	err := run(ctx, "e2fsck", image, nil, "-f", "-p", "-D")
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() != changed) {
		return fmt.Errorf("check the filesystem: %w", err)
	}
	return nil
}

func (t *Tree) writeUnchecked(ctx context.Context, image *os.File) error {
	if err := t.Folder("lost+found", 0o700); err != nil {
		return err
	}
	p, err := makePlan(t.Tree)
	if err != nil {
		return err
	}
	if err := t.format(ctx, image, p.blocks*blockSize, int64(len(p.inodes))+firstInode); err != nil {
		return fmt.Errorf("make the filesystem: %w", err)
	}
	d, err := openDisk(image)
	if err != nil {
		return err
	}
	for _, in := range p.inodes {
		if err := d.write(ctx, p, in); err != nil {
			return err
		}
	}
	return d.flush()
}

// Folder makes name a folder of root's, unless it is a folder already. A link to
// one will not do.
func (t *Tree) Folder(name string, mode int64) error {
	if t.Lookup(name).IsDir() {
		return nil
	}
	t.Remove(name)
	return t.Add(&tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode, ModTime: time.Now()}, nil)
}

func (t *Tree) format(ctx context.Context, image *os.File, used, inodes int64) error {
	journal := int64(16 * mib)
	if used > 64*mib {
		journal *= 2
	}
	size := roundUp(used+used/8+journal+16*mib, 16*mib)
	size = max(size, (inodes+inodes/8)/InodesPerGroup*groupSize+32*mib)
	groups := roundUp(size, groupSize) / groupSize

	config, err := rootfs.TempFile(t.dir)
	if err != nil {
		return err
	}
	defer func() { _ = config.Close() }()
	if _, err := config.WriteString(Config); err != nil {
		return err
	}
	if err := image.Truncate(size); err != nil {
		return err
	}
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	return run(ctx, "mke2fs", image, config, "-q", "-F", "-t", "ext4", "-T", "default", "-m", "0", "-O", "^metadata_csum",
		"-b", number(blockSize), "-I", number(inodeSize), "-N", number(groups*InodesPerGroup),
		"-J", "size="+number(journal/mib), "-E", "lazy_itable_init=0,lazy_journal_init=1")
}

// run has one of e2fsprogs work on an image, which may have no name.
func run(ctx context.Context, program string, image, config *os.File, args ...string) error {
	cmd := tool.Command(ctx, "/", program, append(args, "/proc/self/fd/3")...)
	cmd.ExtraFiles = []*os.File{image, config}
	cmd.Env = append(cmd.Env, "MKE2FS_CONFIG=/proc/self/fd/4", "E2FSCK_CONFIG=/dev/null", "E2FSPROGS_UNDO_DIR=none")
	out, _, err := tool.Run(ctx, cmd)
	if err != nil && out != "" {
		err = fmt.Errorf("%w\n%s", err, tool.LastLines(out))
	}
	return err
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

func blocksIn(bytes int64) int64 { return roundUp(bytes, blockSize) / blockSize }
