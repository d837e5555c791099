package objectstore

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

// drawChanges also applies the changes to model.
func drawChanges(t *rapid.T, model []byte) (changes []Change) {
	pages := pagesIn(int64(len(model)))
	for page := int64(0); ; {
		page += rapid.Int64Range(0, 30).Draw(t, "gap")
		count := min(rapid.Int64Range(1, 20).Draw(t, "count"), pages-page)
		if count <= 0 {
			return changes
		}
		target := model[page*PageSize : min((page+count)*PageSize, int64(len(model)))]
		c := Change{Page: page, Data: make([]byte, count*PageSize)}
		switch rapid.SampledFrom([]string{"noise", "zero data", "zeros", "same"}).Draw(t, "kind") {
		case "noise":
			copy(c.Data, noise(rapid.Byte().Draw(t, "seed"), len(target)))
		case "zeros":
			c = Change{Page: page, Zeros: count}
		case "same":
			copy(c.Data, target)
		}
		clear(target)
		copy(target, c.Data)
		changes, page = append(changes, c), page+count
	}
}

func TestAStackReadsLikeAByteArray(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		ctx, js := t.Context(), withBucket(t, c, 0)
		stores := []*Store{open(t, js, Options{CacheDir: t.TempDir(), CacheBytes: 1 << 20}), open(t, js, Options{})}
		rapid.Check(t, func(t *rapid.T) {
			var blob Blob
			var model []byte
			for range rapid.IntRange(1, 3).Draw(t, "opens") {
				model = append(model, make([]byte, rapid.IntRange(0, 60*PageSize).Draw(t, "growth"))...)
				blob.Size = int64(len(model))
				stack, err := stores[rapid.IntRange(0, 1).Draw(t, "store")].OpenBlob(ctx, blob)
				require.NoError(t, err)
				for range rapid.IntRange(1, 4).Draw(t, "layers") {
					blob, err = stack.Push(ctx, owner, each(drawChanges(t, model)...))
					require.NoError(t, err)
					for _, from := range []int{0, rapid.IntRange(0, len(model)).Draw(t, "from")} {
						got := bytes.Repeat([]byte{0xee}, len(model)-from)
						require.NoError(t, stack.Read(ctx, got, int64(from)))
						require.True(t, bytes.Equal(model[from:], got))
					}
				}
			}
			require.NoError(t, stores[1].Verify(ctx, blob.Layers...))
		})
	})
}

func TestAThousandLayersRead(t *testing.T) {
	js := withBucket(t, natstest.Start(t, 1), 0)
	model := make([]byte, 300*PageSize)
	stack, err := open(t, js, Options{}).OpenBlob(t.Context(), Blob{Size: int64(len(model))})
	require.NoError(t, err)
	for i := range 1000 {
		page := i * 7 % 300
		model[page*PageSize+i]++
		_, err := stack.Push(t.Context(), owner, each(Change{Page: int64(page), Data: model[page*PageSize:][:PageSize]}))
		require.NoError(t, err)
	}
	require.Len(t, stack.Blob().Layers, 1000)
	requireBlob(t, open(t, js, Options{}), stack.Blob(), model)
}

func TestAnIndexSpansMessages(t *testing.T) {
	ctx, js := t.Context(), withBucket(t, natstest.Start(t, 1), 0)
	cacheDir := t.TempDir()
	stack, err := open(t, js, Options{CacheDir: cacheDir}).OpenBlob(ctx, Blob{Size: 1 << 40})
	require.NoError(t, err)
	// Zero extents make a large index cheaply, once there is something to mask.
	const zeros, stride = format.PartSize / 2, 2
	stack.pages.Set(0, zeros*stride, new(layer), 0)
	var changes []Change
	for i := range int64(zeros) {
		changes = append(changes, Change{Page: i * stride, Zeros: 1})
	}
	data := noise(1, 5*frameBytes)
	blob, err := stack.Push(ctx, owner, each(append(changes, Change{Page: 1 << 27, Data: data})...))
	require.NoError(t, err)
	stored, info := ordinaryGet(t, js, blob.Layers[0])
	require.EqualValues(t, 5+2+1, info.Chunks)

	fetched := func(o Options) int64 {
		s := open(t, js, o)
		stack, err := s.OpenBlob(ctx, blob)
		require.NoError(t, err)
		got := make([]byte, len(data))
		require.NoError(t, stack.Read(ctx, got, 1<<27*PageSize))
		require.True(t, bytes.Equal(data, got))
		return s.Stats().FetchedBytes
	}
	require.Less(t, fetched(Options{}), int64(len(stored)+1000), "every hint is right")
	require.Zero(t, fetched(Options{CacheDir: cacheDir}))

	storetest.FlipByte(t, js, blob.Layers[0], -2)
	_, err = open(t, js, Options{}).OpenBlob(ctx, blob)
	requireCode(t, schemas.CodeCorrupt, err, blob.Layers[0], "index part 1")
}

func TestImportSkipsHolesAndZeros(t *testing.T) {
	ctx, js := t.Context(), withBucket(t, natstest.Start(t, 1), 0)
	s := open(t, js, Options{})
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	require.NoError(t, err)
	defer func() { require.NoError(t, f.Close()) }()
	const size, at = 1<<40 + 10, 1<<39 + 100
	require.NoError(t, f.Truncate(size))
	_, err = f.WriteAt(append([]byte("hello"), make([]byte, 3<<20)...), at)
	require.NoError(t, err)

	var reports []int64
	blob, err := s.Import(ctx, owner, f, size, func(done int64) { reports = append(reports, done) })
	require.NoError(t, err)
	require.True(t, slices.IsSorted(reports) && len(reports) < 10, "%v", reports)
	require.EqualValues(t, size, reports[len(reports)-1])
	require.Less(t, s.Stats().StoredBytes, int64(1000))
	stack, err := s.OpenBlob(ctx, blob)
	require.NoError(t, err)
	got := make([]byte, 7)
	require.NoError(t, stack.Read(ctx, got, at-1))
	require.Equal(t, "\x00hello\x00", string(got))

	require.Empty(t, importBytes(t, s, make([]byte, 1<<20)).Layers)
}

func TestAStepStoresOnlyWhatChanged(t *testing.T) {
	s := open(t, withBucket(t, natstest.Start(t, 1), 0), Options{CacheDir: t.TempDir()})
	data := noise(1, 2000*PageSize)
	stack, err := s.OpenBlob(t.Context(), importBytes(t, s, data))
	require.NoError(t, err)
	blob, err := stack.Push(t.Context(), owner, each(Change{Data: data}))
	require.NoError(t, err)
	require.Len(t, blob.Layers, 1)

	for _, page := range rand.New(rand.NewPCG(1, 1)).Perm(2000)[:400] {
		data[page*PageSize]++
	}
	before := s.Stats()
	_, err = stack.Push(t.Context(), owner, each(Change{Data: data}))
	require.NoError(t, err)
	require.Less(t, s.Stats().StoredBytes-before.StoredBytes, int64(402*PageSize))
	require.Zero(t, s.Stats().FetchedBytes)
}

func TestConcurrentWritersShareOneBudget(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		js := withBucket(t, c, 0)
		s := open(t, js, Options{})
		s.budget.TryAcquire(writeBudget - 3*frameBytes)
		blobs := make([]Blob, 8)
		var group errgroup.Group
		for i := range blobs {
			group.Go(func() (err error) {
				blobs[i], err = s.Import(t.Context(), owner, bytes.NewReader(noise(byte(i), 1<<19)), 1<<19, nil)
				return err
			})
		}
		require.NoError(t, group.Wait())
		require.True(t, s.budget.TryAcquire(3*frameBytes), "all of the budget is returned")
		for i, blob := range blobs {
			requireBlob(t, s, blob, noise(byte(i), 1<<19))
		}
	})
}
