package blockfile

import (
	"bytes"
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

func requireFailed(t *testing.T, f *File, code schemas.Code) {
	t.Helper()
	select {
	case <-f.Failed():
	default:
		require.Fail(t, "the file has not signalled failure")
	}
	require.Equal(t, code, schemas.CodeOf(f.Err()), "%v", f.Err())
	require.Equal(t, f.Err(), Flush(t.Context(), f))
	_, err := f.Capture().Upload(t.Context(), owner)
	require.Equal(t, f.Err(), err)
}

func TestACorruptLayerFailsTheFileBeforeItsUserKnows(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	blob := h.blobOf(t, noise(0, 1<<20))
	storetest.FlipByte(t, h.js, blob.Layers[0], 0)
	f, user := h.attach(t, blob)
	require.Equal(t, unix.EIO, user.try(t, request{Op: "read", N: 1}).Errno)
	requireFailed(t, f, schemas.CodeCorrupt)
	require.ErrorContains(t, f.Err(), blob.Layers[0])
}

func TestADamagedOverlayIsNeitherServedNorUploaded(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	damaged := func() (*File, *child) {
		f, user := h.attach(t, objectstore.Blob{Size: pageSize})
		user.do(t, request{Op: "write", Data: noise(0, pageSize)})
		user.do(t, request{Op: "forget"})
		flipByte(t, h.overlayFiles(t)[0])
		return f, user
	}
	f, user := damaged()
	require.Equal(t, unix.EIO, user.try(t, request{Op: "read", N: 1}).Errno)
	requireFailed(t, f, schemas.CodeCorrupt)
	f.Close()

	f, _ = damaged()
	_, err := f.Capture().Upload(t.Context(), owner)
	require.Error(t, err)
	requireFailed(t, f, schemas.CodeCorrupt)
	require.Zero(t, h.store.Stats().StoredBytes)
}

func TestAFullOverlayDiskFailsTheFile(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	if err := unix.Mount("tmpfs", h.overlays.Name(), "tmpfs", 0, "size=64k"); err != nil {
		t.Skipf("cannot mount a small filesystem: %v", err)
	}
	t.Cleanup(func() { require.NoError(t, unix.Unmount(h.overlays.Name(), unix.MNT_DETACH)) })
	f, user := h.attach(t, objectstore.Blob{Size: 1 << 20})
	user.do(t, request{Op: "store", Data: noise(0, 1<<20)})
	require.ErrorIs(t, Flush(t.Context(), f), unix.ENOSPC)
	requireFailed(t, f, schemas.CodeInternal)
}

func TestRefusedUploadsCarryOverWithoutPilingUp(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	require.NoError(t, objectstore.AddBucket(t.Context(), h.js, 0, 1, 100<<10))
	const rewritten = 1 << 20
	model := make([]byte, 2<<20)
	f, user := h.attach(t, objectstore.Blob{Size: int64(len(model))})
	store := func(off int, data []byte) {
		user.do(t, request{Op: "store", Off: int64(off), Data: data})
		copy(model[off:], data)
		require.NoError(t, Flush(t.Context(), f))
	}
	for round := range byte(6) {
		store(0, noise(round, rewritten))
		store(rewritten+int(round)*pageSize, []byte("written once"))
		_, err := f.Capture().Upload(t.Context(), owner)
		require.Equal(t, schemas.CodeStorageFull, schemas.CodeOf(err))
	}
	require.NoError(t, f.Err())
	require.Len(t, h.overlayFiles(t), 1)
	require.Less(t, h.overlayBytes(t), 2*rewritten+100<<10)

	require.NoError(t, objectstore.AddBucket(t.Context(), h.js, 0, 1, 0))
	stale, capture, captured := f.Capture(), f.Capture(), bytes.Clone(model)
	store(0, []byte("later"))
	_, err := stale.Upload(t.Context(), owner)
	require.ErrorIs(t, err, errSuperseded)
	blob, err := capture.Upload(t.Context(), owner)
	require.NoError(t, err)
	h.requireBlob(t, blob, captured)
	require.Less(t, h.overlayBytes(t), 64<<10)
	h.requireBlob(t, checkpoint(t, f), model)
}

// awaitReads returns once this many reads are waiting for the store.
func awaitReads(t *testing.T, n int) {
	stacks := make([]byte, 8<<20)
	require.Eventually(t, func() bool {
		return bytes.Count(stacks[:runtime.Stack(stacks, true)], []byte("(*File).readBase")) >= n
	}, time.Minute, 10*time.Millisecond)
}

func TestReadsWaitOutAnOutageAndHoldUpNothingElse(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		h := startHost(t, c)
		data := noise(0, 1<<20)
		blob := h.blobOf(t, data)
		f, reader := h.attach(t, blob)
		writer := startChild(t, "user", f.Path())
		doomed, doomedReader := h.attach(t, blob)
		c.Stop()
		reader.send(t, request{Op: "load", N: 100})
		doomedReader.send(t, request{Op: "read", N: 100})
		awaitReads(t, 2)

		writer.do(t, request{Op: "write", Off: 1 << 19, Data: noise(1, pageSize)})
		copy(data[1<<19:], noise(1, pageSize))
		require.NoError(t, Flush(t.Context(), f))
		capture := f.Capture()

		doomed.Close()
		require.NotZero(t, doomedReader.receive(t).Errno)
		require.NoError(t, doomed.Err())

		c.Restart()
		require.Equal(t, response{Data: data[:100]}, reader.receive(t))
		require.NoError(t, f.Err())
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			blob, err := capture.Upload(context.Background(), owner)
			require.NoError(t, err)
			h.requireBlob(t, blob, data)
		}, time.Minute, 10*time.Millisecond)
	})
}

func TestUnmountingWaitsForNobody(t *testing.T) {
	c := natstest.Start(t, 1)
	h := startHost(t, c)
	_, user := h.attach(t, h.blobOf(t, noise(0, 1<<20)))
	c.Stop()
	user.send(t, request{Op: "read", N: 100})
	awaitReads(t, 1)
	require.NoError(t, h.Close())
	require.NotZero(t, user.receive(t).Errno)
	require.Empty(t, deviceAt(h.mount.path))
	require.Empty(t, h.overlayFiles(t))
}
