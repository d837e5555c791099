package test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// keep has a key of the store "kept" keep the sandbox's snapshot.
func (b *box) keep(key string, opts ...client.CallOption) (schemas.StoreBatch, error) {
	req := schemas.StoreBatchRequest{Writes: []schemas.StoreWrite{{Key: key, SnapshotOf: b.address.Name}}}
	return b.w.client.Store("kept").Batch(b.w.ctx, req, opts...)
}

func (b *box) recall(key string, opts ...client.CallOption) (schemas.Rollback, error) {
	return b.Recall(b.w.ctx, schemas.RecallRequest{Store: "kept", Key: key}, opts...)
}

func TestAKeptSnapshotOutlivesItsSandboxAndItsHosts(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		images, r := w.storedBytes(blobStream), &relay{w: w}
		r.next()
		b := w.create("web", schemas.CreateRequest{Env: map[string]string{"K": "v"}, Egress: schemas.EgressNone})
		b.startCounter()
		b.sh(step)
		one, err := crash(r, "table-appended", func() (schemas.StoreBatch, error) { return b.keep("one", client.IdempotencyKey("one")) })
		require.NoError(t, err)
		// No command acknowledges this step, so only a new snapshot has it.
		aside := b.detach(schemas.ExecRequest{Argv: []string{"sh", "-c", "read line; " + step + "; read line"}, OpenStdin: true})
		b.request(schemas.VerbStdin, `{"id":"`+aside.ID()+`","data":"\n"}`)
		await(t, "that step", func() bool {
			var steps strings.Builder
			_, err := b.ReadFile(w.ctx, "steps", &steps)
			return err == nil && steps.String() == "1\n2\n"
		})
		require.NoError(t, failureOf(b.keep("two")))
		b.sh(step)

		back, err := crash(r, "rolled-back", func() (schemas.Rollback, error) { return b.recall("one") })
		require.NoError(t, err)
		require.Len(t, b.eventsOf(schemas.EventRolledBack), 1)
		b.requireSteps(1)
		b.rollback(back.Undo, "")
		b.requireSteps(3)

		b.remove()
		w.collect()
		requireCode(t, schemas.CodeNotFound, failureOf(b.keep("three")))
		again, err := b.keep("one", client.IdempotencyKey("one"))
		require.NoError(t, err)
		require.Equal(t, one, again)

		made, err := crash(r, "claimed", func() (schemas.Rollback, error) { return b.recall("one", client.IdempotencyKey("make")) })
		require.NoError(t, err)
		require.Equal(t, []any{schemas.StateRunning, schemas.EgressNone, ""}, []any{made.State, made.Egress, made.Undo})
		require.Equal(t, "v\n2", b.sh("echo $K; "+step))
		repeat, err := b.recall("one", client.IdempotencyKey("make"))
		require.NoError(t, err)
		require.Equal(t, made.UID, repeat.UID)
		require.Len(t, b.eventsOf(schemas.EventRolledBack), 2, "the repeat did nothing")

		// This one has a process of its own under the counter's id, and numbers below those in the snapshot.
		other := w.create("other", schemas.CreateRequest{})
		other.sh("true")
		sleeper := other.detach(shell("sleep 1000"))
		require.NoError(t, failureOf(other.recall("two")))
		for range 3 {
			other.requireSteps(2)
		}
		running, err := other.Processes(w.ctx, schemas.PSRequest{})
		require.NoError(t, err)
		require.Len(t, running, 2)
		require.Equal(t, sleeper.ID(), running[0].ID)
		require.Contains(t, running[0].Argv[2], "read -r add")

		small := w.create("small", schemas.CreateRequest{Disk: 1 << 30})
		requireCode(t, schemas.CodeConflict, failureOf(small.recall("two")))
		requireCode(t, schemas.CodeNotFound, failureOf(small.recall("three")))

		w.must("rm", "web", "other", "small")
		w.must("store", "rm", "kept")
		require.Len(t, b.state().Pins, 1, "the first host has left its own")
		r.host.destroy()
		w.host("last", "--gc-grace", "1s")
		await(t, "that pin to be given up", func() bool {
			w.collect()
			return len(b.state().Pins) == 0
		})
		require.Equal(t, images, w.storedBytes(blobStream))
	})
}

func TestHostDiesHalfWayThroughAKeepAndARecall(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		r := &relay{w: w}
		r.next()
		b := w.create("web", schemas.CreateRequest{})
		b.startCounter()
		b.sh(step)
		kept, err := crash(r, "batch-pinned", func() (schemas.StoreBatch, error) { return b.keep("one", client.IdempotencyKey("one")) })
		require.NoError(t, err)
		again, err := b.keep("one", client.IdempotencyKey("one"))
		require.NoError(t, err)
		require.Equal(t, kept, again)
		require.Equal(t, "2", b.sh(step))
		w.collect()

		back, err := crash(r, "recalled", func() (schemas.Rollback, error) { return b.recall("one") })
		require.NoError(t, err)
		require.Len(t, b.eventsOf(schemas.EventCheckpointRecalled), 1)
		require.Len(t, b.eventsOf(schemas.EventRolledBack), 1)
		b.requireSteps(1)
		b.rollback(back.Undo, "")
		b.requireSteps(2)
	})
}
