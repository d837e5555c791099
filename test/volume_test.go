package test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/schemas"
)

func (w *world) volume(name string) *client.Volume {
	w.t.Helper()
	v := w.client.Volume(name)
	_, err := v.Create(w.ctx, schemas.VolumeRequest{Size: 256 * mib})
	require.NoError(w.t, err)
	return v
}

func mounted(volume string) []schemas.Mount { return []schemas.Mount{{Volume: volume, Path: "/data"}} }

func (b *box) stop() {
	b.w.t.Helper()
	_, err := b.Stop(b.w.ctx)
	require.NoError(b.w.t, err)
}

func TestVolumeOutlivesItsSandboxes(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a := w.host("a")
		data := w.volume("data")
		first := w.create("first", schemas.CreateRequest{Volumes: mounted("data"), Durability: schemas.DurabilityInterval})
		first.startCounter()
		first.sh(step + "; echo one >/data/notes")
		first.checkpoint("one")

		_, err := w.box("second").Create(w.ctx, small(schemas.CreateRequest{Volumes: mounted("data")}))
		requireCode(t, schemas.CodeConflict, err)
		require.ErrorContains(t, err, `sandbox "first"`)
		_, err = data.Remove(w.ctx)
		requireCode(t, schemas.CodeConflict, err)
		_, err = data.Grow(w.ctx, 1<<30)
		requireCode(t, schemas.CodeConflict, err)

		// Memory goes back only with the volume that it saw.
		first.sh(step + "; cat /data/notes")
		require.Equal(t, schemas.BootMemory, first.rollback("one", "").Boot)
		first.requireSteps(1)
		first.sh("echo two >/data/notes")
		require.Equal(t, []string{"changed /data/notes"}, first.diff("one"))
		kept := first.rollback("one", schemas.VolumesKeep)
		require.Equal(t, schemas.BootCold, kept.Boot)
		require.Contains(t, kept.Detail, `volume "data" has changed`)
		require.Equal(t, "two", first.sh("cat /data/notes"))
		require.Equal(t, schemas.BootMemory, first.rollback("one", schemas.VolumesRewind).Boot)
		first.requireSteps(1)

		// No snapshot holds this write when the sandbox is removed.
		first.sh("echo three >>/data/notes")
		first.remove()
		w.collect()
		a.destroy()
		w.host("b")
		_, err = data.Grow(w.ctx, 512*mib)
		require.NoError(t, err)
		second := w.create("second", schemas.CreateRequest{Volumes: mounted("data")})
		require.Equal(t, "one\nthree", second.sh("cat /data/notes"))

		second.stop()
		grown, err := data.Grow(w.ctx, 1<<30)
		require.NoError(t, err)
		require.Equal(t, []any{schemas.Size(1 << 30), "second"}, []any{grown.Size, grown.Sandbox})
		kib, err := strconv.Atoi(strings.Fields(second.sh("df -k /data | tail -1"))[1])
		require.NoError(t, err)
		require.Greater(t, kib, 900<<10)
	})
}

// requireHolder checks that the volume and the sandboxes agree on who has it.
func requireHolder(w *world, holder string, boxes ...*box) {
	w.t.Helper()
	v, err := w.client.Volume("data").Get(w.ctx)
	require.NoError(w.t, err)
	require.Equal(w.t, holder, v.Sandbox)
	for _, b := range boxes {
		require.Equal(w.t, b.address.Name == holder, len(b.get().Volumes) == 1, b.address.Name)
	}
}

var (
	attachPoints  = []string{"volume-requested", "volume-attached", "volume-confirmed"}
	releasePoints = []string{"volume-released", "volume-detached"}
)

// abandon has the host die at a point of a command that nobody sends again.
func (r *relay) abandon(point string, b *box, verb, body string) {
	r.w.t.Logf("dying at %s of %s", point, verb)
	r.host.dieAt(point)
	b.publish(verb, body, fmt.Sprint("abandoned ", r.n))
	r.host.wait()
	r.host.destroy()
	r.next()
	r.w.collect()
}

func TestHostDiesAtEachPointOfAttachAndDetach(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		r := &relay{w: w}
		r.next()
		w.volume("data")
		one, rival := w.create("one", schemas.CreateRequest{Volumes: mounted("data")}), w.create("rival", schemas.CreateRequest{})
		one.sh("echo kept >/data/notes")
		one.stop()
		rival.stop()
		const attach, detach = `{"volume":"data","path":"/data"}`, `{"volume":"data"}`

		for i, point := range attachPoints {
			r.abandon(releasePoints[i%2], one, schemas.VerbDetachVolume, detach)
			requireHolder(w, "", one, rival)

			r.abandon(point, one, schemas.VerbAttachVolume, attach)
			_, err := rival.AttachVolume(w.ctx, mounted("data")[0])
			if point == "volume-requested" { // the volume had not heard of it, so the rival wins
				require.NoError(t, err)
				require.Empty(t, one.sh("ls /data"))
				requireHolder(w, "rival", one, rival)
				one, rival = rival, one
				rival.stop()
			} else {
				requireCode(t, schemas.CodeConflict, err)
			}
			require.Equal(t, strings.Repeat("more\n", i), strings.TrimPrefix(one.sh("cat /data/notes; echo more >>/data/notes")+"\n", "kept\n"))
			requireHolder(w, one.address.Name, one, rival)
			one.stop()
		}
	})
}

func TestHostDiesAtEachPointOfCreateAndRemoveWithAVolume(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		r := &relay{w: w}
		r.next()
		w.volume("data")
		b := w.box("web")
		want := ""
		for i, point := range append([]string{"claimed"}, attachPoints...) {
			// A create that nobody finishes gives the volume back with its rm.
			r.abandon(point, b, schemas.VerbCreate, `{"image":"tiny","memory":"256m","volumes":[{"volume":"data","path":"/data"}]}`)
			b.remove()
			requireHolder(w, "")

			_, err := crash(r, point, func() (schemas.Sandbox, error) {
				return b.Create(w.ctx, small(schemas.CreateRequest{Volumes: mounted("data")}))
			})
			require.NoError(t, err)
			requireHolder(w, "web", b)
			want = strings.TrimSpace(want + "\n" + point)
			require.Equal(t, want, b.sh("echo "+point+" >>/data/notes; cat /data/notes"))
			r.abandon(releasePoints[i%2], b, schemas.VerbRemove, ``)
			requireHolder(w, "")
			require.Empty(t, b.state().Pins)
		}
	})
}

func TestDamagedVolumeIsRepairedOrRemoved(t *testing.T) {
	w := newWorld(t, 1)
	a := w.host("a")
	for _, name := range []string{"mended", "removed", "rotten"} {
		_, err := w.volume(name).Grow(w.ctx, 512*mib)
		require.NoError(t, err)
		_, err = w.client.Volume(name).Grow(w.ctx, 1<<30)
		require.NoError(t, err)
	}
	a.destroy()
	rotten, err := events.NewLog(w.js, volume.Apply).Load(w.ctx, volume.Address("default", "rotten"))
	require.NoError(t, err)
	storetest.FlipByte(t, w.js, rotten.State.Head.Layers[0], 0)
	logtest.Remove(t, w.js, volume.Address("default", "mended"), 2)
	logtest.Change(t, w.js, volume.Address("default", "removed"), 1)
	w.host("b")

	listed, err := w.client.Volumes(w.ctx)
	require.NoError(t, err)
	require.Contains(t, listed[0].Damage, "event 2")
	_, err = w.box("web").Create(w.ctx, small(schemas.CreateRequest{Volumes: mounted("mended")}))
	requireCode(t, schemas.CodeCorrupt, err)
	_, err = w.client.Collect(w.ctx, schemas.CollectRequest{})
	require.ErrorContains(t, err, `volume "mended"`)

	mended, err := w.client.Volume("mended").Repair(w.ctx)
	require.NoError(t, err)
	require.Equal(t, []any{schemas.StateAvailable, schemas.Size(1 << 30)}, []any{mended.State, mended.Size})
	_, err = w.client.Volume("rotten").Repair(w.ctx)
	require.ErrorContains(t, err, rotten.State.Head.Layers[0])
	w.must("volume", "rm", "removed", "rotten")
	require.Equal(t, 2, w.collect().FreedObjects)

	w.projector()
	kv, err := w.js.KeyValue(w.ctx, schemas.VolumeBucket)
	require.NoError(t, err)
	entry, err := kv.Get(w.ctx, "default.mended")
	require.NoError(t, err)
	require.JSONEq(t, w.must("volume", "get", "mended", "--json"), string(entry.Value()))
}

func TestRepairTakesBackOnlyTheDamagedDisk(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	w.volume("data")
	b := w.create("web", schemas.CreateRequest{Volumes: mounted("data")})
	b.sh("echo monday | tee notes >/data/notes")
	for disk, want := range []string{"monday monday friday", "monday friday monday friday"} {
		b.sh("echo friday | tee -a notes >>/data/notes")
		layers := b.manifest().Disks[disk].Layers
		b.stop()
		storetest.FlipByte(t, w.js, layers[len(layers)-1], 0)
		repaired, err := b.Repair(w.ctx)
		require.NoError(t, err)
		require.Contains(t, repaired.Detail, []string{"the root disk", `volume "data"`}[disk]+" went back")
		w.collect()
		require.Equal(t, want, b.sh("cat notes /data/notes | xargs"))
	}
}

func TestRemoveSaysWhenAVolumeMayHaveLostWrites(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	w.volume("data")
	b := w.create("web", schemas.CreateRequest{Volumes: mounted("data"), Durability: schemas.DurabilityInterval})
	b.sh("echo unsaved >/data/notes")
	hang(b)
	b.remove()
	require.Contains(t, b.awaitEvent(schemas.EventDeleted, 1).Detail, "may lack")
}
