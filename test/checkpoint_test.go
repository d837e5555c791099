package test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/schemas"
)

func (b *box) checkpoint(name string) schemas.Checkpoint {
	b.w.t.Helper()
	c, err := b.Checkpoint(b.w.ctx, schemas.CheckpointRequest{Name: name})
	require.NoError(b.w.t, err)
	return c
}

func (b *box) checkpoints() map[string]schemas.Checkpoint {
	b.w.t.Helper()
	list, err := b.Checkpoints(b.w.ctx)
	require.NoError(b.w.t, err)
	byName := map[string]schemas.Checkpoint{}
	for _, c := range list {
		byName[c.Name] = c
	}
	return byName
}

func (b *box) rollback(checkpoint, volumes string) schemas.Rollback {
	b.w.t.Helper()
	result, err := b.Rollback(b.w.ctx, schemas.RollbackRequest{Checkpoint: checkpoint, Volumes: volumes})
	require.NoError(b.w.t, err)
	return result
}

func (b *box) diff(checkpoint string) (lines []string) {
	b.w.t.Helper()
	for c, err := range b.Diff(b.w.ctx, checkpoint) {
		require.NoError(b.w.t, err)
		lines = append(lines, c.Change+" "+c.Path)
	}
	return lines
}

func (b *box) verify() schemas.Verification {
	b.w.t.Helper()
	result, err := b.Verify(b.w.ctx, schemas.VerifyRequest{})
	require.NoError(b.w.t, err)
	require.True(b.w.t, result.OK)
	return result
}

func TestRollbackBringsBackMemoryAndCanBeUndone(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		r := &relay{w: w}
		r.next()
		b := w.create("web", schemas.CreateRequest{})
		counter := b.startCounter()
		b.sh(step + "; echo old >changed; : >removed")
		require.True(t, b.checkpoint("before").Memory)
		_, err := b.Checkpoint(w.ctx, schemas.CheckpointRequest{Name: "before"})
		requireCode(t, schemas.CodeAlreadyExists, err)

		b.sh(step + "; echo new >changed; rm removed; " + fill)
		later := b.detach(shell("sleep 1000"))
		require.ElementsMatch(t, []string{"added /root/data", "changed /root/changed", "changed /root/steps", "removed /root/removed"}, b.diff("before"))

		back := b.rollback("before", "")
		require.Equal(t, []any{schemas.StateRunning, schemas.BootMemory}, []any{back.State, back.Boot})
		b.requireSteps(1)
		require.Equal(t, "old", b.sh("cat changed; test -e removed; test ! -e data"))
		_, err = later.Wait(w.ctx)
		requireCode(t, schemas.CodeInterrupted, err)
		require.ErrorContains(t, err, "its sandbox was rolled back")
		listed := b.checkpoints()
		require.Equal(t, schemas.CheckpointUndo, listed[back.Undo].Kind)
		require.Greater(t, listed[back.Undo].Total, listed["before"].Total+8_000_000)

		// The undo survives a collection, and a host that dies in the middle of it.
		_, err = counter.Kill(w.ctx, "KILL")
		require.NoError(t, err)
		w.collect()
		undone, err := crash(r, "rolled-back", func() (schemas.Rollback, error) {
			return b.Rollback(w.ctx, schemas.RollbackRequest{Checkpoint: back.Undo})
		})
		require.NoError(t, err)
		require.Len(t, b.eventsOf(schemas.EventRolledBack), 2)
		b.requireSteps(2)
		running, err := b.Processes(w.ctx, schemas.PSRequest{})
		require.NoError(t, err)
		require.Equal(t, []string{counter.ID(), later.ID()}, []string{running[0].ID, running[1].ID}, "both run again")

		// At rest it wakes nothing.
		b.pause()
		require.Equal(t, schemas.StatePaused, b.rollback("before", "").State)
		b.requireSteps(1)
		require.NoError(t, b.RemoveCheckpoint(w.ctx, undone.Undo))
		require.NotContains(t, b.checkpoints(), undone.Undo)
		require.Empty(t, b.state().Pins)
	})
}

func TestLongDiffComesInPagesFromAnyHost(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{})
	b.checkpoint("empty")
	const files = 20000
	b.sh(fmt.Sprintf("mkdir d; cd d; seq %d | xargs touch", files))
	b.pause()
	first := decode[schemas.Diff](t, b.request(schemas.VerbDiff, `{"checkpoint":"empty"}`))
	a.destroy()
	w.host("b")
	w.collect()
	seen := map[string]bool{}
	pages := 0
	for page := first; ; page = decode[schemas.Diff](t, b.request(schemas.VerbDiff, `{"checkpoint":"empty","after":"`+page.Next+`"}`)) {
		for _, c := range page.Changes {
			seen[c.Path] = true
		}
		if pages++; page.Next == "" {
			break
		}
	}
	require.Len(t, seen, files+1)
	require.Greater(t, pages, 2)
	require.Equal(t, schemas.StatePaused, b.get().State)

	b.remove()
	b = w.create("web", schemas.CreateRequest{})
	b.checkpoint("empty")
	requireCode(t, schemas.CodeNotFound, failure(t, b.request(schemas.VerbDiff, `{"checkpoint":"empty","after":"`+first.Next+`"}`)))
}

func TestVerifyFindsWhatACheckpointHides(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{})
	b.sh(fill)
	b.checkpoint("rotten")
	layers := b.manifest().Disks[0].Layers
	b.rollback("auto-2", "")
	storetest.FlipByte(t, w.js, layers[len(layers)-1], 0)

	// The host's cache still has a good copy, which must not count.
	_, err := b.Verify(w.ctx, schemas.VerifyRequest{Checkpoint: "rotten"})
	requireCode(t, schemas.CodeCorrupt, err)
	require.ErrorContains(t, err, layers[len(layers)-1])
	require.False(t, b.checkpoints()["rotten"].Verified.OK)
	repaired, err := b.Repair(w.ctx)
	require.NoError(t, err)
	require.Equal(t, schemas.StateRunning, repaired.State)
	require.NotContains(t, b.checkpoints(), "rotten")

	// Every hash is right, and the guest has overwritten its own inodes.
	b.sh("sync; dd if=/dev/urandom of=/dev/vda bs=4096 seek=1 count=1 conv=fsync")
	key := client.IdempotencyKey("once")
	for range 2 {
		_, err = b.Verify(w.ctx, schemas.VerifyRequest{}, key)
		requireCode(t, schemas.CodeCorrupt, err)
		require.ErrorContains(t, err, "the filesystem of the root disk has errors")
	}
	require.Len(t, b.eventsOf(schemas.EventVerified), 2)
	require.Len(t, a.vmms(), 1, "the throwaway VMs are gone")
}

func TestCommittedImageRestoresWhereItFits(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		w.host("a")
		b := w.create("web", schemas.CreateRequest{Env: map[string]string{"TOKEN": "mine"}, Labels: map[string]string{"team": "x"}})
		b.startCounter()
		b.sh(step)
		committed, err := w.client.Image("ready").Commit(w.ctx, schemas.CommitRequest{Sandbox: "web"})
		require.NoError(t, err)
		require.True(t, committed.Booted)
		b.remove()
		w.collect()

		warm, cold := w.box("warm"), w.box("cold")
		created, err := warm.Create(w.ctx, schemas.CreateRequest{Image: "ready"})
		require.NoError(t, err)
		require.Equal(t, []any{schemas.Size(256 * mib), map[string]string{}}, []any{created.Memory, created.Labels})
		require.Equal(t, schemas.BootMemory, warm.awaitEvent(schemas.EventStarted, 1).Boot)
		_, err = cold.Create(w.ctx, schemas.CreateRequest{Image: "ready", Memory: 192 * mib})
		require.NoError(t, err)
		require.Equal(t, schemas.BootCold, cold.awaitEvent(schemas.EventStarted, 1).Boot)

		other, err := client.New(w.conn, client.WithNamespace("other"))
		require.NoError(t, err)
		_, err = other.Sandbox("web").Create(w.ctx, schemas.CreateRequest{Image: "ready"})
		requireCode(t, schemas.CodeNotFound, err)

		_, err = w.client.Image("ready").Remove(w.ctx)
		require.NoError(t, err)
		w.collect()
		warm.requireSteps(1)
		require.Equal(t, "warm", warm.sh("hostname; echo $TOKEN"))
		require.Equal(t, "1", cold.sh("cat steps"))
	})
}

func TestCopiesOfACommandShareOneOutcome(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		w.host("a")
		w.host("b")
		b := w.create("web", schemas.CreateRequest{})
		commands := [][2]string{
			{"sandbox.web.checkpoint", `{"name":"one"}`},
			{"sandbox.web.rollback", `{"checkpoint":"one"}`},
			{"sandbox.web.fork", `{"names":["child"]}`},
			{"image.mine.commit", `{"sandbox":"web"}`},
			{"sandbox.web.stop", ``},
			{"sandbox.web.rollback", `{"checkpoint":"one"}`},
			{"sandbox.web.rm_checkpoint", `{"checkpoint":"one"}`},
			{"sandbox.web.stop", ``},
			{"volume.data.create", `{"size":"16m"}`},
			{"sandbox.web.attach_volume", `{"volume":"data","path":"/data"}`},
			{"volume.data.grow", `{"size":"32m"}`},
			{"sandbox.web.detach_volume", `{"volume":"data"}`},
			{"volume.data.rm", ``},
			{"image.mine.rm", ``},
		}
		send := func(i int) string {
			return string(w.request("sandstate.cmd.default."+commands[i][0], commands[i][1], schemas.HeaderIdempotencyKey, fmt.Sprint("key ", i)).Data)
		}
		var first []string
		for i := range commands {
			copies := make([]string, 4)
			var racing sync.WaitGroup
			for j := range copies {
				racing.Go(func() { copies[j] = send(i) })
			}
			racing.Wait()
			require.NotContains(t, copies[0], `"error"`, commands[i])
			require.Equal(t, []string{copies[0], copies[0], copies[0]}, copies[1:], commands[i])
			first = append(first, copies[0])
		}
		logged := w.storedBytes(schemas.LogStream)
		for i := range commands {
			require.Equal(t, first[i], send(i), commands[i])
		}
		require.Equal(t, logged, w.storedBytes(schemas.LogStream))
		require.Len(t, b.eventsOf(schemas.EventRolledBack), 2)
		require.Empty(t, b.state().Pins)
		requireCode(t, schemas.CodeConflict, failure(t, w.request("sandstate.cmd.default.volume.data.create", ``, schemas.HeaderIdempotencyKey, "key 8")))
	})
}

func TestLongWorkEndsBesideABusySandbox(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	w.host("b")
	b := w.create("web", schemas.CreateRequest{})
	b.checkpoint("lost")
	lost := b.get().Snapshot.Manifest
	for range sandbox.KeepNewest {
		b.sh("true")
	}
	var over atomic.Bool
	busy := background(func() (_ any, err error) {
		for !over.Load() && err == nil {
			_, err = b.try("true")
		}
		return nil, err
	})
	// The checkpoint ages out while the client is still sending copies.
	newest, err := b.Checkpoints(w.ctx)
	require.NoError(t, err)
	_, err = b.Verify(w.ctx, schemas.VerifyRequest{Checkpoint: newest[len(newest)-1].Name})
	require.NoError(t, err)

	storetest.FlipByte(t, w.js, lost, 0)
	repaired, err := b.Repair(w.ctx)
	require.NoError(t, err)
	require.Contains(t, repaired.Detail, `checkpoint "lost"`)
	over.Store(true)
	_, err = busy()
	require.NoError(t, err)
	w.collect()
}
