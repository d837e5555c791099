package objectstore

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
)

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
