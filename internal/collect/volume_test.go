package collect_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/schemas"
)

// A sandbox is removed after each step of an attach, and nobody hands the volume
// back but the collector.
func TestAVolumeKeepsItsNewestContentsWhereverItsHolderStopped(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		data := w.volume("data")
		for reached := range 4 {
			want := w.logged("data").Head
			b := w.create("web", schemas.Snapshot{}, data)
			var taken string
			for _, step := range []func(){
				func() { taken = b.take() },
				func() { b.do(b.State.ConfirmVolumes(taken)) },
				func() {
					for range sandbox.KeepNewest {
						b.step()
					}
					m, err := manifest.Get(w.ctx, w.Store, b.State.Snapshot.Manifest)
					require.NoError(t, err)
					w.collect()
					require.False(t, w.has(want.Layers[0]), "what it was attached with is superseded")
					want = attach.Contents(m.Disks[1])
				},
			}[:reached] {
				step()
				w.collect()
			}
			b.remove()
			w.collect()
			after := w.logged("data")
			require.Equal(t, []any{schemas.StateAvailable, want}, []any{after.Status, after.Head}, reached)
			require.Empty(t, w.box("web").State.Pins)
			require.Equal(t, 1, w.collect().KeptObjects)
			require.NoError(t, w.Store.Verify(w.ctx, want.Layers...))
		}
	})
}

func TestOneOfManySandboxesGetsAVolume(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		data := w.volume("data")
		outcomes := make([]error, 6)
		var racing sync.WaitGroup
		var boxes []*box
		for i := range outcomes {
			boxes = append(boxes, w.create(fmt.Sprint("s", i), schemas.Snapshot{}, data))
		}
		for i, b := range boxes {
			racing.Go(func() { _, outcomes[i] = w.Take(w.ctx, b.Address(), b.State, sandbox.Cause{}, b.tag()) })
		}
		racing.Wait()
		winner := w.logged("data").Holder.Sandbox
		for i, b := range boxes {
			if b.Address().Name == winner {
				require.NoError(t, outcomes[i])
				continue
			}
			require.Equal(t, schemas.CodeConflict, schemas.CodeOf(outcomes[i]))
			require.ErrorContains(t, outcomes[i], winner)
			b.remove()
		}
		w.collect()
		require.Equal(t, winner, w.logged("data").Holder.Sandbox, "a loser gives back nothing")
	})
}

func TestAHostThatAttachesLateIsUndone(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		b := w.create("web", schemas.Snapshot{}, w.volume("data"))
		stalled, want := *b, w.logged("data").Head
		b.remove()
		require.NoError(t, w.Release(w.ctx, b.Address(), sandbox.Cause{}))
		stalled.take()
		require.True(t, w.logged("data").Attached())
		w.collect()
		require.Equal(t, []any{false, want}, []any{w.logged("data").Attached(), w.logged("data").Head})
	})
}

func TestAVolumeIsNeverHandedBackStale(t *testing.T) {
	t.Parallel()
	w := newWorld(t, natstest.Start(t, 1))
	b := w.create("web", schemas.Snapshot{}, w.volume("data")).start()
	storetest.FlipByte(t, w.js, b.step().Manifest, 0)
	b.remove()
	_, err := w.gc.Logs.Load(w.ctx, volume.Address("default", "data"), sandbox.Cause{})
	require.True(t, errors.Is(err, attach.ErrOrphaned), err)
	require.True(t, w.logged("data").Attached())
}
