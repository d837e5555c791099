package test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// dieAt runs the CLI, which must kill itself at a failpoint.
func (w *world) dieAt(point string, args ...string) {
	w.t.Helper()
	failpoints := w.t.TempDir()
	require.NoError(w.t, os.WriteFile(filepath.Join(failpoints, point), nil, 0o600))
	d := launch(w.t, args[0], []string{"SANDSTATE_FAILPOINTS=" + failpoints}, append([]string{agent, "--server", w.url}, args...)...)
	require.Equal(w.t, -1, d.wait(), "it did not reach %s: %s", point, d.output())
}

// lengthenLog adds more events than a restore sends at once.
func (w *world) lengthenLog() {
	for i := range 150 {
		w.memory("notes").put("key", fmt.Sprint(i))
	}
}

// wipeNATS leaves empty servers at the same addresses.
func (w *world) wipeNATS() {
	w.killNATS()
	for _, store := range w.stores {
		require.NoError(w.t, os.RemoveAll(store))
	}
	w.conn.Close()
	w.conn = nil
	w.connect()
}

func TestABackupAndARestoreDieAtEachPoint(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	projector := w.projector()
	b := w.create("web", schemas.CreateRequest{})
	b.startCounter()
	b.sh(step)
	w.lengthenLog()
	w.awaitKV(b, schemas.StateRunning)
	projector.kill()
	dir := t.TempDir()
	for _, point := range []string{"backup-copied", "backup-synced"} {
		w.dieAt(point, "backup", dir)
		w.refused("was never finished", "restore", dir)
	}
	original := logtest.Messages(t, w.js, schemas.LogStream)
	w.must("backup", dir)
	a.destroy()

	w.wipeNATS()
	for _, point := range []string{"restore-claimed", "restore-filling", "restore-filling", "restore-announced-1", "restore-announced-1"} {
		w.dieAt(point, "restore", dir)
		w.refused("has not finished", "host", "--name", "early", "--dir", t.TempDir())
	}
	w.must("restore", dir)
	restored := logtest.Messages(t, w.js, schemas.LogStream)
	for i, m := range original {
		require.Equal(t, m.Data, restored[i].Data)
	}
	w.projector()
	w.host("b")
	w.requireRestoreAnnounced()
	b = w.box("web")
	require.Len(t, b.eventsOf(schemas.EventPaused), 1)
	require.Len(t, b.eventsOf(schemas.EventRestored), 1)
	b.requireSteps(1)
}

func TestWhatOutlivesNATSCannotSpoilItsRestore(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	w.lengthenLog()
	dir := t.TempDir()
	w.must("backup", dir)

	// The host finds its lease gone, and would join again.
	w.wipeNATS()
	w.dieAt("restore-filling", "restore", dir)
	require.NotZero(t, a.wait())
	require.Contains(t, a.output(), "has not finished")

	// A message that was under way would take the place of one of the backup's.
	stray := streams.LogPrefix + "default.store.stray"
	_, err := w.js.Publish(w.ctx, stray, []byte("{}"))
	require.NoError(t, err)
	w.refused("something else has written", "restore", dir)
	w.refused("has not finished", "backup", t.TempDir())
	w.must("restore", dir)
	w.host("b")
	require.Equal(t, "149", string(w.memory("notes").get("key").Bytes()))
	w.collect() // which reads every log
}

func TestARestoreKeepsTheReplicasThatInitMade(t *testing.T) {
	skipIfShort(t)
	w, dir, lone := newWorld(t, 3), t.TempDir(), newEmptyWorld(t, 1, "")
	lone.must("init", "--images", "tiny")
	lone.must("backup", dir)
	w.must("restore", dir)
	for _, name := range []string{schemas.LogStream, streams.Seals, blobStream} {
		var stream jetstream.Stream
		await(t, name, func() bool {
			stream, _ = w.js.Stream(w.ctx, name)
			return stream != nil
		})
		require.Equal(t, 3, stream.CachedInfo().Config.Replicas, name)
	}
}
