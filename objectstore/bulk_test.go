package objectstore

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
)

func TestOnlyALargePushHasLargeFrames(t *testing.T) {
	const more = 2*bulkPages + 3
	s := open(t, withBucket(t, natstest.Start(t, 1), 0), Options{})
	data := labelled("p", 0, bulkAfter+more)
	data = data[:(bulkAfter+more)*PageSize]
	frames := func(blob Blob) (pages []int) {
		requireBlob(t, s, blob, data)
		l, err := s.loadLayer(t.Context(), blob.Layers[0])
		require.NoError(t, err)
		for _, f := range l.index.Frames {
			pages = append(pages, int(f.Pages))
		}
		return pages
	}
	stack, err := s.OpenBlob(t.Context(), Blob{Size: int64(len(data))})
	require.NoError(t, err)
	blob, err := stack.Push(t.Context(), owner, each(Change{Data: data}))
	require.NoError(t, err)
	require.Equal(t, append(slices.Repeat([]int{framePages}, bulkAfter/framePages), bulkPages, bulkPages, 3), frames(blob))
	require.Equal(t, framePages, slices.Max(frames(importBytes(t, s, data))))
}
