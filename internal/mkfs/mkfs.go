// Package mkfs makes the empty filesystem of a new volume.
package mkfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// The sizes that a volume can be made with. It can grow from any to MaxSize.
const (
	MinSize = 16 * mib
	MaxSize = 1 << 40
)

const (
	mib       = 1 << 20
	blockSize = objectstore.PageSize
	groupSize = 128 * mib
	// inodesPerGroup is one inode for each 16 KiB. Growing a filesystem adds
	// groups like those it has, so this must hold for a partial group too.
	inodesPerGroup = 8192
	// leastGroup is room for a last group's own tables. mke2fs would drop one
	// that lacks it, and share out its inodes among the others.
	leastGroup = 4 * mib
)

// config replaces the machine's mke2fs.conf, whose defaults may be newer than
// the guest's kernel. meta_bg lets the filesystem grow to any size without
// reserved descriptor blocks.
const config = `[defaults]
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

// Volume stores an empty ext4 filesystem as a blob of size bytes, a whole number
// of 4 KiB blocks. owner is as for [objectstore.Store.Put]. It needs mke2fs, and
// a temporary folder that can hold a sparse file of that size.
func Volume(ctx context.Context, store *objectstore.Store, owner string, size int64) (objectstore.Blob, error) {
	if size < MinSize || size > MaxSize || size%blockSize != 0 {
		return objectstore.Blob{}, schemas.Errorf(schemas.CodeInvalid, "a volume's size must be a multiple of 4 KiB from 16 MiB to 1 TiB, not %d bytes", size)
	}
	if _, err := tool.Find("mke2fs"); err != nil {
		return objectstore.Blob{}, schemas.Errorf(schemas.CodeUnavailable, "this host needs the program mke2fs to make a volume: install the package e2fsprogs")
	}
	scratch, err := os.MkdirTemp("", "sandstate-mkfs")
	if err != nil {
		return objectstore.Blob{}, fmt.Errorf("make the filesystem: %w", err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	image, err := format(ctx, scratch, size)
	if err != nil {
		return objectstore.Blob{}, fmt.Errorf("make the filesystem: %w", err)
	}
	defer func() { _ = image.Close() }()
	return store.Import(ctx, owner, image, size, nil)
}

// format makes the filesystem in a sparse file in dir. The inode tables and the
// journal stay holes.
func format(ctx context.Context, dir string, size int64) (*os.File, error) {
	image, configFile := filepath.Join(dir, "image"), filepath.Join(dir, "mke2fs.conf")
	if err := errors.Join(os.WriteFile(configFile, []byte(config), 0o600), os.WriteFile(image, nil, 0o600), os.Truncate(image, size)); err != nil {
		return nil, err
	}
	if size%groupSize < leastGroup {
		size -= size % groupSize
	}
	groups := (size + groupSize - 1) / groupSize
	// All of a journal gets stored in time, so it is smaller than mke2fs would make it.
	journal := min(max(size/64, 4*mib), 32*mib)
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	cmd := tool.Command(ctx, dir, "mke2fs", "-q", "-F", "-t", "ext4", "-T", "default", "-m", "0",
		"-b", number(blockSize), "-I", "256", "-N", number(groups*inodesPerGroup), "-J", "size="+number(journal/mib),
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0", "image", number(size/blockSize))
	cmd.Env = append(cmd.Env, "MKE2FS_CONFIG=mke2fs.conf")
	if _, _, err := tool.Run(ctx, cmd); err != nil {
		return nil, err
	}
	return os.Open(image)
}
