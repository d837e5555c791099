package objectstore

import (
	"bytes"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

func TestAFullBucketRefusesCleanlyUntilAnotherIsAdded(t *testing.T) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		ctx, js := t.Context(), withBucket(t, c, 1<<20)
		s, reader := open(t, js, Options{CacheDir: t.TempDir()}), open(t, js, Options{})
		small, large := noise(1, 100<<10), noise(2, 4<<20)
		first := importBytes(t, s, small)
		before, cached := messages(t, js), s.Stats().CachedBytes

		_, err := s.Import(ctx, owner, bytes.NewReader(large), int64(len(large)), nil)
		requireCode(t, schemas.CodeStorageFull, err)
		_, err = s.Put(ctx, owner, large)
		requireCode(t, schemas.CodeStorageFull, err)
		require.Equal(t, before, messages(t, js))
		require.Equal(t, cached, s.Stats().CachedBytes)

		require.NoError(t, AddBucket(ctx, js, 1, c.Replicas, 0))
		requireBlob(t, reader, importBytes(t, s, large), large)
		requireBlob(t, reader, first, small)
	})
}

func TestAFullServerIsStorageFull(t *testing.T) {
	srv, err := server.NewServer(&server.Options{
		DontListen: true, JetStream: true, JetStreamMaxStore: 1 << 20, JetStreamMaxMemory: 1 << 20, StoreDir: t.TempDir(), NoSigs: true,
	})
	require.NoError(t, err)
	srv.Start()
	defer srv.Shutdown()
	nc, err := nats.Connect("", nats.InProcessServer(srv))
	require.NoError(t, err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	require.NoError(t, err)
	requireCode(t, schemas.CodeStorageFull, AddBucket(t.Context(), js, 0, 1, 2<<20))
	require.NoError(t, AddBucket(t.Context(), js, 0, 1, 0))
	_, err = open(t, js, Options{}).Put(t.Context(), owner, noise(1, 4<<20))
	requireCode(t, schemas.CodeStorageFull, err)
	require.Zero(t, messages(t, js))
}

func TestLoweringALimitNeverDeletes(t *testing.T) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		ctx, js := t.Context(), withBucket(t, c, 0)
		s := open(t, js, Options{})
		blob := importBytes(t, s, noise(1, 1<<20))
		requireCode(t, schemas.CodeInvalid, AddBucket(ctx, js, 0, c.Replicas, 1<<19), "would delete")
		_, err := s.Put(ctx, owner, nil)
		require.NoError(t, err)

		require.NoError(t, AddBucket(ctx, js, 0, c.Replicas, int64(firstBucket(t, js).CachedInfo().State.Bytes)))
		_, err = s.Put(ctx, owner, nil)
		requireCode(t, schemas.CodeStorageFull, err)
		require.NoError(t, AddBucket(ctx, js, 0, c.Replicas, 0))
		_, err = s.Put(ctx, owner, nil)
		require.NoError(t, err)
		require.NoError(t, s.Verify(ctx, blob.Layers...))
	})
}
