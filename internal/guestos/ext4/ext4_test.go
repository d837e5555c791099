package ext4

import (
	"archive/tar"
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/internal/rootfs"
)

// Regular files hold their own name.
func file(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644} }

func link(kind byte, name, target string) tar.Header {
	return tar.Header{Typeflag: kind, Name: name, Linkname: target, Mode: 0o777}
}

func extract(t *testing.T, entries ...tar.Header) (*Tree, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, h := range entries {
		if h.Typeflag == tar.TypeReg {
			h.Size = int64(len(h.Name))
		}
		require.NoError(t, w.WriteHeader(&h))
		_, err := w.Write([]byte(h.Name)[:h.Size])
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	tree, err := NewTree(filepath.Join(t.TempDir(), "tree"))
	require.NoError(t, err)
	t.Cleanup(tree.Close)
	return tree, tree.Extract(&archive)
}

// build makes an image that passes e2fsck, and returns a way to ask debugfs about it.
func build(t *testing.T, entries ...tar.Header) (ask func(request string) string) {
	tree, err := extract(t, entries...)
	require.NoError(t, err)
	return write(t, tree)
}

func write(t *testing.T, tree *Tree) (ask func(request string) string) {
	// e2fsck must find nothing to mend even before it has had its turn.
	unchecked, err := rootfs.TempFile(t.TempDir())
	require.NoError(t, err)
	defer unchecked.Close()
	require.NoError(t, tree.writeUnchecked(t.Context(), unchecked))
	check := tool.Command(t.Context(), "", "e2fsck", "-fn", "/proc/self/fd/3")
	check.ExtraFiles = []*os.File{unchecked}
	report, _, err := tool.Run(t.Context(), check)
	require.NoError(t, err, report)
	require.NotContains(t, report, "? no")

	image := filepath.Join(t.TempDir(), "image?")
	require.NoError(t, tree.WriteImage(t.Context(), image))
	require.NoError(t, os.Rename(image, image[:len(image)-1]))
	image = image[:len(image)-1]
	run := func(name string, args ...string) string {
		out, _, err := tool.Run(t.Context(), tool.Command(t.Context(), "", name, append(args, image)...))
		require.NoError(t, err, out)
		return strings.Join(strings.Fields(out), " ")
	}
	run("e2fsck", "-fn")
	return func(request string) string { return run("debugfs", "-R", request) }
}

func TestAttributesReachTheImage(t *testing.T) {
	program := file(`./locked/a "b" #c`)
	program.Mode, program.Uid, program.Gid, program.ModTime = 0o4751, 70000, 42, time.Unix(0x12345678, 0)
	program.PAXRecords = map[string]string{"SCHILY.xattr.user.note": "hello"}
	ask := build(t,
		tar.Header{Typeflag: tar.TypeDir, Name: "locked/", Mode: 0},
		program,
		link(tar.TypeLink, "implied/twin", program.Name),
		tar.Header{Typeflag: tar.TypeFifo, Name: "pipe", Mode: 0o622},
		tar.Header{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3},
	)
	for _, want := range []string{"Mode: 04751", "User: 70000 Group: 42", "Links: 2", "mtime: 0x12345678", `user.note (5) = "hello"`} {
		require.Contains(t, ask("stat /implied/twin"), want)
	}
	require.Contains(t, ask("stat /locked"), "Mode: 0000")
	require.Contains(t, ask("stat /implied"), "Mode: 0755")
	require.Contains(t, ask("stat /"), "User: 0 Group: 0")
	require.Contains(t, ask("stat /pipe"), "Type: FIFO Mode: 0622")
	require.NotContains(t, ask("ls /"), "null")
}

func TestEntriesStayInsideTheImage(t *testing.T) {
	outside := t.TempDir()
	victim := filepath.Join(outside, "victim")
	require.NoError(t, os.WriteFile(victim, []byte("untouched"), 0o600))
	up := strings.Repeat("../", 20)
	ask := build(t,
		file(outside+"/absolute"),
		file(up+outside+"/dots"),
		link(tar.TypeSymlink, "abs", outside), file("abs/through"),
		link(tar.TypeSymlink, "rel", up+outside), file("rel/victim"),
		link(tar.TypeSymlink, "over", victim), file("over"),
	)
	for _, name := range []string{"absolute", "dots", "through", "victim"} {
		require.Contains(t, ask("cat "+outside+"/"+name), name)
	}
	require.Equal(t, "over", ask("cat /over"))

	_, err := extract(t, link(tar.TypeLink, "stolen", victim))
	require.ErrorIs(t, err, os.ErrNotExist)

	left, err := os.ReadDir(outside)
	require.NoError(t, err)
	require.Len(t, left, 1)
	data, err := os.ReadFile(victim)
	require.NoError(t, err)
	require.Equal(t, "untouched", string(data))
}

func TestImpossibleEntriesAreRefused(t *testing.T) {
	for want, entries := range map[string][]tar.Header{
		"is a directory":  {file("a/b"), link(tar.TypeLink, "c", "a")},
		"too long":        {file(strings.Repeat("n", 256))},
		"symbolic links":  {link(tar.TypeSymlink, "loop", "loop"), file("loop/a")},
		"not a directory": {file("a"), file("a/b")},
		"root must be":    {link(tar.TypeSymlink, "..", "/")},
	} {
		_, err := extract(t, entries...)
		require.ErrorContains(t, err, want)
	}
}

func TestMoreFilesThanOneGroupHoldsFit(t *testing.T) {
	var entries []tar.Header
	for i := range InodesPerGroup {
		entries = append(entries, link(tar.TypeSymlink, fmt.Sprintf("%d/%d", i/100, i), "x"))
	}
	require.Contains(t, build(t, entries...)("stats -h"), fmt.Sprint("Inodes per group: ", InodesPerGroup))
}

func TestNamesStayText(t *testing.T) {
	ask := build(t, file("a\nwrite x b"), file("\xff\"\r"), file(strings.Repeat("n", 255)))
	listing := ask("ls -p /")
	for _, want := range []string{"/a write x b/", "/\xff\" /", strings.Repeat("n", 255)} {
		require.Contains(t, listing, want)
	}
	require.Empty(t, ask("stat /b"))
}

func TestLinksTimesAndExtendedAttributes(t *testing.T) {
	const acl = "\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\x07\x00\x00\x00" +
		"\x04\x00\x04\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff"
	rich := file("rich")
	rich.Format, rich.ModTime = tar.FormatPAX, time.Unix(1<<32+5, 1)
	rich.PAXRecords = map[string]string{
		"SCHILY.xattr.user.é": "1", "SCHILY.xattr.security.note": "22222", "SCHILY.xattr.user.empty": "",
		"SCHILY.xattr.system.posix_acl_access": acl, "SCHILY.xattr.com.apple.provenance": "x",
	}
	labelled := link(tar.TypeSymlink, "labelled", "x")
	labelled.PAXRecords = map[string]string{"SCHILY.xattr.security.selinux": "label"}
	short, long := strings.Repeat("s", 59), strings.Repeat("l", 60)
	ask := build(t, rich, labelled, link(tar.TypeSymlink, "short", short), link(tar.TypeSymlink, "long", long), file("lost+found/kept"))
	for _, want := range []string{"mtime: 0x00000005:00000005", `c3 a9 (1) = "1"`, `security.note (5) = "22222"`, "user.empty (0)", "system.posix_acl_access (28)"} {
		require.Contains(t, ask("stat /rich"), want)
	}
	require.NotContains(t, ask("stat /rich"), "apple")
	require.Contains(t, ask("stat /labelled"), `Fast link dest: "x"`)
	require.Contains(t, ask("stat /short"), short)
	require.Equal(t, long, ask("cat /long"))
	require.Equal(t, "lost+found/kept", ask("cat /lost+found/kept"))

	rich.PAXRecords = map[string]string{"SCHILY.xattr.user.big": strings.Repeat("x", blockSize)}
	tree, err := extract(t, rich)
	require.NoError(t, err)
	require.ErrorContains(t, tree.WriteImage(t.Context(), filepath.Join(t.TempDir(), "image")), `cannot hold "/rich"`)
}

func TestLargeFolderIsIndexed(t *testing.T) {
	tree, err := extract(t)
	require.NoError(t, err)
	for i := range 3000 {
		require.NoError(t, tree.Add(&tar.Header{Typeflag: tar.TypeFifo, Name: fmt.Sprint("many/", i)}, nil))
	}
	require.Contains(t, write(t, tree)("htree /many"), "Root node dump")
}

func TestImageHasChecksumsAndNothingLeftToInitialize(t *testing.T) {
	tree, err := extract(t, file("a"))
	require.NoError(t, err)
	image := filepath.Join(t.TempDir(), "image")
	require.NoError(t, tree.WriteImage(t.Context(), image))
	out, _, err := tool.Run(t.Context(), tool.Command(t.Context(), "", "dumpe2fs", image))
	require.NoError(t, err)
	require.Contains(t, out, "metadata_csum")
	require.Contains(t, out, "ITABLE_ZEROED", "or every guest would write the inode tables out")
}

type zeroReader struct{}

func (zeroReader) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestFileAcrossManyGroups(t *testing.T) {
	content := func() io.Reader {
		random := rand.NewChaCha8([32]byte{})
		var parts []io.Reader
		for range 5 {
			parts = append(parts, io.LimitReader(zeroReader{}, groupSize), io.LimitReader(random, 5000))
		}
		return io.MultiReader(parts...)
	}
	tree, err := extract(t)
	require.NoError(t, err)
	require.NoError(t, tree.Add(&tar.Header{Typeflag: tar.TypeReg, Name: "big"}, content()))
	image := filepath.Join(t.TempDir(), "image")
	require.NoError(t, tree.WriteImage(t.Context(), image))
	out, _, err := tool.Run(t.Context(), tool.Command(t.Context(), "", "debugfs", "-R", "stat /big", image))
	require.NoError(t, err)
	require.Contains(t, out, "ETB0", "the extents do not fit in the inode")

	want, got := crc32.NewIEEE(), crc32.NewIEEE()
	_, err = io.Copy(want, content())
	require.NoError(t, err)
	cat := tool.Command(t.Context(), "", "debugfs", "-R", "cat /big", image)
	cat.Stdout = got
	_, _, err = tool.Run(t.Context(), cat)
	require.NoError(t, err)
	require.Equal(t, want.Sum32(), got.Sum32())
}
