package blockfile

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/blockfile/helper"
	"github.com/sandstate/sandstate/internal/natstest"
)

func TestAFollowedTrailLoadsWhatWasReadAndNothingElse(t *testing.T) {
	const pages, every = 1024, 8
	h, data := startHost(t, natstest.Start(t, 1)), noise(1, pages*pageSize)
	blob := h.blobOf(t, data)
	var earlier tracker
	for page := int64(0); page < pages; page += every {
		earlier.began = time.Now()
		earlier.note(page*pageSize, pageSize)
	}
	f, user := h.attach(t, blob)
	f.Follow(earlier.trail)
	loaded := func() (count int) {
		for page, cached := range user.do(t, request{Op: "cached"}) {
			require.True(t, cached == 0 || page%every == 0, "page %d", page)
			count += int(cached)
		}
		return count
	}
	for deadline := time.Now().Add(time.Minute); loaded() < pages/every/2; time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "the pages were not loaded")
	}
	require.NotEmpty(t, f.Trail().extents(f.size), "what is loaded stays in the trail")
	require.Equal(t, data, user.do(t, request{Op: "load", N: blob.Size}))
}

func TestATrailEndsAtItsLimits(t *testing.T) {
	var long, late tracker
	for page := range int64(2 * trailPages) {
		long.began = time.Now()
		long.note(page*pageSize, pageSize)
	}
	require.Len(t, long.trail.extents(1<<40), trailPages)
	late.began = time.Now().Add(-trailTime)
	late.note(0, pageSize)
	require.Empty(t, late.trail)
}

func TestAStoredTrailStaysReadable(t *testing.T) {
	require.Equal(t, []helper.Extent{{From: 300 * 4096, To: 302 * 4096}, {From: 0, To: 4096}}, Trail{0xac, 2, 2, 0, 1}.extents(1<<30))
}

func TestAnyTrailStaysWithinItsFileAndItsLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var trail Trail
		for _, n := range rapid.SliceOf(rapid.OneOf(rapid.Uint64Range(1, 5000), rapid.Just[uint64](math.MaxUint64))).Draw(t, "numbers") {
			trail = binary.AppendUvarint(trail, n)
		}
		size, total := rapid.Int64Range(1, 10_000).Draw(t, "pages")*pageSize, int64(0)
		for _, e := range append(trail, rapid.SliceOf(rapid.Byte()).Draw(t, "junk")...).extents(size) {
			require.True(t, 0 <= e.From && e.From < e.To && e.To <= size, e)
			total += e.To - e.From
		}
		require.LessOrEqual(t, total, int64(trailPages*pageSize))
	})
}
