package blockfile

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/natstest"
)

func allFree(_ context.Context, within Extent) ([]Extent, int64, error) {
	return []Extent{within}, within.To, nil
}

func TestTrimZeroesWhatIsFreeButNotWhatIsTakenAgain(t *testing.T) {
	const pages = 150
	h := startHost(t, natstest.Start(t, 1))
	base := h.blobOf(t, noise(0, pages*pageSize))
	rapid.Check(t, func(t *rapid.T) {
		model := noise(0, pages*pageSize)
		f, user := h.attach(t, base)
		draw := func() (off, n int) {
			first := rapid.IntRange(0, pages-1).Draw(t, "first")
			return first * pageSize, rapid.IntRange(1, pages-first).Draw(t, "pages") * pageSize
		}
		write := func(seed byte) {
			off, n := draw()
			op := rapid.SampledFrom([]string{"write", "store"}).Draw(t, "op")
			user.do(t, request{Op: op, Off: int64(off), Data: noise(seed, n)})
			copy(model[off:], noise(seed, n))
		}
		write(1)
		require.NoError(t, Flush(t.Context(), f))
		if rapid.Bool().Draw(t, "a capture is not uploaded") {
			f.Capture()
		}
		off, n := draw()
		clear(model[off:][:n])
		require.NoError(t, f.Trim(t.Context(), 0, func(ctx context.Context, within Extent) ([]Extent, int64, error) {
			write(2)
			if rapid.Bool().Draw(t, "the write arrives before the answer") {
				require.NoError(t, Flush(ctx, f))
			}
			// Pages that are only partly free stay.
			return []Extent{{max(0, int64(off)-1), min(int64(off+n)+1, within.To)}}, within.To, nil
		}))
		h.requireBlob(t, checkpoint(t, f), model)
	})
}

func TestTrimLeavesAFileThatWouldGainLittle(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	base := h.blobOf(t, noise(0, 8*pageSize))
	base.Size = 1 << 20
	f, _ := h.attach(t, base)
	require.NoError(t, f.Trim(t.Context(), 9*pageSize, allFree))
	require.Equal(t, base, checkpoint(t, f), "holes do not count")
	require.NoError(t, f.Trim(t.Context(), 8*pageSize, allFree))
	h.requireBlob(t, checkpoint(t, f), make([]byte, base.Size))
}

func TestTrimSkipsHolesAndCarriesOnAfterAFailure(t *testing.T) {
	const region, far = regionPages * pageSize, 1 << 39
	h := startHost(t, natstest.Start(t, 1))
	blob := h.blobOf(t, noise(0, pageSize))
	blob.Size = 1 << 40
	f, user := h.attach(t, blob)
	user.do(t, request{Op: "write", Off: far, Data: noise(1, regionLeast*pageSize)})
	require.NoError(t, Flush(t.Context(), f))
	require.EqualValues(t, regionLeast*pageSize, f.WrittenSinceTrim())

	var asked []Extent
	silence := errors.New("no answer")
	list := func(ctx context.Context, within Extent) ([]Extent, int64, error) {
		if asked = append(asked, within); len(asked) == 2 {
			return nil, 0, silence
		}
		return allFree(ctx, within)
	}
	require.ErrorIs(t, f.Trim(t.Context(), 0, list), silence)
	require.True(t, f.TrimUnfinished())
	require.NoError(t, f.Trim(t.Context(), 0, list))
	require.False(t, f.TrimUnfinished())
	require.Zero(t, f.WrittenSinceTrim())
	require.Equal(t, []Extent{{0, region}, {far, far + region}, {far, far + region}}, asked)

	stack, err := h.other.OpenBlob(t.Context(), checkpoint(t, f))
	require.NoError(t, err)
	require.True(t, stack.IsHole(0, blob.Size))
}
