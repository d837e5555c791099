package objectstore

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

func TestADumpLoadsElsewhereUnderItsIDOrLeavesNothing(t *testing.T) {
	t.Parallel()
	ctx, js := t.Context(), withBucket(t, natstest.Start(t, 1), 0)
	from, to := open(t, withBucket(t, natstest.Start(t, 1), 0), Options{}), open(t, js, Options{})
	pages, parted := labelled("page", 0, 40*framePages), noise(1, 600<<10)
	blob := importBytes(t, from, pages)
	content, err := from.Put(ctx, owner, parted)
	require.NoError(t, err)
	for _, id := range append(slices.Clone(blob.Layers), content) {
		var dump bytes.Buffer
		require.NoError(t, from.Dump(ctx, id, &dump))
		whole, before := dump.Bytes(), messages(t, js)
		for _, at := range []int{0, 20, len(whole) / 2, len(whole) - 1} {
			changed := slices.Clone(whole)
			changed[at] ^= 0x40
			requireCode(t, schemas.CodeCorrupt, to.Load(ctx, id, bytes.NewReader(changed)), id)
			requireCode(t, schemas.CodeCorrupt, to.Load(ctx, id, bytes.NewReader(whole[:at])), id)
		}
		require.Equal(t, before, messages(t, js))
		require.NoError(t, to.Load(ctx, id, bytes.NewReader(whole)))
		loaded := messages(t, js)
		require.NoError(t, to.Load(ctx, id, bytes.NewReader(whole)))
		require.Equal(t, loaded, messages(t, js), "a second load stores nothing")
		o, err := to.Stat(ctx, id)
		require.NoError(t, err)
		require.Equal(t, owner, o.Owner)
	}
	requireBlob(t, to, blob, pages)
	got, err := to.Get(ctx, content)
	require.NoError(t, err)
	require.True(t, bytes.Equal(parted, got))
}
