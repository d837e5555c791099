package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/schemas"
)

// refused runs the CLI, which must fail and say something.
func (w *world) refused(says string, args ...string) {
	w.t.Helper()
	out, err := w.try(args...)
	require.Error(w.t, err, "sandstate %v: %s", args, out)
	require.Contains(w.t, out, says)
}

// keep saves what the CLI prints.
func (w *world) keep(args ...string) (path string) {
	w.t.Helper()
	path = filepath.Join(w.t.TempDir(), "kept")
	require.NoError(w.t, os.WriteFile(path, []byte(w.must(args...)), 0o600))
	return path
}

func TestABackupOfALiveSystemComesBackPausedAndWhole(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a := w.host("a", "--gc-interval", "500ms")
		w.projector()
		w.volume("data")
		b := w.create("web", schemas.CreateRequest{Volumes: mounted("data"), Env: map[string]string{"TOKEN": "kept"}})
		b.startCounter()
		b.sh("echo saved >/data/file")
		b.checkpoint("early")
		w.memory("notes").put("plan", strings.Repeat("long ", 10_000))
		w.drive().write("shared", "by all")
		w.awaitKV(b, schemas.StateRunning)
		head := w.keep("audit", "head")

		var acknowledged atomic.Int64
		var done atomic.Bool
		working := background(func() (_ schemas.Collection, err error) {
			for ; !done.Load() && err == nil; acknowledged.Add(1) {
				if _, err = b.try(step); err == nil {
					_, err = w.client.Collect(w.ctx, schemas.CollectRequest{})
				}
			}
			return schemas.Collection{}, err
		})
		await(t, "enough steps for the first to be collected", func() bool { return acknowledged.Load() > 12 })
		dir, before := filepath.Join(t.TempDir(), "a backup"), acknowledged.Load()
		w.must("backup", dir)
		done.Store(true)
		require.NoError(t, failureOf(working()))
		lateHead := w.keep("audit", "head")
		w.refused("holds a backup already", "backup", dir)
		w.refused("in use", "restore", dir)
		a.destroy()
		w.killNATS()

		w = newEmptyWorld(t, len(w.stores), "")
		w.refused("holds no backup", "restore", t.TempDir())
		w.requireRefusesDamaged(dir)
		w.must("restore", dir)
		w.projector()
		w.host("b")
		b = w.box("web")
		require.Equal(t, []string{"paused", schemas.ReasonRestored}, []string{string(b.get().State), b.get().Reason})
		require.Contains(t, w.must("doctor"), "would strand these paused sandboxes: default.web")
		w.requireRestoreAnnounced()
		w.must("audit", "verify", "--head", head)
		b.verify()
		w.collect()

		// The step that was under way carries on, if the snapshot has it.
		await(t, "the restored step to end", func() bool { b.sh("true"); return len(b.running()) == 1 })
		var steps int
		_, err := fmt.Sscan(b.sh("wc -l <steps"), &steps)
		require.NoError(t, err)
		require.GreaterOrEqual(t, steps, int(before))
		b.requireSteps(steps)
		require.Equal(t, "saved\nkept", b.sh("cat /data/file; echo $TOKEN"))
		require.Len(t, w.memory("notes").get("plan").Bytes(), 50_000)
		require.Equal(t, "by all", folder{w.client.Drive("shared"), w}.read("shared"))
		b.rollback("early", "rewind")
		b.requireSteps(0)
		if steps < int(acknowledged.Load()) {
			w.refused("audit trail fails", "audit", "verify", "--head", lateHead)
		}
	})
}

// requireRefusesDamaged changes a byte in an object and in the log, and puts both right again.
func (w *world) requireRefusesDamaged(dir string) {
	objects, err := filepath.Glob(filepath.Join(dir, "objects", "*", "*"))
	require.NoError(w.t, err)
	for _, path := range []string{filepath.Join(dir, "log.jsonl.zst"), objects[0]} {
		data, err := os.ReadFile(path)
		require.NoError(w.t, err)
		data[len(data)-1] ^= 1
		require.NoError(w.t, os.WriteFile(path, data, 0o600))
		w.refused(filepath.Base(path), "restore", dir)
		data[len(data)-1] ^= 1
		require.NoError(w.t, os.WriteFile(path, data, 0o600))
	}
	// Nothing starts on half a restore.
	for _, args := range [][]string{{"init"}, {"projector"}, {"host", "--name", "early", "--dir", w.t.TempDir()}, {"backup", w.t.TempDir()}} {
		w.refused("has not finished", args...)
	}
}

// requireRestoreAnnounced checks that a subscriber hears of it, and not the old events again.
func (w *world) requireRestoreAnnounced() {
	var heard []string
	await(w.t, "the feed to have the restore", func() bool {
		heard = nil
		for _, m := range logtest.Messages(w.t, w.js, schemas.FeedStream) {
			require.NoError(w.t, schematest.ValidateEvent(m.Data))
			if name, ours := strings.CutPrefix(m.Subject, "sandstate.evt.default."); ours {
				heard = append(heard, name)
			}
		}
		return len(heard) > 0 && heard[len(heard)-1] == "sandbox.web.restored"
	})
	require.Equal(w.t, []string{"backup.all.restored", "sandbox.web.paused", "sandbox.web.restored"}, heard[len(heard)-3:])
	require.NotContains(w.t, heard, "sandbox.web.created")
}

func TestABackupCopiesWhatDamageHasLeftAndSaysSo(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	for _, name := range []string{"whole", "broken"} {
		w.memory(name).put("key", "one")
		w.memory(name).put("key", name)
	}
	a.destroy()
	logtest.Change(t, w.js, schemas.Address{Namespace: "default", Kind: schemas.KindStore, Name: "broken"}, 2)
	dir := t.TempDir()
	w.refused(`store "broken"`, "backup", dir)
	var manifest struct{ Damage []string }
	data, err := os.ReadFile(filepath.Join(dir, "backup.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &manifest))
	require.Len(t, manifest.Damage, 1)

	w = newEmptyWorld(t, 1, "")
	w.must("init", "--images", "tiny")
	w.refused("the original was damaged", "restore", dir)
	w.host("b")
	require.Equal(t, "whole", string(w.memory("whole").get("key").Bytes()))
}
