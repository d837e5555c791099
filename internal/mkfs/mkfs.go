// Package mkfs makes the empty filesystem of a new volume.
package mkfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sandstate/sandstate/internal/guestos/ext4"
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
	// leastGroup is room for a last group's own tables. mke2fs would drop one
	// that lacks it, and share out its inodes among the others.
	leastGroup = 4 * mib
)

// Volume stores an empty ext4 filesystem as a blob of size bytes, a whole number
// of 4 KiB blocks. owner is as for [objectstore.Store.Put]. It needs mke2fs, and
// a temporary folder that can hold a sparse file of that size.
func Volume(ctx context.Context, store *objectstore.Store, owner string, size int64) (objectstore.Blob, error) {
	if size < MinSize || size > MaxSize || size%blockSize != 0 {
		return objectstore.Blob{}, schemas.Errorf(schemas.CodeInvalid, "a volume's size must be a multiple of 4 KiB from 16 MiB to 1 TiB, not %d bytes", size)
	}
	if _, err := tool.Find("mke2fs"); err != nil {
		return objectstore.Blob{}, schemas.Errorf(schemas.CodeIncompatible, "this host needs the program mke2fs to make a volume: install the package e2fsprogs")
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
	if err := errors.Join(os.WriteFile(configFile, []byte(ext4.Config), 0o600), os.WriteFile(image, nil, 0o600), os.Truncate(image, size)); err != nil {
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
		"-b", number(blockSize), "-I", "256", "-N", number(groups*ext4.InodesPerGroup), "-J", "size="+number(journal/mib),
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=0:0", "image", number(size/blockSize))
	cmd.Env = append(cmd.Env, "MKE2FS_CONFIG=mke2fs.conf")
	if _, _, err := tool.Run(ctx, cmd); err != nil {
		return nil, err
	}
	return os.Open(image)
}
