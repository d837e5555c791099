package content_test

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/table/tabletest"
	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) { tabletest.Main(m) }

func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func TestDraftsEditAByteArray(t *testing.T) {
	reader, ctx := content.NewReader(tabletest.Objects(t, tabletest.Install(t, natstest.Start(t, 1)))), t.Context()
	length := rapid.OneOf(rapid.SampledFrom([]int{0, 1, 4095, 4096, 4097, 8192, 600 << 10}), rapid.IntRange(0, 20_000))
	rapid.Check(t, func(r *rapid.T) {
		var c content.Content
		var model []byte
		for range 12 {
			keep := min(len(model), rapid.OneOf(length, rapid.Just(len(model))).Draw(r, "keep"))
			draft, at := reader.Draft("test", c, int64(keep)), 0
			model = bytes.Clone(model[:keep])
			grow := func(size int) { model = append(model, make([]byte, max(0, size-len(model)))...) }
			for range rapid.IntRange(0, 3).Draw(r, "writes") {
				at += rapid.OneOf(rapid.Just(0), length).Draw(r, "gap")
				data := noise(rapid.Byte().Draw(r, "seed"), length.Draw(r, "size"))
				require.NoError(r, draft.Write(ctx, int64(at), data))
				grow(at + len(data))
				at += copy(model[at:], data)
			}
			grow(len(model) + rapid.OneOf(rapid.Just(0), length).Draw(r, "zeros"))
			var err error
			c, err = draft.Finish(ctx, int64(len(model)))
			require.NoError(r, err)
			got, err := reader.Read(ctx, c, 0, 1<<30)
			require.NoError(r, err)
			require.True(r, bytes.Equal(model, got))
		}
	})
}

func TestAppendsCostTheirOwnSizeAndLeaveFewLayers(t *testing.T) {
	store := tabletest.Objects(t, tabletest.Install(t, natstest.Start(t, 1)))
	reader, c := content.NewReader(store), content.Content{}
	for i := range 100 {
		data, draft := noise(byte(i), 100), reader.Draft("test", c, c.Size)
		if i == 0 {
			data = noise(0, 8<<20)
		}
		require.NoError(t, draft.Write(t.Context(), c.Size, data))
		var err error
		c, err = draft.Finish(t.Context(), c.Size+int64(len(data)))
		require.NoError(t, err)
		require.LessOrEqual(t, len(c.Layers), 8)
	}
	require.Less(t, store.Stats().StoredBytes, int64(9<<20))
}

func TestATransferIgnoresRepeatsAndRefusesGaps(t *testing.T) {
	reader := content.NewReader(tabletest.Objects(t, tabletest.Install(t, natstest.Start(t, 1))))
	var transfers content.Transfers[int]
	defer transfers.Close()
	add := func(name string, offset int64, data string, more bool) (content.Content, error) {
		c, _, err := transfers.Add(t.Context(), content.Sequential("scope", name, offset, []byte(data), more), func() (*content.Draft, int, error) {
			return reader.Draft("test", content.Content{}, 0), 0, nil
		})
		return c, err
	}
	for _, offset := range []int64{0, 0, 2, 0, 2} {
		_, err := add("one", offset, "ab", true)
		require.NoError(t, err)
	}
	c, err := add("one", 4, "c", false)
	require.NoError(t, err)
	require.Equal(t, "ababc", string(c.Data))
	_, err = add("one", 4, "c", false)
	require.Equal(t, schemas.CodeInterrupted, schemas.CodeOf(err), "it is over")

	_, err = add("two", 0, "ab", true)
	require.NoError(t, err)
	_, err = add("two", 3, "d", false)
	require.Equal(t, schemas.CodeInterrupted, schemas.CodeOf(err))

	for i := 0; err == nil || i == 0; i++ {
		require.LessOrEqual(t, i, 64)
		_, err = add(string(rune('a'+i)), 0, "x", true)
	}
	require.Equal(t, schemas.CodeUnavailable, schemas.CodeOf(err), "one scope cannot take all the room")
}
