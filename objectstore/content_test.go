package objectstore

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

func TestContentsAreReadableAtOnce(t *testing.T) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		writer, reader := open(t, withBucket(t, c, 0), Options{}), open(t, c.Connect(), Options{})
		for _, size := range []int{0, 1, 5000, format.PartSize, format.PartSize + 1, 3 * format.PartSize} {
			data := noise(1, size)
			id, err := writer.Put(t.Context(), owner, data)
			require.NoError(t, err)
			got, err := reader.Get(t.Context(), id)
			require.NoError(t, err)
			require.True(t, bytes.Equal(data, got), "size %d", size)
			require.NoError(t, reader.Verify(t.Context(), id))
		}
	})
}

func TestSmallContentsAreSaltedAndCostTwoMessages(t *testing.T) {
	js := withBucket(t, natstest.Start(t, 1), 0)
	s := open(t, js, Options{})
	first, err := s.Put(t.Context(), "", []byte("secret"))
	require.NoError(t, err)
	require.Equal(t, 2, messages(t, js))
	second, err := s.Put(t.Context(), "any owner.*>", []byte("secret"))
	require.NoError(t, err)
	require.NotEqual(t, first, second)
	require.Regexp(t, "^[0-9a-f]{64}$", second)
}

// ordinaryGet reads an object with the library, which checks its digest.
func ordinaryGet(t *testing.T, js jetstream.JetStream, id string) ([]byte, *jetstream.ObjectInfo) {
	objects, err := js.ObjectStore(t.Context(), "sandstate-blobs-0")
	require.NoError(t, err)
	var data []byte
	require.Eventually(t, func() bool { // it may ask a replica that lags
		data, err = objects.GetBytes(t.Context(), id)
		return err == nil
	}, time.Minute, 10*time.Millisecond)
	var info *jetstream.ObjectInfo
	require.Eventually(t, func() bool {
		info, err = objects.GetInfo(t.Context(), id)
		return err == nil
	}, time.Minute, 10*time.Millisecond)
	return data, info
}

func TestALayerIsAnOrdinaryObjectAndAZstdStream(t *testing.T) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		js := withBucket(t, c, 0)
		data := noise(1, 10*frameBytes)
		blob := importBytes(t, open(t, js, Options{}), data)
		stored, info := ordinaryGet(t, js, blob.Layers[0])
		require.EqualValues(t, len(stored), info.Size)
		require.EqualValues(t, 11, info.Chunks)
		require.Equal(t, map[string]string{"kind": "layer", "owner": owner}, info.Metadata)
		decoder, err := zstd.NewReader(nil)
		require.NoError(t, err)
		defer decoder.Close()
		pages, err := decoder.DecodeAll(stored, nil)
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, pages))
	})
}

func TestANewerFormatIsRefusedByName(t *testing.T) {
	s := open(t, withBucket(t, natstest.Start(t, 1), 0), Options{})
	root, err := (&format.Root{Version: format.Version + 1}).Encode()
	require.NoError(t, err)
	require.NoError(t, s.write(t.Context(), owner, func(ctx context.Context, w *writer) error {
		ack, err := w.upload.Send(root, nil)
		require.NoError(t, err)
		_, err = w.upload.Wait(ctx, ack)
		require.NoError(t, err)
		_, err = w.upload.Commit(ctx, format.ID(root), format.KindContent)
		return err
	}))
	_, err = s.Get(t.Context(), format.ID(root))
	requireCode(t, schemas.CodeIncompatible, err, format.ID(root), "version 2")
}

func TestBadInputStoresNothing(t *testing.T) {
	ctx, c := t.Context(), natstest.Start(t, 1)
	_, err := Open(ctx, c.Connect(), Options{})
	requireCode(t, schemas.CodeNotFound, err, "sandstate init")
	js := withBucket(t, c, 0)
	s := open(t, js, Options{})

	_, err = s.Put(ctx, owner, make([]byte, maxContent+1))
	requireCode(t, schemas.CodeTooLarge, err)
	_, err = s.Put(ctx, strings.Repeat("x", 129), nil)
	requireCode(t, schemas.CodeInvalid, err)
	_, err = s.Get(ctx, strings.Repeat("A", 64))
	requireCode(t, schemas.CodeInvalid, err)
	_, err = s.OpenBlob(ctx, Blob{Layers: []string{"../x"}})
	requireCode(t, schemas.CodeInvalid, err)
	_, err = s.Import(ctx, owner, bytes.NewReader(noise(1, 3<<20)), 4<<20, nil)
	require.ErrorContains(t, err, "EOF")

	stack, err := s.OpenBlob(ctx, Blob{Size: 2*PageSize - 1})
	require.NoError(t, err)
	page := noise(1, PageSize)
	page[PageSize-1] = 1
	for _, changes := range [][]Change{
		{{Data: page[:100]}}, {{Page: -1, Zeros: 1}}, {{Zeros: 3}}, {{Data: page}, {Data: page}}, {{Page: 1, Data: page}},
	} {
		_, err = stack.Push(ctx, owner, each(changes...))
		requireCode(t, schemas.CodeInvalid, err)
	}
	requireCode(t, schemas.CodeInvalid, stack.Read(ctx, page, PageSize))
	require.Zero(t, messages(t, js))
}
