package blockfile

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const waste = 0.25

// deepFile returns a file that is due for a merge, and its bytes.
func deepFile(t *testing.T, h *host) (*File, *child, []byte) {
	model := noise(1, 8*pageSize)
	stack, err := h.other.OpenBlob(t.Context(), objectstore.Blob{Size: int64(len(model))})
	require.NoError(t, err)
	for page := range int64(8) {
		_, err := stack.Push(t.Context(), owner, func(yield func(objectstore.Change, error) bool) {
			yield(objectstore.Change{Page: page, Data: model[page*pageSize:][:pageSize]}, nil)
		})
		require.NoError(t, err)
	}
	f, user := h.attach(t, stack.Blob())
	require.Equal(t, 8, f.Depth())
	require.True(t, f.MergeDue(waste))
	return f, user, model
}

func TestAMergeChangesTheLayersAndNotTheFile(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		h, ctx := startHost(t, c), t.Context()
		f, user, model := deepFile(t, h)
		write := func(seed byte, off int) {
			data := noise(seed, 100)
			user.do(t, request{Op: "write", Off: int64(off), N: int64(len(data)), Data: data})
			copy(model[off:], data)
		}
		before := checkpoint(t, f)
		write(2, 10)
		require.NoError(t, Flush(ctx, f))
		capture, captured := f.Capture(), slices.Clone(model)
		write(3, 3*pageSize)

		require.NoError(t, f.Merge(ctx, owner, waste))
		require.Equal(t, 1, f.Depth())
		require.False(t, f.MergeDue(waste))
		for _, id := range before.Layers {
			require.NoError(t, h.other.Remove(ctx, objectstore.Object{ID: id}))
		}
		require.NoError(t, h.store.Prune(ctx))

		blob, err := capture.Upload(ctx, owner)
		require.NoError(t, err)
		require.Len(t, blob.Layers, 2)
		h.requireBlob(t, blob, captured)
		user.do(t, request{Op: "forget"})
		require.True(t, bytes.Equal(model, user.do(t, request{Op: "read", N: int64(len(model))})))
		h.requireBlob(t, checkpoint(t, f), model)
	})
}

func TestAMergeAloneIsNoNewVersion(t *testing.T) {
	f, _, _ := deepFile(t, startHost(t, natstest.Start(t, 1)))
	before := checkpoint(t, f)
	require.NoError(t, f.Merge(t.Context(), owner, waste))
	after := checkpoint(t, f)
	require.Len(t, after.Layers, 1)
	require.True(t, after.Same(before))
}

func TestAFailedMergeDoesNotFailTheFile(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	f, _, _ := deepFile(t, h)
	before := checkpoint(t, f)
	storetest.FlipByte(t, h.js, before.Layers[3], 0)
	require.Equal(t, schemas.CodeCorrupt, schemas.CodeOf(f.Merge(t.Context(), owner, waste)))
	require.NoError(t, f.Err())
	require.Equal(t, before, checkpoint(t, f))
}

func TestAClosedFileIsNotMerged(t *testing.T) {
	f, _, _ := deepFile(t, startHost(t, natstest.Start(t, 1)))
	f.Close()
	require.False(t, f.MergeDue(waste))
	require.ErrorIs(t, f.Merge(t.Context(), owner, waste), errClosed)
}
