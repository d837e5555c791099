package ext4

import (
	"archive/tar"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestos/tool"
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
	image := filepath.Join(t.TempDir(), "image")
	require.NoError(t, tree.WriteImage(t.Context(), image))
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
		"line break":      {file("a\nwrite /etc/passwd b")},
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
