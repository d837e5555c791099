package test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

func TestChildHoldingThePipesDoesNotHoldTheCommand(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	b := w.create("pipes", schemas.CreateRequest{})
	require.Equal(t, "started", b.sh("sleep 100000 & echo started"))
	require.Equal(t, "started", b.sh("yes >&2 & echo started"))
	b.remove()
}

func TestGuestWithAFullDiskCanBePausedAndRemoved(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	b := w.create("full", schemas.CreateRequest{Disk: 128 << 20})
	out, err := b.try("cat /dev/zero >big")
	require.NoError(t, err)
	require.Contains(t, out.Stderr, "No space left")
	_, err = b.WriteFile(w.ctx, "more", bytes.NewReader(make([]byte, 8<<20)), 0)
	requireCode(t, schemas.CodeStorageFull, err)
	b.pause()
	require.Equal(t, "room", b.sh("rm big; echo room >file; cat file"))
	b.remove()
}

func TestHungGuestCanBePausedAndRemoved(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("hung", schemas.CreateRequest{})
	b.sh("echo kept >notes")
	hang(b)
	paused := b.pause()
	require.Equal(t, schemas.StatePaused, paused.State)
	require.True(t, paused.Snapshot.Unsynced)
	_, err := b.Resume(w.ctx, schemas.ResumeRequest{Cold: true})
	require.NoError(t, err)
	require.Equal(t, "kept", b.sh("cat notes"))

	hang(b)
	waiting := background(func() (schemas.Output, error) { return b.try("true") })
	b.remove()
	_, err = waiting()
	requireCode(t, schemas.CodeNotFound, err)
	require.Empty(t, a.vmms())
}

// hang crashes the guest's kernel, and keeps it from rebooting.
func hang(b *box) {
	const crash = `{"argv":["sh","-c","echo 0 >/proc/sys/kernel/panic; echo c >/proc/sysrq-trigger"]}`
	before := len(b.eventsOf(schemas.EventExecStarted))
	require.NoError(b.w.t, b.w.conn.Publish(b.address.CommandSubject(schemas.VerbExec), []byte(crash)))
	b.awaitEvent(schemas.EventExecStarted, before+1)
	await(b.w.t, "the guest to stop answering", func() bool {
		ctx, cancel := context.WithTimeout(b.w.ctx, 3*time.Second)
		defer cancel()
		_, err := b.Stat(ctx, "/")
		return err != nil
	})
}

func TestCheckpointsAreInvisibleToStreams(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a", "--checkpoint-interval", "500ms")
	w.host("b")
	b := w.create("web", schemas.CreateRequest{Host: "a"})
	data := make([]byte, 12<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)

	var echoed, read bytes.Buffer
	out, err := b.Exec(w.ctx, shell("tee copy; echo fin >&2; exit 3"), client.Streams{Stdin: bytes.NewReader(data), Stdout: &echoed})
	require.NoError(t, err)
	require.Equal(t, 3, *out.ExitCode)
	require.Equal(t, "fin\n", out.Stderr)
	require.True(t, bytes.Equal(data, echoed.Bytes()))
	_, err = b.WriteFile(w.ctx, "sent", bytes.NewReader(data), 0)
	require.NoError(t, err)
	b.sh("cmp copy sent")
	_, err = b.ReadFile(w.ctx, "sent", &read)
	require.NoError(t, err)
	require.True(t, bytes.Equal(data, read.Bytes()))
	require.NotEmpty(t, b.eventsOf(schemas.EventCheckpointed))

	// One reply cannot hold it all, says so, and cuts no character in two.
	first := decode[schemas.Output](t, b.request(schemas.VerbExec, `{"argv":["sh","-c","yes ééééé | head -n 100000"]}`))
	require.True(t, first.Truncated && first.More)
	rest, err := b.Process(first.ID).Logs(w.ctx, first.Cursor, client.Streams{})
	require.NoError(t, err)
	require.True(t, strings.Repeat("ééééé\n", 100000) == first.Stdout+rest.Stdout)
}

func TestConcurrentStepsShareSnapshots(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a := w.host("a")
		w.host("b")
		b := w.create("web", schemas.CreateRequest{Host: "a"})
		const n = 12
		var wg sync.WaitGroup
		for i := range n {
			wg.Go(func() {
				_, err := b.try(fmt.Sprintf("touch f%d; until [ $(ls | wc -l) = %d ]; do sleep 0.5; done", i, n))
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		snapshots := map[string]bool{}
		for _, e := range b.eventsOf(schemas.EventExecFinished) {
			snapshots[e.Snapshot.Manifest] = true
		}
		require.Less(t, len(snapshots), n)

		// The disks alone hold every acknowledged write.
		a.destroy()
		_, err := b.Stop(w.ctx)
		require.NoError(t, err)
		require.Len(t, strings.Fields(b.sh("ls")), n)
		require.Equal(t, schemas.BootCold, b.awaitEvent(schemas.EventStarted, 2).Boot)
	})
}

func TestWaitingDoesNotUndoAPause(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{})
	done, err := b.try("mkfifo go; echo early")
	require.NoError(t, err)
	waiting := background(func() (schemas.Output, error) { return b.try("cat go") })
	id := b.awaitEvent(schemas.EventExecStarted, 2).Process.ID
	vmm := a.vmms()
	paused := b.pause()

	// Nor does reading what the log and the store hold.
	require.Equal(t, schemas.ProcessRunning, decode[schemas.Process](t, b.request(schemas.VerbWait, `{"id":"`+id+`","wait":"3s","passive":true}`)).State)
	require.Equal(t, "early\n", w.must("logs", "web", done.ID))
	require.Contains(t, w.must("ps", "web"), "cat go")
	require.Equal(t, paused, b.pause())

	b.sh("echo late >go")
	out, err := waiting()
	require.NoError(t, err)
	require.Equal(t, "late\n", out.Stdout)
	require.Equal(t, vmm, a.vmms(), "the frozen VM is used again")
}

func TestFrozenVMIsNotUsedOnceTheSandboxHasRunElsewhere(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	w.host("b")
	b := w.create("web", schemas.CreateRequest{Host: "a"})
	b.startCounter()
	for i, host := range []string{"b", "a", "b"} {
		b.sh(step)
		b.pause()
		resumed, err := b.Resume(w.ctx, schemas.ResumeRequest{Host: host})
		require.NoError(t, err)
		require.Equal(t, host, resumed.Host)
		b.requireSteps(i + 1)
	}
}
