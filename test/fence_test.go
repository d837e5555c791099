package test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestStalledHostCommitsNothingAndEndsItsVM(t *testing.T) {
	eachSizeIfLong(t, func(t *testing.T, w *world) {
		// Its next checkpoint is overdue by the time it is let go.
		a := w.host("a", "--checkpoint-interval", "2s")
		b := w.create("web", schemas.CreateRequest{})
		b.startCounter()
		b.sh(step)
		vmm := a.vmms()[0]
		a.signal(syscall.SIGSTOP)
		// With no other host yet, this waits in the stalled one's socket.
		require.NoError(t, w.conn.Publish(b.address.CommandSubject(schemas.VerbRemove), nil))
		require.NoError(t, w.conn.Flush())

		w.host("b")
		require.Equal(t, "2", b.sh(step))
		takeover := b.eventsOf(schemas.EventClaimed)[0]
		a.signal(syscall.SIGCONT)
		await(t, "the stalled host to end its VM", inState(vmm, "Z"))
		await(t, "the stalled host to join again", func() bool {
			hosts, err := w.client.Hosts(w.ctx)
			return err == nil && len(hosts) == 2 && hosts[0].State == schemas.HostAlive
		})
		for _, e := range b.history()[takeover.Sequence-1:] {
			require.Equal(t, "b", e.Host, "event %d, %s", e.Sequence, e.Type)
		}
		b.requireSteps(2)
		require.Equal(t, "a", w.create("other", schemas.CreateRequest{Host: "a"}).get().Host)
	})
}

func TestOutageOfNATSRollsNothingBack(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a := w.host("a")
		// With interval durability, any recovery at all would lose the step.
		b := w.create("web", schemas.CreateRequest{Durability: schemas.DurabilityInterval})
		w.host("b")
		b.startCounter()
		b.sh(step + "; mkfifo go")
		waiting := background(func() (schemas.Output, error) { return b.try("cat go") })
		b.awaitEvent(schemas.EventExecStarted, 4)
		vmm := a.vmms()[0]
		before, err := w.client.Hosts(w.ctx)
		require.NoError(t, err)

		w.killNATS()
		outage := time.After(3 * lease)
		await(t, "the host to suspend its VM", inState(vmm, "T"))
		<-outage
		w.startNATS()
		await(t, "a host to answer", func() bool {
			_, err := w.client.Hosts(w.ctx)
			return err == nil
		})

		b.sh("echo on >go")
		out, err := waiting()
		require.NoError(t, err)
		require.Equal(t, "on\n", out.Stdout)
		// Were either host counting the outage against the other, it would have said so by now.
		back := time.Now()
		await(t, "both hosts to renew for a whole lease", func() bool {
			hosts, err := w.client.Hosts(w.ctx)
			require.NoError(t, err)
			for i, h := range hosts {
				require.Equal(t, before[i].Incarnation+schemas.HostAlive, h.Incarnation+h.State)
			}
			return hosts[0].RenewedAt.Sub(back) > lease && hosts[1].RenewedAt.Sub(back) > lease
		})
		b.requireSteps(1)
		require.Equal(t, []int{vmm}, a.vmms())
		require.Empty(t, b.eventsOf(schemas.EventClaimed))
	})
}

func TestStepsGoOnThroughTheLossOfAServer(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 3)
	w.host("a", "--lease", "10s")
	b := w.create("web", schemas.CreateRequest{})
	b.startCounter()
	for i, config := range w.configs {
		w.servers[i].kill()
		b.sh(step)
		w.servers[i] = spawn(t, "a restarted server", "Server is ready", nil, natsServer, "-c", config)
		w.awaitReplicas()
	}
	b.requireSteps(3)
	require.Empty(t, b.eventsOf(schemas.EventRecovered))
}
