package objectstore

import (
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/schemas"
)

func TestDamageIsCorruptAndNamed(t *testing.T) {
	t.Parallel()
	const erased = "missing from every bucket"
	erase := func(t testing.TB, js jetstream.JetStream, _ string, _ int) {
		require.NoError(t, js.DeleteObjectStore(t.Context(), "sandstate-blobs-0"))
		require.Eventually(t, func() bool {
			_, err := js.Conn().Request("$JS.API.DIRECT.GET.OBJ_sandstate-blobs-0", []byte(`{"seq":1}`), time.Second)
			return errors.Is(err, nats.ErrNoResponders)
		}, time.Minute, 10*time.Millisecond, "a replica still answers")
	}
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		js := withBucket(t, c, 0)
		data := labelled("page", 0, 6*framePages)
		for _, test := range []struct {
			damage func(testing.TB, jetstream.JetStream, string, int)
			chunk  int
			want   string
		}{
			{storetest.FlipByte, 3, "frame 3 does not match"},
			{storetest.Drop, 4, "frame 4 is missing"},
			{storetest.FlipByte, -1, "index"},
			{storetest.Drop, -1, "index"},
			{erase, 0, erased},
		} {
			warm, cold := open(t, js, Options{CacheDir: t.TempDir()}), open(t, js, Options{})
			blob := importBytes(t, warm, data)
			id := blob.Layers[0]
			test.damage(t, js, id, test.chunk)
			if test.want != erased {
				c.AwaitReplicas("OBJ_sandstate-blobs-0")
			}
			_, err := readAll(t, cold, blob)
			requireCode(t, schemas.CodeCorrupt, err, id, test.want)
			requireBlob(t, warm, blob, data)
			requireCode(t, schemas.CodeCorrupt, warm.Verify(t.Context(), id), id, test.want)
		}
	})
}

func TestWrongHintsStillRead(t *testing.T) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		js := withBucket(t, c, 0)
		data := labelled("page", 0, 40*framePages)
		blob := importBytes(t, open(t, js, Options{}), data)
		early := Options{CacheDir: t.TempDir()}
		_, err := open(t, js, early).OpenBlob(t.Context(), blob)
		require.NoError(t, err)

		storetest.Move(t, js, blob.Layers[0])
		requireBlob(t, open(t, js, Options{}), blob, data)
		requireBlob(t, open(t, js, early), blob, data) // whose cache knows only the old place
	})
}

func TestTheLeaderAnswersWhenNoReplicaDoes(t *testing.T) {
	js := withBucket(t, natstest.Start(t, 1), 0)
	data := noise(1, 5*frameBytes)
	blob := importBytes(t, open(t, js, Options{}), data)
	config := firstBucket(t, js).CachedInfo().Config
	config.AllowDirect = false
	_, err := js.UpdateStream(t.Context(), config)
	require.NoError(t, err)
	requireBlob(t, open(t, js, Options{}), blob, data)
}
