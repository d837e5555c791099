package pagemap

import (
	"flag"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default, which the command line overrides
	os.Exit(m.Run())
}

func TestAMapIsLikeAnArrayOfPages(t *testing.T) {
	type place struct {
		layer *int
		slot  uint32
	}
	rapid.Check(t, func(t *rapid.T) {
		var m Map[int]
		model := make([]place, 4*regionPages)
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			page := rapid.Int64Range(0, int64(len(model))-1).Draw(t, "page")
			count := rapid.Int64Range(1, int64(len(model))-page).Draw(t, "count")
			part := model[page : page+count]
			require.Equal(t, !slices.ContainsFunc(part, func(p place) bool { return p.layer != nil }), m.IsHole(page, count))
			if rapid.Bool().Draw(t, "clear") {
				m.Clear(page, count)
				clear(part)
				continue
			}
			layer := new(int)
			m.Set(page, count, layer, 5)
			for i := range part {
				part[i] = place{layer, uint32(5 + i)}
			}
		}
		for page, want := range model {
			if layer, slot := m.Lookup(int64(page)); (place{layer, slot}) != want {
				t.Fatalf("page %d is misplaced", page)
			}
		}
		from := rapid.Int64Range(0, int64(len(model))).Draw(t, "from")
		to := rapid.Int64Range(from, int64(len(model))).Draw(t, "to")
		got := make([]place, to-from)
		for _, r := range m.AppendRuns(nil, from, to-from) {
			require.Positive(t, r.Count)
			for i := range r.Count {
				got[r.Page+i-from] = place{r.Layer, r.Slot + uint32(i)}
			}
		}
		require.True(t, slices.Equal(model[from:to], got))
		counts := map[*int]int64{}
		for _, p := range model {
			counts[p.layer]++
		}
		for layer, count := range counts {
			if layer != nil {
				require.Equal(t, count, m.Count(layer))
			}
		}
		m.Clear(0, 1<<50)
		require.Empty(t, m.counts)
		require.Empty(t, m.regions)
	})
}
