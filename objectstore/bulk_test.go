package objectstore

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
)

// topFrames checks a blob, and returns the pages in each frame of its newest layer.
func topFrames(t *testing.T, s *Store, blob Blob, want []byte) (pages []int) {
	requireBlob(t, s, blob, want)
	l, err := s.loadLayer(t.Context(), blob.Layers[len(blob.Layers)-1])
	require.NoError(t, err)
	for _, f := range l.index.Frames {
		pages = append(pages, int(f.Pages))
	}
	return pages
}

func pushOnto(t *testing.T, s *Store, blob Blob, changes ...Change) Blob {
	stack, err := s.OpenBlob(t.Context(), blob)
	require.NoError(t, err)
	blob, err = stack.Push(t.Context(), owner, each(changes...))
	require.NoError(t, err)
	return blob
}

func TestOnlyALargePushHasLargeFrames(t *testing.T) {
	const more = 2*bulkPages + 3
	s := open(t, withBucket(t, natstest.Start(t, 1), 0), Options{})
	data := labelled("p", 0, bulkAfter+more)
	data = data[:(bulkAfter+more)*PageSize]
	blob := pushOnto(t, s, Blob{Size: int64(len(data))}, Change{Data: data})
	require.Equal(t, append(slices.Repeat([]int{framePages}, bulkAfter/framePages), bulkPages, bulkPages, 3), topFrames(t, s, blob, data))
	require.Equal(t, framePages, slices.Max(topFrames(t, s, importBytes(t, s, data), data)))
}

func TestNeighboursThatChangeTogetherShareAFrame(t *testing.T) {
	s := open(t, withBucket(t, natstest.Start(t, 1), 0), Options{})
	data := labelled("old", 0, 999)
	base := importBytes(t, s, data)
	var changes []Change
	for _, run := range [][2]int{{0, runsAfter}, {300, 100}, {500, 16}, {600, 3}, {610, 3}, {620, 3}} {
		changes = append(changes, Change{Page: int64(run[0]), Data: labelled("new", run[0], run[1])})
		copy(data[run[0]*PageSize:], changes[len(changes)-1].Data)
	}
	want := append(slices.Repeat([]int{framePages}, runsAfter/framePages), 64, 36, 16, 8, 1)
	require.Equal(t, want, topFrames(t, s, pushOnto(t, s, base, changes...), data))
}

func TestAPushComparesOnlyWhileThatPays(t *testing.T) {
	const pages = 4 * maxDebt / PageSize
	s := open(t, withBucket(t, natstest.Start(t, 1), 0), Options{CacheDir: t.TempDir()})
	page := func(version byte, n int) []byte {
		return bytes.Repeat([]byte{version, 1, byte(n), byte(n >> 8)}, PageSize/4)
	}
	var old []byte
	for n := range pages {
		old = append(old, page(0, n)...)
	}
	base := importBytes(t, s, old)
	// compare has the first so many pages change, and counts the others that are found and the frames that are loaded.
	compare := func(changed int) (found, loaded int) {
		s.memory = newMemoryCache()
		stack, err := s.OpenBlob(t.Context(), base)
		require.NoError(t, err)
		c := comparer{stack: stack}
		for n := range pages {
			if n < changed {
				require.False(t, c.has(int64(n), page(1, n)))
			} else if c.has(int64(n), page(0, n)) {
				found++
			}
			if n%framePages == 0 && c.pages != nil {
				loaded += frameBytes
			}
		}
		return found, loaded
	}
	found, _ := compare(0)
	require.Equal(t, pages, found)
	_, loaded := compare(pages)
	require.InDelta(t, maxDebt+pages*changedPays, loaded, frameBytes)
	found, _ = compare(pages / 2)
	require.GreaterOrEqual(t, found, pages/2-frameBytes/changedPays)
}
