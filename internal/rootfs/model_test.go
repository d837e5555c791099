package rootfs

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/oci/ocitest"
)

func init() {
	_ = flag.Set("rapid.seed", "1") // a default, which the command line overrides
}

// model maps paths to what [describe] gives. No two files have the same contents,
// so those that do are hard links.
type model map[string]string

func (m model) clearBelow(name string) {
	maps.DeleteFunc(m, func(p, _ string) bool { return name == "." || strings.HasPrefix(p, name+"/") })
}

func (m model) isFile(name string) bool { return strings.HasPrefix(m[name], "file") }

// drawLayer applies a layer as the specification words it: first all its whiteouts,
// and then its entries. In the tar, the whiteouts come anywhere.
func (m model) drawLayer(t *rapid.T, layer int) (entries []ocitest.Entry) {
	paths := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 3), func(parts []string) string { return path.Join(parts...) })
	var whiteouts []ocitest.Entry
	hiding := maps.Clone(m)
	for _, name := range rapid.SliceOfN(paths, 0, 3).Draw(t, "hidden") {
		folder, base := path.Dir(name), path.Base(name)
		if rapid.Bool().Draw(t, "opaque") {
			m.clearBelow(folder)
			whiteouts = append(whiteouts, file(path.Join(folder, opaque), ""))
		} else {
			m.clearBelow(name)
			delete(m, name)
			whiteouts = append(whiteouts, file(path.Join(folder, whiteout+base), ""))
		}
	}
	for i, name := range rapid.SliceOfN(paths, 0, 6).Draw(t, "written") {
		var above []ocitest.Entry
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			// A folder needs no entry, unless a file is in its way.
			if m.isFile(folder) || hiding.isFile(folder) || rapid.Bool().Draw(t, "named") {
				above = append([]ocitest.Entry{dir(folder)}, above...)
			}
			m[folder] = "/"
		}
		entries = append(entries, above...)
		files := slices.DeleteFunc(slices.Sorted(maps.Keys(m)), func(p string) bool { return !m.isFile(p) })
		e := file(name, fmt.Sprint("file", layer, i))
		content := e.Content
		switch kind := rapid.IntRange(0, 2).Draw(t, "kind"); {
		case kind == 0:
			e, content = dir(name), "/"
		case kind == 1 && len(files) > 0:
			e = link(name, rapid.SampledFrom(files).Draw(t, "target"))
			content = m[e.Linkname]
		}
		if m[name], entries = content, append(entries, e); content != "/" {
			m.clearBelow(name)
		}
	}
	for _, w := range whiteouts {
		entries = slices.Insert(entries, rapid.IntRange(0, len(entries)).Draw(t, "place"), w)
	}
	return entries
}

func TestFlatteningAgreesWithAModel(t *testing.T) {
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		tree, err := New(scratch)
		require.NoError(t, err)
		defer tree.Close()
		m := model{}
		for layer := range rapid.IntRange(1, 5).Draw(t, "layers") {
			require.NoError(t, tree.Apply(bytes.NewReader(ocitest.Tar(t, m.drawLayer(t, layer)...))))
			require.EqualValues(t, m, describe(t, tree))
		}
		var packed bytes.Buffer
		require.NoError(t, tree.WriteTar(t.Context(), &packed))
		flat, err := New(scratch)
		require.NoError(t, err)
		defer flat.Close()
		require.NoError(t, flat.Extract(&packed))
		require.EqualValues(t, m, describe(t, flat))
		for a := range m {
			for b := range m {
				require.Equal(t, a == b || (m.isFile(a) && m[a] == m[b]), flat.Find(a) == flat.Find(b), "%s and %s", a, b)
			}
		}
	})
}
