package compare

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// trees runs a script in a folder, and then another in a copy of it.
func trees(t *testing.T, before, change string) Trees {
	dir := t.TempDir()
	cmd := exec.Command("sh", "-ec", "mkdir a; cd a\n"+before+"\ncp -a ../a ../b; cd ../b\n"+change)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return Trees{Before: filepath.Join(dir, "a"), After: filepath.Join(dir, "b")}
}

// walk returns the changes as they come out of a stream.
func walk(t require.TestingT, trees Trees) (lines []string) {
	var stream bytes.Buffer
	require.NoError(t, trees.Walk(Encode(&stream)))
	require.NoError(t, Decode(&stream, func(c Change) error {
		lines = append(lines, fmt.Sprintf("%c%c %s", c.Kind, c.Type, c.Path))
		return nil
	}))
	return lines
}

func TestWalkGoesByContentsAndFollowsNoLink(t *testing.T) {
	require.Equal(t, []string{
		"cd /", "af /d/new", "af /d.new", "cl /link", "cf /mode", "ao /pipe", "al /root", "cf /text",
		"cd /was-file", "af /was-file/in", "cl /was-folder", "rf /was-folder/in",
	}, walk(t, trees(t,
		`mkdir d was-folder lost+found; touch was-file was-folder/in; echo 1 | tee mode text touched; ln -s one link`,
		`touch d/new d.new touched lost+found/1; chmod 701 . mode; mkfifo pipe; ln -s / root; ln -sfn two link
		echo 2 >text; touch -r ../a/text text
		rm -r was-*; mkdir was-file; touch was-file/in; ln -s d was-folder`)))
}

func TestAnUntouchedFolderIsStillSearched(t *testing.T) {
	defer func(old int) { listingBudget = old }(listingBudget)
	listingBudget = 500
	tr := trees(t, "mkdir d; (cd d; touch $(seq 100 199))", "")
	tr.After = tr.Before
	var folder unix.Stat_t
	require.NoError(t, unix.Stat(filepath.Join(tr.Before, "d"), &folder))
	asked := map[uint64]bool{}
	tr.Untouched = func(inode uint64) bool {
		asked[inode] = true
		return inode == folder.Ino
	}
	require.Empty(t, walk(t, tr))
	require.Len(t, asked, 101)
}

func TestHolesEqualZerosAndAreNotRead(t *testing.T) {
	tr := trees(t, `truncate -s 100G filled marked; echo x | dd of=erased bs=1M seek=3; truncate -s 100G erased`,
		`dd if=/dev/zero of=filled bs=4k seek=9999 count=1 conv=notrunc
		echo x | dd of=marked bs=1M seek=90000 conv=notrunc
		rm erased; truncate -s 100G erased`)
	pieces := 0
	tr.Progress = func() { pieces++ }
	require.Equal(t, []string{"cf /erased", "cf /marked"}, walk(t, tr))
	require.Less(t, pieces, 100)
}

func TestAFolderLargerThanTheBudgetIsListedWhole(t *testing.T) {
	defer func(old int) { listingBudget = old }(listingBudget)
	listingBudget = 500
	var want []string
	for n := 100; n < 400; n++ {
		if n < 200 {
			want = append(want, fmt.Sprint("rf /", n))
		} else if n >= 300 {
			want = append(want, fmt.Sprint("af /", n))
		}
	}
	require.Equal(t, want, walk(t, trees(t, "touch $(seq 100 299)", "rm 1??; touch $(seq 300 399)")))
}

func TestPathsEndAtTheLimit(t *testing.T) {
	dir, name := t.TempDir(), strings.Repeat("n", maxName)
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	const fit = MaxPath / (1 + maxName)
	require.NoError(t, root.MkdirAll(strings.Repeat(name+"/", fit+2), 0o700))
	require.Len(t, walk(t, Trees{After: dir}), fit)
	require.Equal(t, []string{"cd " + strings.Repeat("/"+name, fit)}, walk(t, Trees{Before: dir, After: dir}), "what was not looked at may differ")
}

func TestStreamsThatNoWalkGivesAreRefused(t *testing.T) {
	encode := func(paths ...string) string {
		var stream strings.Builder
		write := Encode(&stream)
		for _, path := range paths {
			require.NoError(t, write(Change{Path: path, Kind: Added, Type: File}))
		}
		return stream.String()
	}
	for stream, why := range map[string]string{
		encode("a"):            "not clean",
		encode("/a/../b"):      "not clean",
		encode("/a/"):          "not clean",
		encode("/a\x00"):       "not clean",
		encode("/a", "/a"):     "out of order",
		encode("/a.b", "/a/b"): "out of order",
		encode("/" + strings.Repeat("a", MaxPath)): "out of range",
		encode("/abc")[:7]:                         "cut short",
		"af\x00\x01\x01/":                          "out of range",
		"af" + strings.Repeat("\xff", 20):          "out of range",
		"xf\x00\x00\x01/":                          "no known kind",
		"ax\x00\x00\x01/":                          "no known type",
	} {
		err := Decode(strings.NewReader(stream), func(Change) error { return nil })
		require.ErrorIs(t, err, ErrMalformed)
		require.ErrorContains(t, err, why)
	}
}

// A snapshot keeps its agent, so hosts must go on reading these bytes.
const golden = "ad\x00\x00\x02/a" + "cf\xac\x02\x02\x02/b" + "rl\x01\x01\x01\xff"

func TestTheStreamIsAPermanentFormat(t *testing.T) {
	var changes []Change
	var again strings.Builder
	write := Encode(&again)
	require.NoError(t, Decode(strings.NewReader(golden), func(c Change) error {
		changes = append(changes, c)
		return write(c)
	}))
	require.Equal(t, []Change{{"/a", Added, Dir, 0}, {"/a/b", Changed, File, 300}, {"/\xff", Removed, Symlink, 1}}, changes)
	require.Equal(t, golden, again.String())
}

func TestDamagedStreamsYieldOnlyCleanPaths(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stream := []byte(golden)
		for range rapid.IntRange(1, 3).Draw(t, "flips") {
			stream[rapid.IntRange(0, len(stream)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}
		err := Decode(bytes.NewReader(stream), func(c Change) error {
			require.Equal(t, filepath.Join("/", c.Path), c.Path)
			require.GreaterOrEqual(t, c.Size, int64(0))
			return nil
		})
		require.True(t, err == nil || errors.Is(err, ErrMalformed), "%v", err)
	})
}
