package rootfs

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/oci/ocitest"
	"github.com/sandstate/sandstate/schemas"
)

var file, dir, symlink, link = ocitest.File, ocitest.Dir, ocitest.Symlink, ocitest.Link

func newTree(t *testing.T) *Tree {
	tree, err := New(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(tree.Close)
	return tree
}

// describe gives each path's contents, "/" for a folder, or "-> target".
func describe(t require.TestingT, tree *Tree) map[string]string {
	all := map[string]string{}
	for name, f := range tree.All() {
		data, err := io.ReadAll(tree.Open(f))
		require.NoError(t, err)
		all[name] = map[byte]string{tar.TypeReg: string(data), tar.TypeDir: "/", tar.TypeSymlink: "-> " + f.Target}[f.Type]
	}
	delete(all, ".")
	return all
}

func TestLayers(t *testing.T) {
	type paths = map[string]string
	device := ocitest.Entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: "a"}}
	for name, c := range map[string]struct {
		lower, upper []ocitest.Entry
		want         paths
	}{
		"a whiteout hides a whole folder":       {[]ocitest.Entry{file("a/b", "1"), file("c", "2")}, []ocitest.Entry{file(".wh.a", "")}, paths{"c": "2"}},
		"a whiteout spares its own layer":       {[]ocitest.Entry{file("a/b", "1")}, []ocitest.Entry{file("a/c", "2"), file(".wh.a", "")}, paths{"a": "/", "a/c": "2"}},
		"a whiteout hides a link, not its file": {[]ocitest.Entry{file("a", "1"), symlink("b", "a")}, []ocitest.Entry{file(".wh.b", "")}, paths{"a": "1"}},
		"odd whiteouts hide nothing": {
			[]ocitest.Entry{file("a/b", "1")}, []ocitest.Entry{file("a/.wh..", ""), file("a/.wh...", ""), file("a/.wh.", ""), file("x/.wh.y", "")}, paths{"a": "/", "a/b": "1"},
		},
		"a late opaque mark spares its layer": {
			[]ocitest.Entry{file("a/old", "1"), file("a/d/old", "2")}, []ocitest.Entry{file("a/d/new", "3"), file("a/.wh..wh..opq", "")}, paths{"a": "/", "a/d": "/", "a/d/new": "3"},
		},
		"the root can be opaque":   {[]ocitest.Entry{file("a", "1")}, []ocitest.Entry{file(".wh..wh..opq", ""), file("b", "2")}, paths{"b": "2"}},
		"a file replaces a folder": {[]ocitest.Entry{file("a/b", "1")}, []ocitest.Entry{file("a", "2")}, paths{"a": "2"}},
		"a folder replaces a file": {[]ocitest.Entry{file("a", "1")}, []ocitest.Entry{dir("a"), file("a/b", "2")}, paths{"a": "/", "a/b": "2"}},
		"a device replaces a file": {[]ocitest.Entry{file("a", "1")}, []ocitest.Entry{device, link("b", "a")}, paths{}},
		"a folder replaces a link": {[]ocitest.Entry{dir("usr"), symlink("lib", "usr")}, []ocitest.Entry{dir("lib"), file("lib/a", "1")}, paths{"usr": "/", "lib": "/", "lib/a": "1"}},
		"paths lead through a link": {
			[]ocitest.Entry{file("usr/lib/old", "1"), symlink("lib", "usr/lib")}, []ocitest.Entry{file("lib/new", "2"), file("lib/.wh.old", "")},
			paths{"usr": "/", "usr/lib": "/", "usr/lib/new": "2", "lib": "-> usr/lib"},
		},
		"a hard link outlasts its target": {
			[]ocitest.Entry{file("a", "1"), link("b", "a"), file("c", "2")}, []ocitest.Entry{file("a", "3"), link("d", "c"), file(".wh.c", "")}, paths{"a": "3", "b": "1", "d": "2"},
		},
		"nothing leads above the root": {
			[]ocitest.Entry{symlink("up", "../../.."), symlink("abs", "/")}, []ocitest.Entry{file("../../a", "1"), file("/b", "2"), file("up/c", "3"), file("abs/up/d", "4"), link("e", "../../a")},
			paths{"a": "1", "b": "2", "c": "3", "d": "4", "e": "1", "up": "-> ../../..", "abs": "-> /"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			tree := newTree(t)
			require.NoError(t, tree.Apply(bytes.NewReader(ocitest.Tar(t, c.lower...))))
			require.NoError(t, tree.Apply(bytes.NewReader(ocitest.Tar(t, c.upper...))))
			require.Equal(t, c.want, describe(t, tree))
		})
	}
}

func TestTarKeepsEveryAttribute(t *testing.T) {
	e := file("a\n\"\xff/"+strings.Repeat("n", 255), "x"+strings.Repeat("\x00", 3*len(zeros)))
	e.Format, e.Mode, e.Uid, e.Gid, e.ModTime = tar.FormatPAX, 0o6751, 1<<31, 42, time.Unix(1<<33, 7)
	e.PAXRecords = map[string]string{xattrRecord + "security.capability": "\x01\x00\n\xff"}
	tree, again := newTree(t), newTree(t)
	require.NoError(t, tree.Extract(bytes.NewReader(ocitest.Tar(t, e, link("twin", e.Name), file(".wh.plain", "")))))
	var packed bytes.Buffer
	require.NoError(t, tree.WriteTar(t.Context(), &packed))
	require.NoError(t, again.Extract(&packed))

	f := again.Find("twin")
	require.Same(t, f, again.Find(e.Name))
	require.Equal(t, "6751 2147483648 42", fmt.Sprintf("%o %d %d", f.Mode, f.UID, f.GID))
	require.True(t, f.ModTime.Equal(e.ModTime))
	require.Equal(t, map[string]string{"security.capability": "\x01\x00\n\xff"}, f.Xattrs)
	require.True(t, describe(t, again)["twin"] == e.Content)
	require.True(t, again.Has(".wh.plain"), "only a layer has whiteouts")
}

func TestEveryTruncationIsNoticed(t *testing.T) {
	whole := ocitest.Tar(t, dir("a"), file("a/b", strings.Repeat("x", 700)), file("c", strings.Repeat("y", tarBlock)))
	for size := 0; size < len(whole)-tarBlock; size += 64 {
		require.Error(t, newTree(t).Extract(bytes.NewReader(whole[:size])), "%d bytes", size)
	}
	clear(whole[tarBlock : 3*tarBlock])
	require.ErrorContains(t, newTree(t).Extract(bytes.NewReader(whole)), "data follows its end")
}

func TestTruncationAfterAnExtendedHeaderIsNoticed(t *testing.T) {
	for _, format := range []tar.Format{tar.FormatPAX, tar.FormatGNU} {
		long := file(strings.Repeat("d/", tarBlock/2-1)+"ab", "x")
		long.Format = format
		whole := ocitest.Tar(t, file("a", "1"), long)
		for size := 0; size < len(whole)-tarBlock; size += 64 {
			require.Error(t, newTree(t).Extract(bytes.NewReader(whole[:size])), "%v, %d bytes", format, size)
		}
		require.NoError(t, newTree(t).Extract(bytes.NewReader(whole)))
		require.NoError(t, newTree(t).Extract(bytes.NewReader(whole[:len(whole)-tarBlock])), "some programs end with one block")
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestLimits(t *testing.T) {
	var huge bytes.Buffer
	require.NoError(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: "bomb", Size: MaxBytes + 1}))
	tree := newTree(t)
	require.Equal(t, schemas.CodeTooLarge, schemas.CodeOf(tree.Extract(io.MultiReader(&huge, endless{}))))
	require.Zero(t, tree.spool.size, "the header is enough")
	require.Equal(t, schemas.CodeTooLarge, schemas.CodeOf(newTree(t).Extract(endless{})))

	for want, lower := range map[string]func(*Tree){
		"of files":       func(t *Tree) { t.bytes = 3 },
		"entries":        func(t *Tree) { t.entries = 4 }, // the folders that no entry names count too
		"of names":       func(t *Tree) { t.text = 4 },
		"symbolic links": func(t *Tree) { t.detours = 1 },
		"of archives":    func(t *Tree) { t.read = MaxArchive - tarBlock },
	} {
		tree := newTree(t)
		lower(tree)
		err := tree.Apply(bytes.NewReader(ocitest.Tar(t, file("a/b/c", "12"), symlink("l", "a/b"), file("l/c", "34"))))
		require.ErrorContains(t, err, want)
		require.Equal(t, schemas.CodeTooLarge, schemas.CodeOf(err))
	}

	deep := strings.Repeat("d/", 1500)
	require.ErrorContains(t, newTree(t).Apply(bytes.NewReader(ocitest.Tar(t, symlink("l", deep), file("l/"+deep+"f", "")))), "too long")
}
