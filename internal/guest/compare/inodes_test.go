package compare

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestos/tool"
)

func TestSameInodesVouchesOnlyForEqualInodesInUse(t *testing.T) {
	// With 256 groups of 16 inodes, the last lie beyond the first block of descriptors.
	const perGroup, changed = 16, 3500
	for _, features := range []string{"64bit,meta_bg", "^64bit,meta_bg", "64bit,^meta_bg"} {
		dir := t.TempDir()
		run := func(program string, args ...string) {
			out, _, err := tool.Run(t.Context(), tool.Command(t.Context(), dir, program, args...))
			require.NoError(t, err, out)
		}
		disk := func(name string, size int) *os.File {
			run("mke2fs", "-q", "-t", "ext4", "-O", "^resize_inode,^has_journal,^metadata_csum,"+features, "-b", "4096", "-I", "256",
				"-g", "256", "-N", fmt.Sprint(256*perGroup), "-E", "nodiscard", name, "256M")
			var script []byte
			for _, inode := range []int{20, changed - 1, changed, changed + 1} {
				script = fmt.Appendf(script, "sif <%d> mode 0100644\nsif <%[1]d> links_count 1\n", inode)
			}
			require.NoError(t, os.WriteFile(filepath.Join(dir, "script"), fmt.Appendf(script, "sif <%d> size %d\n", changed, size), 0o600))
			run("debugfs", "-w", "-f", "script", name)
			f, err := os.Open(filepath.Join(dir, name))
			require.NoError(t, err)
			t.Cleanup(func() { f.Close() })
			return f
		}
		before := disk("before", 1)
		same := SameInodes(before, disk("after", 2))
		for inode, want := range map[uint64]bool{20: true, 21: false, changed - 1: true, changed: false, changed + 1: true, 0: false, 1 << 31: false} {
			require.Equal(t, want, same(inode), "inode %d with %s", inode, features)
		}
		require.Nil(t, SameInodes(before, bytes.NewReader(make([]byte, 4096))))
	}
}
