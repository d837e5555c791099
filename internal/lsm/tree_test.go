package lsm_test

import (
	"bytes"
	"crypto/sha512"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/lsm"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/table/tabletest"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) { tabletest.Main(m) }

func flush(t *testing.T, store *objectstore.Store, tree lsm.Tree) (lsm.Tree, []schemas.Segment) {
	segments, err := tree.Flush(t.Context(), store, "test", time.Unix(1000, 0))
	require.NoError(t, err)
	tree, err = tree.Open(t.Context(), store, segments)
	require.NoError(t, err)
	return tree, segments
}

func TestATreeIsASortedMap(t *testing.T) {
	store := tabletest.Objects(t, tabletest.Install(t, natstest.Start(t, 1)))
	key := rapid.StringOfN(rapid.RuneFrom([]rune("ab\x00ÿ")), 1, 3, -1)
	rapid.Check(t, func(r *rapid.T) {
		tree, model := lsm.Tree{}, map[string]*lsm.Row{}
		r.Repeat(map[string]func(*rapid.T){
			"put": func(r *rapid.T) {
				for _, k := range rapid.SliceOfN(key, 1, 12).Draw(r, "keys") {
					row := &lsm.Row{Key: k, Value: bytes.Repeat([]byte{rapid.Byte().Draw(r, "byte")}, rapid.SampledFrom([]int{1, 50, 3000}).Draw(r, "size"))}
					if rapid.Bool().Draw(r, "names an object") {
						row.Objects = []string{strings.Repeat("0f", 32)}
					}
					tree, model[k] = tree.With(row), row
				}
			},
			"delete": func(r *rapid.T) {
				from := key.Draw(r, "from")
				gone := rapid.SampledFrom([]lsm.Range{lsm.Only(from), lsm.Prefix(from), {From: from, To: key.Draw(r, "to")}}).Draw(r, "range")
				tree = tree.With(new(gone.Deletion()))
				maps.DeleteFunc(model, func(k string, _ *lsm.Row) bool { return gone.From <= k && k < gone.To })
			},
			"flush": func(*rapid.T) { tree, _ = flush(t, store, tree) },
			"": func(r *rapid.T) {
				k, span := key.Draw(r, "key"), lsm.Range{From: key.Draw(r, "from"), To: key.Draw(r, "to")}
				row, err := tree.Get(t.Context(), k)
				require.NoError(r, err)
				require.Equal(r, model[k], row)
				for _, span := range []lsm.Range{span, {}} {
					var want, got []*lsm.Row
					for _, k := range slices.Sorted(maps.Keys(model)) {
						if k >= span.From && (k < span.To || span.To == "") {
							want = append(want, model[k])
						}
					}
					for row, err := range tree.Scan(t.Context(), span) {
						require.NoError(r, err)
						got = append(got, row)
					}
					require.Equal(r, want, got)
				}
			},
		})
	})
}

func TestAReadFetchesLittleOfALargeTree(t *testing.T) {
	js := tabletest.Install(t, natstest.Start(t, 1))
	store, tree := tabletest.Objects(t, js), lsm.Tree{}
	var segments []schemas.Segment
	for batch := range 40 {
		var rows []*lsm.Row
		for i := range 500 {
			rows = append(rows, &lsm.Row{Key: fmt.Sprintf("%03d/%02d", i, batch), Value: fmt.Appendf(nil, "%x", noise(batch*500+i))})
		}
		tree, segments = flush(t, store, tree.With(rows...))
		require.LessOrEqual(t, len(segments), 6)
	}
	cold := tabletest.Objects(t, js)
	tree, err := lsm.Tree{}.Open(t.Context(), cold, segments)
	require.NoError(t, err)
	row, err := tree.Get(t.Context(), "250/07")
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("%x", noise(7*500+250)), string(row.Value))
	require.Less(t, cold.Stats().FetchedBytes, int64(20_000*64/5), "a fifth of its entropy")
}

func noise(n int) [64]byte { return sha512.Sum512(fmt.Append(nil, n)) }

func TestAFlushDropsExpiredRowsAndShowsNothingOlderInTheirPlace(t *testing.T) {
	store := tabletest.Objects(t, tabletest.Install(t, natstest.Start(t, 1)))
	tree, _ := flush(t, store, lsm.Tree{}.With(&lsm.Row{Key: "a", Value: make([]byte, 9000)}))
	tree, segments := flush(t, store, tree.With(&lsm.Row{Key: "a", Expires: 999}, &lsm.Row{Key: "b", Expires: 1001}))
	require.Len(t, segments, 2)
	for key, kept := range map[string]bool{"a": false, "b": true} {
		row, err := tree.Get(t.Context(), key)
		require.NoError(t, err)
		require.Equal(t, kept, row != nil, key)
	}
}

func TestRowsThatAreCutShortAreRefused(t *testing.T) {
	data := (&lsm.Row{Key: "key", Value: []byte("value"), Expires: 1 << 40, Objects: []string{strings.Repeat("ab", 32)}}).Append(nil)
	for n := 1; n < len(data); n++ {
		_, err := lsm.Decode(data[:n])
		require.Error(t, err, n)
	}
}

func TestLongKeysDoNotFillTheFooterThatAHostKeepsInMemory(t *testing.T) {
	store := tabletest.Objects(t, tabletest.Install(t, natstest.Start(t, 1)))
	var rows []*lsm.Row
	for i := range 500 {
		rows = append(rows, &lsm.Row{Key: fmt.Sprintf("%04096d", i), Value: []byte("value")})
	}
	tree, segments := flush(t, store, lsm.Tree{}.With(rows...))
	require.Less(t, segments[0].Size-segments[0].Footer, segments[0].Size/25)
	for _, i := range []int{0, 31, 32, 499} {
		row, err := tree.Get(t.Context(), rows[i].Key)
		require.NoError(t, err)
		require.Equal(t, rows[i], row)
	}
}
