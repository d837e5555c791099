package examine_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/examine"
	"github.com/sandstate/sandstate/internal/vmm/vmmtest"
	"github.com/sandstate/sandstate/objectstore"
)

// BenchmarkLargeTrees times whole examinations, boot included, of disks that
// hold a hundred small files in each folder.
func BenchmarkLargeTrees(b *testing.B) {
	w := emptyWorld(b)
	boot := vmmtest.Image(b, w.launcher.Store, w.assets)
	for _, files := range []int{100, 10_000, 100_000} {
		tree, disk := b.TempDir(), filepath.Join(b.TempDir(), "disk")
		format := func() objectstore.Blob {
			require.NoError(b, os.RemoveAll(disk))
			command(b, "mke2fs", "-q", "-t", "ext4", "-b", "4096", "-d", tree, disk, fmt.Sprint(64+files/40, "M"))
			return vmmtest.Import(b, w.launcher.Store, disk)
		}
		write := func(text string) {
			for n := range files {
				folder := filepath.Join(tree, strconv.Itoa(n/100))
				require.NoError(b, os.MkdirAll(folder, 0o755))
				path := filepath.Join(folder, strconv.Itoa(n))
				require.NoError(b, os.WriteFile(path, []byte(text), 0o644))
				require.NoError(b, os.Chtimes(path, time.Time{}, time.Unix(int64(text[0]), 0)))
			}
		}
		write("old")
		before := format()
		command(b, "debugfs", "-w", "-R", "sif /0/0 mode 0100600", disk)
		oneChanged := vmmtest.Import(b, w.launcher.Store, disk)
		write("new")
		allChanged := format()

		diff := func(name string, before, after objectstore.Blob, want int) {
			b.Run(fmt.Sprint(files, "/", name), func(b *testing.B) {
				for b.Loop() {
					changes := 0
					require.NoError(b, examine.Diff(b.Context(), w.launcher, boot, before, after, func(examine.Change) error {
						changes++
						return nil
					}))
					require.Equal(b, want, changes)
				}
			})
		}
		diff("OneChanged", before, oneChanged, 1)
		diff("AllAdded", objectstore.Blob{}, before, files+files/100)
		diff("AllChangedButNotInSize", before, allChanged, files)
		b.Run(fmt.Sprint(files, "/Check"), func(b *testing.B) {
			boot.Disks = []objectstore.Blob{before}
			for b.Loop() {
				problems, err := examine.Filesystems(b.Context(), w.launcher, boot)
				require.NoError(b, err)
				require.Empty(b, problems)
			}
		})
	}
}
