package objectstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/objectstore/internal/policy"
	"github.com/sandstate/sandstate/schemas"
)

const waste = 0.25

func emptyStack(t testing.TB, s *Store, pages int64) *Stack {
	stack, err := s.OpenBlob(t.Context(), Blob{Size: pages * PageSize})
	require.NoError(t, err)
	return stack
}

func push(t testing.TB, stack *Stack, changes ...Change) Blob {
	blob, err := stack.Push(t.Context(), owner, each(changes...))
	require.NoError(t, err)
	return blob
}

func settle(t require.TestingT, stack *Stack) Blob {
	for stack.MergeDue(waste) {
		require.NoError(t, stack.Merge(context.Background(), owner, waste))
	}
	return stack.Blob()
}

// collect removes all but a blob's layers, and returns their size.
func collect(t testing.TB, s *Store, keep Blob) (bytes int64) {
	for _, o := range listed(t, s) {
		if slices.Contains(keep.Layers, o.ID) {
			bytes += o.Bytes
		} else {
			require.NoError(t, s.Remove(t.Context(), o))
		}
	}
	return bytes
}

// eightLayers is the shallowest stack that is due for a merge, and its bytes.
func eightLayers(t testing.TB, s *Store) (*Stack, []byte) {
	stack := emptyStack(t, s, 16)
	for page := 0; page < 16; page += 2 {
		require.False(t, stack.MergeDue(waste))
		push(t, stack, Change{Page: int64(page), Data: labelled("old", page, 2)})
	}
	require.True(t, stack.MergeDue(waste))
	return stack, labelled("old", 0, 16)
}

// requireNothingSpare checks a layer that was just merged, page by page.
func requireNothingSpare(t require.TestingT, stack *Stack, at int) {
	below := map[int64]bool{}
	for _, l := range stack.layers[:at] {
		for e := range l.data() {
			for i := range e.Count {
				below[e.Page+i] = true
			}
		}
	}
	merged := stack.layers[at]
	require.Equal(t, merged.index.Slots(), stack.pages.Count(merged))
	for e := range merged.index.Extents() {
		for page := e.Page; e.Zero && page < e.Page+e.Count; page++ {
			require.True(t, below[page] && stack.IsHole(page*PageSize, PageSize), "the zeros of page %d hide nothing", page)
		}
	}
}

func TestAMergedStackReadsLikeAByteArray(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		ctx, js := t.Context(), withBucket(t, c, 0)
		stores := []*Store{open(t, js, Options{CacheDir: t.TempDir(), CacheBytes: 1 << 20}), open(t, js, Options{})}
		rapid.Check(t, func(t *rapid.T) {
			model := make([]byte, rapid.IntRange(1, 60*PageSize).Draw(t, "size"))
			reopen := func(blob Blob) *Stack {
				stack, err := stores[rapid.IntRange(0, 1).Draw(t, "store")].OpenBlob(ctx, blob)
				require.NoError(t, err)
				require.Equal(t, blob, stack.Blob())
				return stack
			}
			stack := reopen(Blob{Size: int64(len(model))})
			for range rapid.IntRange(10, 40).Draw(t, "steps") {
				before := stack.Blob()
				switch n := stack.Depth(); rapid.SampledFrom([]string{"push", "push", "push", "range", "due", "reopen"}).Draw(t, "step") {
				case "push":
					after, err := stack.Push(ctx, owner, each(drawChanges(t, model)...))
					require.NoError(t, err)
					require.Equal(t, len(after.Layers) == n, after.Same(before))
					before = after
				case "range": // any, whatever the policy would say
					from := rapid.IntRange(0, n).Draw(t, "from")
					to := rapid.IntRange(from, n).Draw(t, "to")
					layers := slices.Clone(stack.layers)
					require.NoError(t, stack.mergeRange(ctx, owner, layers[:from], layers[from:to]))
					if stack.Depth() > n-(to-from) {
						requireNothingSpare(t, stack, from)
					}
				case "due":
					settle(t, stack)
				case "reopen":
					model = append(model, make([]byte, rapid.IntRange(0, 2*PageSize).Draw(t, "growth"))...)
					before.Size = int64(len(model))
					stack = reopen(before)
				}
				require.True(t, stack.Blob().Same(before))
				for _, stack := range []*Stack{stack, reopen(stack.Blob())} {
					got := bytes.Repeat([]byte{0xee}, len(model))
					require.NoError(t, stack.Read(ctx, got, 0))
					require.True(t, bytes.Equal(model, got))
				}
			}
			require.NoError(t, stores[1].Verify(ctx, stack.Blob().Layers...))
		})
	})
}

func TestAMergeKeepsTheVersion(t *testing.T) {
	stack, _ := eightLayers(t, open(t, withBucket(t, natstest.Start(t, 1), 0), Options{}))
	before, merged := stack.Blob(), settle(t, stack)
	require.Len(t, merged.Layers, 1)
	require.Equal(t, before.Layers[7], merged.Content)
	require.True(t, push(t, stack).Same(before), "an empty push is no new version")
	require.False(t, merged.Same(Blob{Size: before.Size, Layers: before.Layers[:7]}))
	require.False(t, merged.Same(Blob{Size: 2 * before.Size, Layers: before.Layers}))

	zeroed := push(t, stack, Change{Zeros: 16})
	require.Empty(t, zeroed.Content)
	require.False(t, zeroed.Same(merged))
	require.Equal(t, Blob{Size: before.Size, Content: zeroed.Layers[1]}, settle(t, stack))
}

func TestFreedPagesLeaveTheStore(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		const pages = policy.MinDead + 200
		js := withBucket(t, c, 0)
		s, data := open(t, js, Options{}), noise(1, pages*PageSize)
		stack, err := s.OpenBlob(t.Context(), importBytes(t, s, data))
		require.NoError(t, err)
		push(t, stack, Change{Page: 100, Zeros: policy.MinDead})
		clear(data[100*PageSize:][:policy.MinDead*PageSize])
		require.False(t, stack.MergeDue(0.9))
		require.InDelta(t, 200*PageSize, collect(t, s, settle(t, stack)), PageSize)
		requireBlob(t, open(t, js, Options{}), stack.Blob(), data)

		push(t, stack, Change{Zeros: pages})
		before := s.Stats()
		blob := settle(t, stack)
		require.Equal(t, before, s.Stats(), "dead layers go without I/O")
		collect(t, s, blob)
		require.Zero(t, messages(t, js))
	})
}

func TestAThousandStepsLevelOff(t *testing.T) {
	const pages, hot, perStep = 2000, 200, 2
	js := withBucket(t, natstest.Start(t, 1), 0)
	s, model := open(t, js, Options{}), noise(1, pages*PageSize)
	image := importBytes(t, s, model)
	stack, err := s.OpenBlob(t.Context(), image)
	require.NoError(t, err)
	random, began := rand.New(rand.NewPCG(1, 1)), s.Stats().StoredBytes
	var deepest int
	for step := 1; step <= 1000; step++ {
		var changes []Change
		for _, page := range slices.Sorted(slices.Values(random.Perm(hot)[:perStep])) {
			data := model[page*PageSize:][:PageSize]
			data[step]++
			changes = append(changes, Change{Page: int64(page), Data: data})
		}
		push(t, stack, changes...)
		deepest = max(deepest, len(settle(t, stack).Layers))
		if step%250 == 0 {
			require.Less(t, collect(t, s, stack.Blob()), int64(pages+3*hot)*PageSize, "after %d steps", step)
		}
	}
	amplification := float64(s.Stats().StoredBytes-began) / (1000 * perStep * PageSize)
	t.Logf("at most %d layers; each page written %.1f times", deepest, amplification)
	require.LessOrEqual(t, deepest, 16)
	require.Less(t, amplification, math.Log2(1000))
	require.Equal(t, image.Layers[0], stack.Blob().Layers[0], "the image is still shared")
	requireBlob(t, open(t, js, Options{}), stack.Blob(), model)
}

func TestAReadOutlivesTheLayersItBeganOn(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		ctx, js := t.Context(), withBucket(t, c, 0)
		s := open(t, js, Options{})
		stack, want := eightLayers(t, s)
		// The read joins a fetch of its first frame that is held up, while the merge
		// finds that frame in memory.
		first, release := stack.layers[0], make(chan struct{})
		s.flights.DoChan(first.id+"/0", func() (any, error) {
			<-release
			_, pages, err := s.fetchFrame(ctx, first, 0)
			return pages, err
		})
		got, waiting := make([]byte, 2*PageSize), make(chan struct{})
		var group errgroup.Group
		group.Go(func() error { return stack.Read(&watched{Context: ctx, waiting: waiting}, got, 0) })
		<-waiting
		s.memory.Add(first.index.Frames[0].Hash, want[:2*PageSize])
		collect(t, s, settle(t, stack))
		c.AwaitReplicas("OBJ_sandstate-blobs-0")
		close(release)
		require.NoError(t, group.Wait())
		require.True(t, bytes.Equal(want[:2*PageSize], got))
	})
}

// watched is a context that tells when somebody first waits on it.
type watched struct {
	context.Context
	waiting chan struct{}
	told    atomic.Bool
}

func (w *watched) Done() <-chan struct{} {
	if !w.told.Swap(true) {
		close(w.waiting)
	}
	return w.Context.Done()
}

func TestPushesAndReadsOvertakeAMerge(t *testing.T) {
	ctx, js := t.Context(), withBucket(t, natstest.Start(t, 1), 0)
	s := open(t, js, Options{})
	stack, want := eightLayers(t, s)
	// The merge reads frame after frame, and is held up at the last.
	last, release := stack.layers[7], make(chan struct{})
	s.flights.DoChan(last.id+"/0", func() (any, error) {
		<-release
		return labelled("old", 14, 2), nil
	})
	var group errgroup.Group
	waiting := make(chan struct{})
	group.Go(func() error { return stack.Merge(&watched{Context: ctx, waiting: waiting}, owner, waste) })
	<-waiting

	pushed := push(t, stack, Change{Page: 1, Data: labelled("new", 1, 2)}, Change{Page: 5, Zeros: 2})
	copy(want[PageSize:], labelled("new", 1, 2))
	clear(want[5*PageSize : 7*PageSize])
	got := make([]byte, len(want))
	require.NoError(t, stack.Read(ctx, got[:14*PageSize], 0))
	close(release)
	require.NoError(t, group.Wait())

	merged := stack.Blob()
	require.Equal(t, pushed.Layers[8:], merged.Layers[1:])
	require.True(t, merged.Same(pushed))
	collect(t, s, merged)
	require.NoError(t, stack.Read(ctx, got, 0))
	require.True(t, bytes.Equal(want, got))
	requireBlob(t, open(t, js, Options{}), merged, want)
}

func TestMergesRacePushesReadsAndRemovals(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		const pages, steps = 32, 80
		js := withBucket(t, c, 0)
		s := open(t, js, Options{CacheDir: t.TempDir(), CacheBytes: 64 << 10})
		stack := emptyStack(t, s, pages)
		// A step stamps a page with its number, and zeros another.
		stamped := func(step uint64) int64 { return int64(step * 7 % pages) }
		zeroed := func(step uint64) int64 { return (stamped(step) + 21) % pages }
		pageOf := func(step uint64) []byte { return bytes.Repeat(binary.BigEndian.AppendUint64(nil, step), PageSize/8) }
		after := make([][pages]uint64, steps+1)
		for step := uint64(1); step <= steps; step++ {
			after[step] = after[step-1]
			after[step][stamped(step)] = step
			if step%3 == 0 {
				after[step][zeroed(step)] = 0
			}
		}
		bytesAfter := func(step uint64) (all []byte) {
			for _, stamp := range after[step] {
				all = append(all, pageOf(stamp)...)
			}
			return all
		}

		var done atomic.Uint64
		pushed := make(chan struct{}, steps)
		group, ctx := errgroup.WithContext(t.Context())
		group.Go(func() error {
			defer close(pushed)
			for step := uint64(1); step <= steps; step++ {
				changes := []Change{{Page: stamped(step), Data: pageOf(step)}}
				if step%3 == 0 {
					changes = append(changes, Change{Page: zeroed(step), Zeros: 1})
					slices.SortFunc(changes, func(a, b Change) int { return int(a.Page - b.Page) })
				}
				if _, err := stack.Push(ctx, owner, each(changes...)); err != nil {
					return err
				}
				done.Store(step)
				pushed <- struct{}{}
			}
			return nil
		})
		group.Go(func() (err error) {
			for range pushed {
				for err == nil && stack.MergeDue(waste) {
					before := stack.Blob().Layers
					err = stack.Merge(ctx, owner, waste)
					for _, id := range before {
						if err == nil && !slices.Contains(stack.Blob().Layers, id) {
							err = s.Remove(ctx, Object{ID: id})
						}
					}
				}
			}
			return err
		})
		group.Go(func() error {
			got := make([]byte, pages*PageSize)
			for from := done.Load(); from < steps && ctx.Err() == nil; from = done.Load() {
				if err := stack.Read(ctx, got, 0); err != nil {
					return err
				}
				for to := min(done.Load()+1, steps); !bytes.Equal(got, bytesAfter(from)); from++ {
					if from == to {
						return fmt.Errorf("a read up to step %d saw no version of the blob", to)
					}
				}
			}
			return nil
		})
		require.NoError(t, group.Wait())
		require.LessOrEqual(t, stack.Depth(), policy.MaxDepth)
		requireBlob(t, open(t, js, Options{}), stack.Blob(), bytesAfter(steps))
	})
}

func TestAFailedMergeChangesNothing(t *testing.T) {
	ctx, js := t.Context(), withBucket(t, natstest.Start(t, 1), 0)
	s := open(t, js, Options{})
	stack, want := eightLayers(t, s)
	before, stored := stack.Blob(), messages(t, js)

	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	require.ErrorIs(t, stack.Merge(cancelled, owner, waste), context.Canceled)
	require.NoError(t, AddBucket(ctx, js, 0, 1, int64(firstBucket(t, js).CachedInfo().State.Bytes)+500))
	requireCode(t, schemas.CodeStorageFull, stack.Merge(ctx, owner, waste))
	require.Equal(t, before, stack.Blob())
	require.Equal(t, stored, messages(t, js))

	require.NoError(t, AddBucket(ctx, js, 1, 1, 0))
	require.Len(t, settle(t, stack).Layers, 1)
	requireBlob(t, open(t, js, Options{}), stack.Blob(), want)
}

func TestMergingGoesOnAboveADamagedLayer(t *testing.T) {
	js := withBucket(t, natstest.Start(t, 1), 0)
	stack, _ := eightLayers(t, open(t, js, Options{}))
	before := stack.Blob()
	storetest.FlipByte(t, js, before.Layers[0], 0)
	requireCode(t, schemas.CodeCorrupt, stack.Merge(t.Context(), owner, waste), before.Layers[0])
	require.Equal(t, before, settle(t, stack))

	push(t, stack, Change{Page: 15, Data: labelled("new", 15, 1)})
	after := settle(t, stack)
	require.Len(t, after.Layers, 2)
	require.Equal(t, before.Layers[0], after.Layers[0])
}
