package collect_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

func TestWhatIsRetainedStaysAndTheRestGoes(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		b := w.create("web", schemas.Snapshot{}).start()
		old, named := b.step(), b.upload()
		b.do(b.State.Name(schemas.CheckpointRequest{Name: "kept"}, named))
		for range sandbox.KeepNewest {
			b.step()
		}
		planned, err := w.gc.Collect(w.ctx, true)
		require.NoError(t, err)
		require.True(t, w.has(old.Manifest), "a dry run erases nothing")
		require.Equal(t, 2+3, planned.FreedObjects, "the first manifest and its disk, and a step")
		require.Equal(t, planned.FreedBytes, w.collect().FreedBytes)
		require.False(t, w.has(old.Manifest))
		for _, s := range b.State.Snapshots() {
			w.requireWhole(s)
		}

		b.remove()
		w.collect()
		require.Zero(t, w.collect())
	})
}

func TestAnUploadIsSparedWhileAnEventMayStillNameIt(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		b, unborn := w.create("web", schemas.Snapshot{}).start(), w.box("unborn")
		ids := map[string]string{}
		for name, owner := range map[string]string{
			"claim": b.tag(), "next": tag.Next(b.Address(), b.Sequence()), "scratch": tag.Scratch(b.Address()),
			"unborn": tag.Next(unborn.Address(), 0), "image": "image/base", "lost": tag.Claim(b.Address(), 100, 100),
		} {
			ids[name] = w.blob(owner).Layers[0]
		}
		left := func() (names []string) {
			w.collect()
			for name, id := range ids {
				if w.has(id) {
					names = append(names, name)
				}
			}
			return names
		}
		require.Len(t, left(), len(ids))
		require.NotEqual(t, tag.Scratch(b.Address()), tag.Scratch(b.Address()), "a new diff must not keep an old one's pages")
		b.do(b.State.WriteFile(schemas.WriteReply{}))
		require.ElementsMatch(t, []string{"claim", "scratch", "unborn", "image", "lost"}, left())
		b.step()
		require.ElementsMatch(t, []string{"scratch", "unborn", "image", "lost"}, left())

		ids["fenced"], w.gc.Grace = w.blob(b.tag()).Layers[0], 0
		require.ElementsMatch(t, []string{"fenced", "scratch", "unborn", "lost"}, left())
		b.do(b.State.Recover(sandbox.Failure{Host: "host"}, "next", "i2"))
		require.ElementsMatch(t, []string{"scratch", "unborn", "lost"}, left())
		b.remove()
		require.ElementsMatch(t, []string{"unborn", "lost"}, left())
	})
}

func TestMemoryThatAVMHasMappedStays(t *testing.T) {
	t.Parallel()
	w := newWorld(t, natstest.Start(t, 1))
	b := w.create("web", schemas.Snapshot{}).start()
	b.do(b.State.Pause(schemas.ReasonRequested, b.upload()))
	m, err := manifest.Get(w.ctx, w.Store, b.State.Snapshot.Manifest)
	require.NoError(t, err)
	claim := b.State.Claim("host", "i")
	claim.Data.Mapped = b.State.Snapshot.Manifest
	b.do(claim)
	b.start()
	for range sandbox.KeepNewest {
		b.step()
	}
	w.collect()
	require.Equal(t, []bool{true, false}, []bool{w.has(m.Memory.Layers[0]), w.has(m.Disks[0].Layers[0])})
	b.do(b.State.Stop(nil))
	w.collect()
	require.False(t, w.has(m.Memory.Layers[0]))
}

// A pass that read each log at a time of its own would see the child before it
// was made, and the parent after it had let go.
func TestAHandoverInTheMiddleOfAPassLosesNothing(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		parent := w.create("parent", schemas.Snapshot{}).start()
		pinned := parent.upload()
		parent.do(parent.State.Pin("", pinned))
		pin := parent.Sequence()
		parent.remove()

		reached, resume := make(chan struct{}), make(chan struct{})
		var once sync.Once
		slow := w.collector(logtest.Proxy(t, w.url, func(subject string, payload []byte) bool {
			if strings.Contains(subject, "MSG.GET") && bytes.Contains(payload, []byte(parent.Address().LogSubject())) {
				once.Do(func() {
					close(reached)
					<-resume
				})
			}
			return true
		}, nil))
		done := make(chan error)
		go func() {
			_, err := slow.Collect(w.ctx, false)
			done <- err
		}()
		<-reached
		w.create("child", pinned)
		parent.do(parent.State.Unpin(pin, schemas.ReasonRequested))
		close(resume)
		require.NoError(t, <-done)
		w.requireWhole(pinned)
	})
}

func TestPassesRunBesideWorkAndEachOther(t *testing.T) {
	each(t, func(t *testing.T, w *world) {
		var passes sync.WaitGroup
		var over atomic.Bool
		defer passes.Wait()
		defer over.Store(true)
		for range 2 {
			gc := w.collector(w.js)
			passes.Go(func() {
				for !over.Load() {
					_, err := gc.Collect(w.ctx, false)
					assert.NoError(t, err)
				}
			})
		}
		b := w.create("g0", schemas.Snapshot{}).start()
		for generation := range 12 {
			b.step()
			pinned := b.upload()
			b.do(b.State.Pin("", pinned))
			pin := b.Sequence()
			b.remove()
			child := w.create(fmt.Sprint("g", generation+1), pinned)
			b.do(b.State.Unpin(pin, schemas.ReasonRequested))
			b = child.start()
			w.requireWhole(pinned)
		}
		w.collect()
		w.requireWhole(b.State.Snapshot)
	})
}

func TestDamageStopsCollection(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(*world, *box){
		"a changed event":    func(w *world, b *box) { logtest.Change(w.t, w.js, b.Address(), 2) },
		"a missing event":    func(w *world, b *box) { logtest.Remove(w.t, w.js, b.Address(), 2) },
		"a damaged manifest": func(w *world, b *box) { storetest.FlipByte(w.t, w.js, b.State.Snapshot.Manifest, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, natstest.Start(t, 1))
			b, gone := w.create("web", schemas.Snapshot{}).start(), w.create("gone", schemas.Snapshot{}).start()
			b.step()
			garbage := gone.step()
			gone.remove()
			damage(w, b)
			_, err := w.gc.Collect(w.ctx, false)
			require.Equal(t, schemas.CodeCorrupt, schemas.CodeOf(err), err)
			require.ErrorContains(t, err, `sandbox "web"`)
			w.requireWhole(garbage)

			b.View, _, err = w.Sandboxes.Salvage(w.ctx, b.Address())
			require.NoError(t, err)
			b.do(b.State.ResetDeleted("damage"))
			w.collect()
			require.Zero(t, w.collect())
		})
	}
}

func TestANewerKindStopsCollection(t *testing.T) {
	t.Parallel()
	w := newWorld(t, natstest.Start(t, 1))
	log := events.NewLog(w.js, func(n int, _ events.Event) (int, error) { return n, nil })
	_, err := log.Append(w.ctx, log.Start(schemas.Address{Namespace: "default", Kind: "future", Name: "x"}), events.Event{Type: "created", Data: []byte("{}")})
	require.NoError(t, err)
	_, err = w.gc.Collect(w.ctx, false)
	require.Equal(t, schemas.CodeIncompatible, schemas.CodeOf(err), err)
}

func TestAPassReadsOnlyTheLogsThatHaveMoved(t *testing.T) {
	t.Parallel()
	w := newWorld(t, natstest.Start(t, 1))
	const idle = 20
	for i := range idle {
		w.create(fmt.Sprint("idle", i), schemas.Snapshot{}).start().step()
	}
	var asked atomic.Int32
	gc := w.collector(logtest.Proxy(t, w.url, func(_ string, payload []byte) bool {
		if bytes.Contains(payload, []byte(streams.LogPrefix+"default")) {
			asked.Add(1)
		}
		return true
	}, nil))
	for range 2 {
		asked.Store(0)
		_, err := gc.Collect(w.ctx, false)
		require.NoError(t, err)
	}
	require.EqualValues(t, idle, asked.Load())
}
