package test

import (
	"encoding/json"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// keeper holds a secret that exists nowhere but in its memory, and a count.
const keeper = `
import os, secrets
secret, count = secrets.token_hex(8), 0
while True:
    count += int(open("ask").read())
    with open("tell", "w") as tell:
        print(os.getpid(), secret, count, file=tell)
`

// startKeeper returns a sandbox after one step, and the keeper's pid and secret.
func startKeeper(w *world) (*box, string) {
	b := w.create("web", schemas.CreateRequest{Image: "base", Host: "a"})
	b.sh("mkfifo ask tell")
	b.detach(schemas.ExecRequest{Argv: []string{"python3", "-c", keeper}})
	_, err := b.WriteFile(w.ctx, "notes", strings.NewReader("days of work\n"), 0)
	require.NoError(w.t, err)
	identity, ok := strings.CutSuffix(b.sh("echo more >>notes; echo 41 >ask; cat tell"), " 41")
	require.True(w.t, ok)
	return b, identity
}

func requireKeeper(b *box, identity string) {
	require.Equal(b.w.t, identity+" 42\ndays of work\nmore", b.sh("echo 1 >ask; cat tell notes"))
	require.Equal(b.w.t, "b", b.get().Host)
}

func TestProcessOutlivesItsHost(t *testing.T) {
	eachSizeIfLong(t, func(t *testing.T, w *world) {
		a := w.host("a")
		w.host("b")
		b, identity := startKeeper(w)
		before := b.get()
		a.destroy()

		// No command asks for it.
		recovered := b.awaitEvent(schemas.EventRecovered, 1)
		require.Equal(t, "a", recovered.LostHost)
		require.Equal(t, schemas.BootMemory, recovered.Boot)
		require.Equal(t, before.Snapshot, recovered.Snapshot)
		require.Equal(t, []schemas.Operation{}, recovered.Lost)
		require.WithinRange(t, recovered.LastAlive, before.CreatedAt.Add(-time.Second), recovered.Time)
		requireKeeper(b, identity)

		guestTime, err := strconv.ParseInt(b.sh("date +%s"), 10, 64)
		require.NoError(t, err)
		require.WithinRange(t, time.Unix(guestTime, 0), recovered.Time.Add(-2*time.Second), time.Now().Add(time.Second))
	})
}

func TestPausedSandboxOutlivesHostProjectionsAndNATS(t *testing.T) {
	eachSizeIfLong(t, func(t *testing.T, w *world) {
		a, projector := w.host("a"), w.projector()
		b, identity := startKeeper(w)
		require.Empty(t, b.pause().Host)
		w.awaitKV(b, schemas.StatePaused)
		a.destroy()
		projector.kill()
		names := w.js.KeyValueStoreNames(w.ctx)
		for name := range names.Name() {
			require.NoError(t, w.js.DeleteKeyValue(w.ctx, name))
		}
		require.NoError(t, names.Error())
		w.killNATS()
		w.startNATS()

		w.host("b")
		listed, err := w.client.Sandboxes(w.ctx, nil)
		require.NoError(t, err)
		require.Equal(t, []schemas.Sandbox{b.get()}, listed)
		requireKeeper(b, identity)
		require.Empty(t, b.eventsOf(schemas.EventRecovered))
		w.must("projector", "rebuild")
		w.awaitKV(b, schemas.StateRunning)
	})
}

func (w *world) awaitKV(b *box, state schemas.State) {
	await(w.t, "KV to say "+string(state), func() bool {
		kv, err := w.js.KeyValue(w.ctx, schemas.SandboxBucket)
		if err != nil {
			return false
		}
		entry, err := kv.Get(w.ctx, b.address.Key())
		var s schemas.Sandbox
		return err == nil && json.Unmarshal(entry.Value(), &s) == nil && s.State == state
	})
}

func TestStoppingHostPausesItsSandboxes(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	busy, idle := w.create("busy", schemas.CreateRequest{}), w.create("idle", schemas.CreateRequest{Durability: schemas.DurabilityInterval})
	idle.startCounter()
	idle.sh(step)
	busy.sh("mkfifo go")
	w.host("b")
	result := background(func() (schemas.Output, error) { return busy.try("cat go") })
	busy.awaitEvent(schemas.EventExecStarted, 2)

	a.signal(syscall.SIGTERM)
	require.Zero(t, a.wait())
	require.Equal(t, schemas.ReasonHostShutdown, idle.get().Reason)
	require.Equal(t, schemas.StatePaused, idle.get().State)
	idle.requireSteps(1)

	// A command in flight takes its sandbox to another host.
	busy.awaitEvent(schemas.EventResumed, 1)
	busy.sh("echo on >go")
	out, err := result()
	require.NoError(t, err)
	require.Equal(t, "on\n", out.Stdout)
	require.False(t, out.Recovered)
}

func TestCommandsInFlightThroughAFailover(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{})
	w.host("b")
	start := func(script string, retry bool, nth int) func() (schemas.Output, error) {
		req := shell(script)
		req.Retry = retry
		result := background(func() (schemas.Output, error) { return b.Exec(w.ctx, req, client.Streams{}) })
		b.awaitEvent(schemas.EventExecStarted, nth)
		return result
	}
	const wait = "; until [ -e go ]; do sleep 0.2; done; echo done"
	held := start("echo held >>runs"+wait, false, 1)
	b.sh("until [ -s runs ]; do sleep 0.1; done") // its snapshot holds the first and not the others
	lost := start("echo lost >>runs"+wait, false, 3)
	retried := start("echo retried >>runs"+wait, true, 4)
	a.destroy()

	_, err := lost()
	requireCode(t, schemas.CodeInterrupted, err)
	b.sh("touch go")
	out, err := held()
	require.NoError(t, err)
	require.True(t, out.Recovered)
	require.Equal(t, "done\n", out.Stdout)
	out, err = retried()
	require.NoError(t, err)
	require.Equal(t, 1, out.Retries)
	require.Equal(t, "held\nretried", b.sh("cat runs"))
	require.Len(t, b.awaitEvent(schemas.EventRecovered, 1).Lost, 2)
}

func TestIntervalDurabilityNamesWhatItLoses(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{Durability: schemas.DurabilityInterval})
	b.startCounter()
	b.sh(step)
	b.pause()
	unsaved, err := b.try(step)
	require.NoError(t, err)

	// An agent that restarts in its old folder knows that its predecessor is dead.
	a.kill()
	a = w.hostIn(a.dir, "a", "--checkpoint-interval", "1s")
	lost := b.awaitEvent(schemas.EventRecovered, 1).Lost
	require.Len(t, lost, 1)
	require.Equal(t, unsaved.ID, lost[0].Process)
	b.requireSteps(1)

	b.sh(step)
	acknowledged := b.get().Sequence
	await(t, "a periodic checkpoint", func() bool { return b.get().Snapshot.Through >= acknowledged })
	a.destroy()
	w.host("b")
	require.Empty(t, b.awaitEvent(schemas.EventRecovered, 2).Lost)
	b.requireSteps(2)
}

func TestVMThatKeepsDyingIsParked(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{})
	b.startCounter()
	b.sh(step)
	killVMM := func() { require.NoError(t, syscall.Kill(a.vmms()[0], syscall.SIGKILL)) }
	for i := range 3 {
		killVMM()
		require.Equal(t, schemas.ReasonVMLost, b.awaitEvent(schemas.EventRecovered, i+1).Reason)
	}
	killVMM()
	require.Equal(t, schemas.ReasonRecoveryLimit, b.awaitEvent(schemas.EventPaused, 1).Reason)
	b.requireSteps(1)
}

func TestSandboxThatFitsNoSurvivorIsParked(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{})
	b.startCounter()
	w.host("b", "--memory", "128m")
	a.destroy()
	parked := b.awaitEvent(schemas.EventPaused, 1)
	require.Equal(t, schemas.ReasonHostLost, parked.Reason)
	require.Contains(t, parked.Detail, "memory free")
	_, err := b.try(step)
	requireCode(t, schemas.CodeNoCapacity, err)
	w.host("c")
	b.requireSteps(0)
}
