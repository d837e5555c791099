package ext4

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/internal/guestos/tool"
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

// WriteImage writes the tree to a new sparse file, as a file system with
// little free space that a guest grows at boot. It keeps scratch files beside it.
func (t *Tree) WriteImage(ctx context.Context, image string) error {
	scratch, err := os.MkdirTemp(filepath.Dir(image), "mkfs")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	s := script{dir: scratch}
	var used, inodes int64
	err = filepath.WalkDir(t.root.Name(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		used += roundUp(max(info.Size(), 1), blockSize)
		inodes++
		name, err := filepath.Rel(t.root.Name(), path)
		if err != nil {
			return err
		}
		return s.set(name, info, t.attrs[name])
	})
	if err != nil {
		return err
	}
	if err := t.mkfs(ctx, scratch, image, used, inodes); err != nil {
		return err
	}
	return s.run(ctx, image)
}

func (t *Tree) mkfs(ctx context.Context, scratch, image string, used, inodes int64) error {
	journal := int64(16 * mib)
	if used > 64*mib {
		journal *= 2
	}
	size := roundUp(used+used/8+journal+16*mib, 16*mib)
	size = max(size, (inodes+inodes/8)/InodesPerGroup*groupSize+32*mib)
	groups := roundUp(size, groupSize) / groupSize

	config := filepath.Join(scratch, "mke2fs.conf")
	if err := errors.Join(os.WriteFile(config, []byte(Config), 0o600), os.WriteFile(image, nil, 0o644), os.Truncate(image, size)); err != nil {
		return err
	}
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	cmd := tool.Command(ctx, scratch, "mke2fs", "-q", "-F", "-t", "ext4", "-T", "default", "-m", "0",
		"-b", number(blockSize), "-I", number(inodeSize), "-N", number(groups*InodesPerGroup),
		"-J", "size="+number(journal/mib), "-E", "lazy_itable_init=0,lazy_journal_init=1,no_copy_xattrs",
		"-d", t.root.Name(), image)
	cmd.Env = append(cmd.Env, "MKE2FS_CONFIG="+config)
	if _, _, err := tool.Run(ctx, cmd); err != nil {
		return fmt.Errorf("make the file system: %w", err)
	}
	return nil
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// checkName refuses what would not fit on one line of a debugfs script, whose
// lines hold 8 KiB.
func checkName(name string) error {
	if strings.ContainsAny(name, "\n\r") {
		return errors.New("a name with a line break is not supported")
	}
	if len(quote(name)) > 4000 {
		return errors.New("the name is too long")
	}
	return nil
}
