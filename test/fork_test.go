package test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// fork makes children that must all start.
func (b *box) fork(req schemas.ForkRequest, opts ...client.CallOption) (children []*box) {
	b.w.t.Helper()
	results, err := b.Fork(b.w.ctx, req, opts...)
	require.NoError(b.w.t, err)
	for _, child := range results {
		require.Nil(b.w.t, child.Error, child.Name)
		require.Equal(b.w.t, schemas.StateRunning, child.State)
		children = append(children, b.w.box(child.Name))
	}
	return children
}

// publish sends a command once, with a key, and waits for nothing.
func (b *box) publish(verb, body, key string) {
	msg := &nats.Msg{Subject: b.address.CommandSubject(verb), Data: []byte(body), Header: nats.Header{schemas.HeaderIdempotencyKey: {key}}}
	require.NoError(b.w.t, b.w.conn.PublishMsg(msg))
}

func TestForksWriteDifferentBytesToOnePath(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a, other := w.host("a"), w.host("b")
		w.volume("data")
		parent := w.create("web", schemas.CreateRequest{
			Volumes: mounted("data"), Env: map[string]string{"TOKEN": "shared"}, Labels: map[string]string{"team": "x"},
		})
		counter := parent.startCounter()
		parent.sh(step + "; echo parent | tee same >/data/same")
		children := parent.fork(schemas.ForkRequest{Names: []string{"left", "right"}, Labels: map[string]string{"try": "1"}})
		require.NotEqual(t, children[0].get().Host, children[1].get().Host, "they are spread over the hosts")

		seen := map[string]bool{}
		for _, b := range append(children, parent) {
			// The first thing that each does is to ask for randomness.
			random := b.sh("head -c 16 /dev/urandom | md5sum; head -c 1000000 /dev/urandom >same; cp same /data/same")
			seen[random], seen[b.get().UID] = true, true
		}
		require.Len(t, seen, 6, "randomness and uids differ")
		sums := map[*box]string{}
		for _, b := range children {
			sums[b] = b.sh(step + " >&2; md5sum same /data/same")
			require.Equal(t, b.address.Name+"\nshared", b.sh("hostname; echo $TOKEN"))
			got := b.get()
			require.Equal(t, map[string]string{"team": "x", "try": "1"}, got.Labels)
			require.Equal(t, mounted(b.address.Name+"-data"), got.Volumes)
			require.Equal(t, "web", got.Origin.Sandbox)
			b.pause()
		}
		require.NotEqual(t, sums[children[0]], sums[children[1]])
		parent.requireSteps(1)

		parent.remove()
		_, err := w.client.Volume("data").Remove(w.ctx)
		require.NoError(t, err)
		w.collect()
		a.destroy()
		other.destroy()
		w.host("c")
		for _, b := range children {
			verified := b.verify()
			require.Equal(t, []any{2, schemas.BootMemory}, []any{verified.Disks, verified.Boot})
			b.requireSteps(2)
			require.Equal(t, sums[b], b.sh("echo 3 >/proc/sys/vm/drop_caches; md5sum same /data/same"))
		}
		running, err := children[0].Processes(w.ctx, schemas.PSRequest{})
		require.NoError(t, err)
		require.Equal(t, counter.ID(), running[0].ID)
		require.Contains(t, strings.Join(running[0].Argv, " "), "while read")
	})
}

func TestParentIsRemovedAndCollectedDuringAFork(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		r := &relay{w: w}
		r.next()
		parent := w.create("web", schemas.CreateRequest{})
		parent.startCounter()
		sum := parent.sh(step + " >&2; " + fill + "; " + checksum + "; echo 3 >/proc/sys/vm/drop_caches")

		// Each generation's fork is held up at another point, by the death of its host.
		for _, point := range []string{"fork-started", "claimed", "fork-made"} {
			name := "after-" + point
			r.host.dieAt(point)
			parent.publish(schemas.VerbFork, `{"names":["`+name+`"]}`, point)
			r.host.wait()
			r.host.destroy()
			r.next()
			parent.remove()
			require.Positive(t, w.collect().FreedObjects)

			child := parent.fork(schemas.ForkRequest{Names: []string{name}}, client.IdempotencyKey(point))[0]
			require.Len(t, child.eventsOf(schemas.EventCreated), 1)
			require.Empty(t, parent.state().Pins)
			w.collect()
			child.requireSteps(1)
			parent = child
		}
		require.Equal(t, sum, parent.sh(checksum))
	})
}

func TestEachChildOfAForkHasItsOwnResult(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a", "--memory", "256m")
	parent := w.create("web", schemas.CreateRequest{})
	parent.startCounter()
	parent.sh(step)
	write := func(b *box) {
		_, err := b.WriteFile(w.ctx, "task", strings.NewReader("given"), 0, client.IdempotencyKey("a key belongs to one name"))
		require.NoError(t, err)
	}
	write(parent)
	parent.sh("rm task; mkfifo go")
	streamed := decode[schemas.Output](t, parent.request(schemas.VerbExec, `{"argv":["sh","-c","cat go; head -c 6000000 /dev/zero"],"stream":true}`))
	parent.checkpoint("one")
	parent.sh(step)
	parent.pause()

	req := schemas.ForkRequest{Names: []string{"web", "lost", "early"}, At: "one", Hosts: []string{"a", "absent"}}
	results, err := parent.Fork(w.ctx, req, client.IdempotencyKey("k"))
	require.NoError(t, err)
	require.Equal(t, []any{schemas.CodeAlreadyExists, schemas.CodeNotFound, "a"}, []any{results[0].Error.Code, results[1].Error.Code, results[2].Host})
	again, err := parent.Fork(w.ctx, req, client.IdempotencyKey("k"))
	require.NoError(t, err)
	require.Equal(t, results, again)
	early := w.box("early")
	early.requireSteps(1)
	write(early)
	require.Equal(t, "given", early.sh("cat task; : >go"))
	ended, err := early.Process(streamed.ID).Wait(w.ctx)
	require.NoError(t, err, "nobody reads its output in the child")
	require.Zero(t, *ended.ExitCode)

	results, err = parent.Fork(w.ctx, schemas.ForkRequest{Names: []string{"late"}})
	require.NoError(t, err)
	require.Equal(t, schemas.CodeNoCapacity, results[0].Error.Code)
	early.remove()
	parent.fork(schemas.ForkRequest{Names: []string{"late"}})[0].requireSteps(2)
	require.Equal(t, schemas.StatePaused, parent.get().State)
}
