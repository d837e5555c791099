package test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const blobStream = "OBJ_sandstate-blobs-0"

func (w *world) storedBytes(name string) int64 {
	stream, err := w.js.Stream(w.ctx, name)
	require.NoError(w.t, err)
	return int64(stream.CachedInfo().State.Bytes)
}

// leaveRoom caps the bucket at so many bytes more than it holds.
func (w *world) leaveRoom(room int64) {
	require.NoError(w.t, objectstore.AddBucket(w.ctx, w.js, 0, len(w.servers), w.storedBytes(blobStream)+room))
}

// manifest reads the sandbox's newest snapshot.
func (b *box) manifest() manifest.Manifest {
	store, err := objectstore.Open(b.w.ctx, b.w.js, objectstore.Options{})
	require.NoError(b.w.t, err)
	defer store.Close()
	m, err := manifest.Get(b.w.ctx, store, b.get().Snapshot.Manifest)
	require.NoError(b.w.t, err)
	return m
}

const (
	// fill writes data that does not compress, and has it leave the guest's memory.
	fill     = "head -c 8000000 /dev/urandom >data; sync; echo 3 >/proc/sys/vm/drop_caches"
	checksum = "md5sum data"
)

func TestPauseIntoFullStorage(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a := w.host("a")
		b := w.create("web", schemas.CreateRequest{Durability: schemas.DurabilityInterval})
		b.startCounter()
		sum := b.sh(fill + "; " + checksum + "; echo 3 >/proc/sys/vm/drop_caches")
		for i, room := range []int64{2 << 20, 1} { // part way through the upload, and at its start
			w.leaveRoom(room)
			_, err := b.Pause(w.ctx)
			requireCode(t, schemas.CodeStorageFull, err)
			require.Equal(t, schemas.StateRunning, b.get().State)
			b.sh(step)
			b.requireSteps(i + 1)
		}

		w.leaveRoom(1 << 30)
		b.pause()
		a.destroy()
		w.host("b")
		b.requireSteps(2)
		require.Equal(t, sum, b.sh(checksum))
	})
}

func TestStepIsNotAcknowledgedWhileStorageIsFull(t *testing.T) {
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{})
	b.startCounter()
	w.leaveRoom(1)
	_, err := b.Pause(w.ctx)
	requireCode(t, schemas.CodeStorageFull, err)
	out, err := b.try(step)
	requireCode(t, schemas.CodeStorageFull, err)
	require.Equal(t, "1\n", out.Stdout, "the command ran")

	// Storage grows by another bucket.
	require.NoError(t, objectstore.AddBucket(w.ctx, w.js, 1, 1, 0))
	ended, err := b.Process(out.ID).Wait(w.ctx)
	require.NoError(t, err)
	require.Zero(t, *ended.ExitCode)
	a.destroy()
	w.host("b")
	b.requireSteps(1)
}

func TestDamagedLayerIsCorrupt(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	memory, disk := w.create("memory", schemas.CreateRequest{}), w.create("disk", schemas.CreateRequest{})
	memory.sh("echo kept >notes")
	disk.sh("echo kept >notes")
	good := disk.get().Snapshot
	disk.sh(fill)
	layers := disk.manifest().Disks[0].Layers
	diskLayer := layers[len(layers)-1]
	memory.pause()
	layers = memory.manifest().Memory.Layers
	memoryLayer := layers[len(layers)-1]
	a.signal(syscall.SIGTERM)
	require.Zero(t, a.wait())
	storetest.FlipByte(t, w.js, memoryLayer, 0)
	storetest.FlipByte(t, w.js, diskLayer, 16)
	w.host("b")

	_, err := memory.try("true")
	requireCode(t, schemas.CodeCorrupt, err)
	require.ErrorContains(t, err, memoryLayer)
	repaired, err := memory.Repair(w.ctx)
	require.NoError(t, err)
	require.Equal(t, schemas.StateStopped, repaired.State)
	require.Equal(t, "kept", memory.sh("cat notes"))

	// Damage shows when it is read, and the guest never sees a wrong byte.
	out, err := disk.try(checksum)
	requireCode(t, schemas.CodeCorrupt, err)
	require.ErrorContains(t, err, diskLayer)
	require.Empty(t, out.Stdout+out.Stderr)
	repaired, err = disk.Repair(w.ctx)
	require.NoError(t, err)
	require.Equal(t, good, repaired.Snapshot)
	require.Contains(t, repaired.Detail, "is lost")
	require.Equal(t, "notes", disk.sh("ls"))
}

func TestDamagedLogIsCorrupt(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a := w.host("a")
		changed, missing := w.create("changed", schemas.CreateRequest{}), w.create("missing", schemas.CreateRequest{})
		changed.startCounter()
		changed.sh(step)
		missing.sh("true")
		a.destroy()
		logtest.Change(t, w.js, changed.address, 4)
		logtest.Remove(t, w.js, missing.address, 3)
		w.host("b")

		for b, name := range map[*box]string{changed: "event 4", missing: "event 3"} {
			_, err := b.Get(w.ctx)
			requireCode(t, schemas.CodeCorrupt, err)
			require.ErrorContains(t, err, name)
			_, err = b.try("true")
			requireCode(t, schemas.CodeCorrupt, err)
		}
		listed, err := w.client.Sandboxes(w.ctx, nil)
		require.NoError(t, err)
		require.Contains(t, listed[0].Damage, "event 4")

		missing.remove()
		w.create("missing", schemas.CreateRequest{}).sh("true")
		_, err = changed.Repair(w.ctx)
		require.NoError(t, err)
		require.Contains(t, changed.awaitEvent(schemas.EventReset, 1).Detail, "event 4")
		changed.requireSteps(1)
	})
}

func TestDamagedCacheHeals(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{})
	b.startCounter()
	sum := b.sh(step + " >&2; " + fill + "; " + checksum + "; echo 3 >/proc/sys/vm/drop_caches")
	a.signal(syscall.SIGTERM)
	require.Zero(t, a.wait())

	flipped := 0
	require.NoError(t, filepath.WalkDir(filepath.Join(a.dir, "cache"), func(path string, entry os.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		for i := len(data) / 2 % 4096; i < len(data); i += 4096 {
			data[i] ^= 1
			flipped++
		}
		if err != nil {
			return err
		}
		return os.WriteFile(path, data, 0o600)
	}))
	require.Greater(t, flipped, 1000)
	w.hostIn(a.dir, "a")
	require.Equal(t, sum, b.sh(checksum))
	b.requireSteps(1)
}

func TestLogHoldsNoSecrets(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a")
	const secret = "hunter2hunter2"
	b := w.create("web", schemas.CreateRequest{Env: map[string]string{"TOKEN": secret}})
	req := shell("echo " + secret + " $TOKEN $OTHER; cat")
	req.Env, req.Stdin = map[string]string{"OTHER": secret}, secret
	p := b.detach(req)
	_, err := p.Wait(w.ctx)
	require.NoError(t, err)
	require.Equal(t, 4, strings.Count(w.must("logs", "web", p.ID()), secret))
	_, err = b.WriteFile(w.ctx, "file", strings.NewReader(secret), 0)
	require.NoError(t, err)

	require.NotContains(t, string(b.request(schemas.VerbGet, "").Data), secret)
	for _, e := range b.history() {
		require.NotContains(t, string(e.JSON()), secret)
		if e.Key != nil {
			require.Empty(t, e.Key.Digest, "an unsalted digest in %s", e.Type)
		}
	}
}

func TestABucketIsAddedWhileEverythingRuns(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	w.host("b")
	b := w.create("web", schemas.CreateRequest{Host: "a"})
	b.startCounter()
	w.leaveRoom(1 << 20)
	adding := background(func() (string, error) { return w.try("init", "--bucket", "1", "--max-bytes", "1G") })
	w.memory("notes").put("key", "meanwhile")
	out, err := adding()
	require.NoError(t, err, out)

	// This fills the first bucket part way through an upload, and no step fails.
	sum := b.sh(fill + "; " + checksum)
	b.sh(step)
	require.Greater(t, w.storedBytes("OBJ_sandstate-blobs-1"), int64(4<<20))
	// The other host has not heard of the new bucket.
	w.must("move", "web", "--host", "b")
	w.collect()
	require.Equal(t, sum, b.sh("echo 3 >/proc/sys/vm/drop_caches; "+checksum))
	b.requireSteps(1)
	require.Empty(t, b.eventsOf(schemas.EventRecovered))
}
