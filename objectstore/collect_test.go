package objectstore

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/objectstore/internal/bucket"
	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

// key identifies the stored thing: it is the ID, if there is one.
func (o Object) key() string {
	if o.ID != "" {
		return o.ID
	}
	return o.entry.Bucket.String() + "/" + o.entry.NUID
}

func listed(t testing.TB, s *Store) map[string]Object {
	objects, err := s.List(t.Context())
	require.NoError(t, err)
	byKey := map[string]Object{}
	for _, o := range objects {
		byKey[o.key()] = o
	}
	require.Len(t, byKey, len(objects), "nothing is listed twice")
	return byKey
}

func onlyObject(t testing.TB, s *Store) Object {
	objects, err := s.List(t.Context())
	require.NoError(t, err)
	require.Len(t, objects, 1)
	return objects[0]
}

func send(t testing.TB, u *bucket.Upload, chunks ...[]byte) {
	for _, data := range chunks {
		ack, err := u.Send(data, nil)
		require.NoError(t, err)
		_, err = u.Wait(t.Context(), ack)
		require.NoError(t, err)
	}
}

func TestAListingAsksAgainUntilItsConsumerIsHeardOf(t *testing.T) {
	c := natstest.Start(t, 1)
	js := withBucket(t, c, 0)
	id, err := open(t, js, Options{}).Put(t.Context(), owner, noise(1, 1000))
	require.NoError(t, err)
	late := logtest.Proxy(t, c.URL(), logtest.LateConsumers(t, js, 2), nil)
	require.Equal(t, id, onlyObject(t, open(t, late, Options{})).ID)
}

func TestRemovingAllThatIsListedEmptiesTheBuckets(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		ctx, js := t.Context(), withBucket(t, c, 0)
		s, began := open(t, js, Options{}), time.Now()
		require.Empty(t, listed(t, s))
		const odd = "a b.*/>é"
		content, err := s.Put(ctx, odd, noise(1, 600<<10))
		require.NoError(t, err)
		send(t, s.buckets.NewUpload(0, odd, time.Minute), noise(1, 1000), noise(2, 200), noise(3, 30))
		require.NoError(t, AddBucket(ctx, js, 1, c.Replicas, 0))
		layer := importBytes(t, open(t, js, Options{}), noise(2, 3*frameBytes)).Layers[0]

		objects := listed(t, s)
		require.Len(t, objects, 3)
		require.Equal(t, odd, objects[content].Owner)
		require.InDelta(t, 600<<10, objects[content].Bytes, 1000)
		require.Equal(t, owner, objects[layer].Owner)
		require.InDelta(t, 3*frameBytes, objects[layer].Bytes, 1000)
		for _, o := range objects {
			require.WithinRange(t, o.Written, began, time.Now())
			if o.ID == "" {
				require.Equal(t, odd, o.Owner)
				require.EqualValues(t, 1230, o.Bytes)
			} else {
				stat, err := s.Stat(ctx, o.ID)
				require.NoError(t, err)
				require.Equal(t, o, stat)
			}
			require.NoError(t, s.Remove(ctx, o))
			require.NoError(t, s.Remove(ctx, o))
			require.NotContains(t, listed(t, s), o.key())
		}
		for n := range 2 {
			stream, err := js.Stream(ctx, fmt.Sprint("OBJ_sandstate-blobs-", n))
			require.NoError(t, err)
			require.Zero(t, stream.CachedInfo().State.Bytes)
		}
		_, err = s.Stat(ctx, layer)
		requireCode(t, schemas.CodeNotFound, err, layer)
		_, err = s.Stat(ctx, ">")
		requireCode(t, schemas.CodeInvalid, err)
		requireCode(t, schemas.CodeInvalid, s.Remove(ctx, Object{}))
	})
}

func TestAnUploadThatWentOnIsNotRemoved(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		ctx, js := t.Context(), withBucket(t, c, 0)
		s := open(t, js, Options{})
		u := s.buckets.NewUpload(0, owner, time.Minute)
		send(t, u, []byte("frame"))
		begun := onlyObject(t, s)
		send(t, u, []byte("root"))
		require.NoError(t, s.Remove(ctx, begun))
		sent := onlyObject(t, s)
		require.Empty(t, sent.ID)
		id := format.ID([]byte("root"))
		_, err := u.Commit(ctx, id, format.KindLayer)
		require.NoError(t, err)
		require.NoError(t, s.Remove(ctx, sent))
		require.Equal(t, 3, messages(t, js))

		require.NoError(t, s.Remove(ctx, Object{ID: id}))
		require.Zero(t, messages(t, js))
	})
}

func TestAFullBucketTakesRemovals(t *testing.T) {
	ctx, s := t.Context(), open(t, withBucket(t, natstest.Start(t, 1), 300<<10), Options{})
	_, err := s.Put(ctx, owner, noise(1, 200<<10))
	require.NoError(t, err)
	_, err = s.Put(ctx, owner, noise(2, 200<<10))
	requireCode(t, schemas.CodeStorageFull, err)
	require.NoError(t, s.Remove(ctx, onlyObject(t, s)))
	_, err = s.Put(ctx, owner, noise(2, 200<<10))
	require.NoError(t, err)
}

func TestOtherProgramsKeepTheirObjectsAndLoseTheirTombstones(t *testing.T) {
	ctx, js := t.Context(), withBucket(t, natstest.Start(t, 1), 0)
	s := open(t, js, Options{})
	ordinary, err := js.ObjectStore(ctx, "sandstate-blobs-0")
	require.NoError(t, err)
	_, err = ordinary.PutString(ctx, "notes", "mine")
	require.NoError(t, err)
	id, err := s.Put(ctx, owner, []byte("ours"))
	require.NoError(t, err)
	require.NoError(t, ordinary.Delete(ctx, id))

	_, err = s.Stat(ctx, id)
	requireCode(t, schemas.CodeNotFound, err)
	require.NoError(t, s.Remove(ctx, onlyObject(t, s)))
	require.Equal(t, 2, messages(t, js))
	notes, err := ordinary.GetString(ctx, "notes")
	require.NoError(t, err)
	require.Equal(t, "mine", notes)
}

// fill stores n empty objects.
func fill(t testing.TB, js jetstream.JetStream, n int) {
	s := open(t, js, Options{})
	var group errgroup.Group
	group.SetLimit(64)
	for range n {
		group.Go(func() error {
			_, err := s.Put(t.Context(), "0123456789abcdef0123456789abcdef/17/4711", nil)
			return err
		})
	}
	require.NoError(t, group.Wait())
}

func BenchmarkList(b *testing.B) {
	for _, n := range []int{10_000, 120_000} { // the larger takes two pages of subjects
		js := withBucket(b, natstest.Start(b, 1), 0)
		fill(b, js, n)
		b.Run(fmt.Sprint(n, "/first"), func(b *testing.B) {
			for b.Loop() {
				require.Equal(b, n, len(listed(b, open(b, js, Options{}))))
			}
		})
		b.Run(fmt.Sprint(n, "/again"), func(b *testing.B) {
			s := open(b, js, Options{})
			listed(b, s)
			for b.Loop() {
				require.Equal(b, n, len(listed(b, s)))
			}
		})
	}
}

func TestAListingReadsOnlyWhatIsNew(t *testing.T) {
	ctx, js := t.Context(), withBucket(t, natstest.Start(t, 1), 0)
	fill(t, js, 20)
	s := open(t, js, Options{})
	first := listed(t, s)
	fetched := s.Stats().FetchedBytes
	require.Equal(t, first, listed(t, s))
	require.Equal(t, fetched, s.Stats().FetchedBytes)

	// A bucket that is made anew has other objects at sequences already read.
	require.NoError(t, js.DeleteObjectStore(ctx, "sandstate-blobs-0"))
	require.NoError(t, AddBucket(ctx, js, 0, 1, 0))
	id, err := s.Put(ctx, owner, nil)
	require.NoError(t, err)
	require.Equal(t, id, onlyObject(t, s).ID)
}

func TestCollectionRunsBesideWriters(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		js := withBucket(t, c, 0)
		s, collector := open(t, js, Options{}), open(t, js, Options{})
		writing, done := context.WithCancel(t.Context())
		stored := make(chan string, 60)
		var group errgroup.Group
		group.Go(func() error {
			defer done()
			for range cap(stored) {
				id, err := s.Put(t.Context(), "kept", []byte("kept"))
				if err != nil {
					return err
				}
				stored <- id
				if _, err = s.Put(t.Context(), "garbage", nil); err != nil {
					return err
				}
			}
			return nil
		})
		var kept []string
		for last := false; !last; {
			last = writing.Err() != nil
			for range len(stored) {
				kept = append(kept, <-stored)
			}
			objects := listed(t, collector)
			for _, id := range kept {
				require.Contains(t, objects, id)
			}
			for _, o := range objects {
				if o.Owner == "garbage" && o.ID != "" {
					require.NoError(t, collector.Remove(t.Context(), o))
				}
			}
		}
		require.NoError(t, group.Wait())
		require.NoError(t, s.Verify(t.Context(), kept...))
		require.Equal(t, 2*cap(stored), messages(t, js))
	})
}

func TestPruneDropsOnlyWhatIsGone(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		ctx, js, dir := t.Context(), withBucket(t, c, 0), t.TempDir()
		s, data := open(t, js, Options{CacheDir: dir}), noise(1, 4*frameBytes)
		kept := importBytes(t, s, data)
		keptBytes := s.Stats().CachedBytes
		for _, restart := range []bool{false, true} {
			gone := importBytes(t, s, noise(2, 4*frameBytes))
			require.NoError(t, s.Remove(ctx, Object{ID: gone.Layers[0]}))
			if restart {
				require.NoError(t, os.WriteFile(filepath.Join(dir, "00ff-0.cache"), data, 0o600))
				s = open(t, js, Options{CacheDir: dir})
			}
			require.NoError(t, s.Prune(ctx))
			require.Equal(t, keptBytes, s.Stats().CachedBytes)
		}
		s.Forget(importBytes(t, s, noise(3, 4*frameBytes)).Layers)
		require.Equal(t, keptBytes, s.Stats().CachedBytes)
		stack, err := s.OpenBlob(ctx, kept)
		require.NoError(t, err)
		s.disk.Remove(kept.Layers[0])
		require.NoError(t, s.Prune(ctx))
		require.NoError(t, stack.Read(ctx, make([]byte, len(data)), 0))
		require.Zero(t, s.Stats().FetchedBytes, "frames outlive their evicted index")

		require.NoError(t, s.Remove(ctx, Object{ID: kept.Layers[0]}))
		require.NoError(t, s.Prune(ctx))
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Empty(t, left)
	})
}

func TestPruneSparesAnUploadUnderWay(t *testing.T) {
	ctx, s := t.Context(), open(t, withBucket(t, natstest.Start(t, 1), 0), Options{CacheDir: t.TempDir()})
	data := noise(1, 4*window*frameBytes) // more than the pipeline holds
	stack, err := s.OpenBlob(ctx, Blob{Size: int64(len(data))})
	require.NoError(t, err)
	blob, err := stack.Push(ctx, owner, func(yield func(Change, error) bool) {
		if yield(Change{Data: data}, nil) {
			require.NotZero(t, s.Stats().CachedBytes)
			require.NoError(t, s.Prune(ctx))
		}
	})
	require.NoError(t, err)
	requireBlob(t, s, blob, data)
	require.Zero(t, s.Stats().FetchedBytes)
}
