package test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/schematest"
	"github.com/sandstate/sandstate/schemas"
)

func TestAMoveAndADrainTakeProcessesAlong(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		// With the most room, b would be its own best destination when it is drained.
		a, b := w.host("a", "--memory", "1g"), w.host("b", "--memory", "1t")
		w.host("small", "--memory", "128MiB")
		box := w.create("web", schemas.CreateRequest{Host: "a"})
		box.startCounter()
		box.sh(step)

		// A host that will not do is refused before the sandbox is touched.
		for host, code := range map[string]schemas.Code{"nowhere": schemas.CodeNotFound, "small": schemas.CodeNoCapacity, "": schemas.CodeInvalid} {
			_, err := box.Move(w.ctx, schemas.MoveRequest{Host: host})
			requireCode(t, code, err)
		}
		require.Empty(t, box.eventsOf(schemas.EventPaused))

		// A client that waits for a process would wake the sandbox at once, where it was.
		waiter := background(func() (schemas.Output, error) { return box.try("mkfifo go; cat go") })
		box.sh("until [ -p go ]; do sleep 0.1; done")
		moved, err := box.Move(w.ctx, schemas.MoveRequest{Host: "b"}, client.IdempotencyKey("first"))
		require.NoError(t, err)
		require.Equal(t, "b", moved.Host)
		paused := box.eventsOf(schemas.EventPaused)
		require.Len(t, paused, 1)
		require.Equal(t, []string{schemas.ReasonMoved, "b"}, []string{paused[0].Reason, paused[0].Destination})
		require.Empty(t, a.vmms())
		w.must("move", "web", "--host", "b")
		require.Len(t, box.eventsOf(schemas.EventPaused), 1)

		busy := w.create("busy", schemas.CreateRequest{Host: "a"})
		reply := w.request("sandstate.cmd._system.host.b.drain", "")
		busy.remove()
		require.NoError(t, schematest.ValidateReply(schemas.KindHost, schemas.VerbDrain, reply.Data))
		require.Equal(t, schemas.Drain{Host: "b", Drained: true, Moved: []string{"default.web"}}, decode[schemas.Drain](t, reply))
		require.Equal(t, "a", box.get().Host)
		require.Empty(t, b.vmms())
		box.sh("echo done >go")
		out, err := waiter()
		require.NoError(t, err)
		require.Equal(t, "done\n", out.Stdout)

		// The drain outlasts the agent, and its folder.
		b.destroy()
		w.host("b")
		_, err = box.Move(w.ctx, schemas.MoveRequest{Host: "b"})
		require.ErrorContains(t, err, "host b is drained")
		require.Contains(t, w.must("hosts"), "alive,drained")
		require.Equal(t, "default.web is paused, since no other host could take it\nhost a is drained\n", w.must("drain", "a"))
		require.Equal(t, schemas.ReasonDrained, box.get().Reason)
		_, err = box.try("true")
		requireCode(t, schemas.CodeNoCapacity, err)

		require.Equal(t, "host b takes sandboxes\n", w.must("undrain", "b"))
		box.requireSteps(1)
		require.Equal(t, "b", box.get().Host)
	})
}

func TestOnlyAnOperatorsSubjectDrainsAHost(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a")
	requireCode(t, schemas.CodeForbidden, failure(t, w.request("sandstate.cmd.default.host.a.drain", "")))
	requireCode(t, schemas.CodeInvalid, failure(t, w.request("sandstate.cmd._system.image.tiny.rm", "")))
	requireCode(t, schemas.CodeNotFound, failure(t, w.request("sandstate.cmd._system.host.typo.drain", "")))

	// A drain that arrives again after an undrain changes nothing.
	first, err := w.client.Drain(w.ctx, "a", client.IdempotencyKey("k"))
	require.NoError(t, err)
	require.True(t, first.Drained)
	w.must("undrain", "a")
	var again schemas.Drain
	require.NoError(t, json.Unmarshal([]byte(w.must("drain", "a", "--idempotency-key", "k", "--json")), &again))
	require.False(t, again.Drained)
	w.must("gc")
}

func TestAMoveWhoseHostDiesHalfWayIsFinishedOrCalledOff(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	box := w.create("web", schemas.CreateRequest{Standby: schemas.Standby(time.Hour)})
	box.startCounter()
	box.sh(step)
	// abandon has a host die between a move's pause and its start, with no client to try again.
	abandon := func(from *host, to string) {
		from.dieAt("departed")
		subject := "sandstate.host." + w.incarnation(from.name) + ".default.sandbox.web.move"
		require.NoError(t, w.conn.Publish(subject, fmt.Appendf(nil, `{"host":%q}`, to)))
		from.wait()
		from.destroy()
	}

	b := w.host("b")
	abandon(a, "b")
	require.Equal(t, "b", box.awaitEvent(schemas.EventResumed, 1).Host)
	box.requireSteps(1)

	// The destination dies too, and the host that is left has no room.
	c := w.host("c")
	w.host("small", "--memory", "128MiB")
	c.dieAt("claimed")
	abandon(b, "c")
	c.wait()
	stayed := box.awaitEvent(schemas.EventPaused, 3)
	require.Equal(t, []string{schemas.ReasonStartFailed, ""}, []string{stayed.Reason, stayed.Destination})
	require.Contains(t, stayed.Detail, "no_capacity")

	// A pause that comes between the two parts has the last word.
	d := w.host("d")
	box.requireSteps(1)
	w.host("e")
	abandon(d, "e")
	require.Equal(t, schemas.StatePaused, box.pause().State)
	require.Equal(t, []string{schemas.ReasonRequested, ""}, []string{box.get().Reason, box.get().Host})
	box.requireSteps(1)
}

func (w *world) incarnation(name string) string {
	hosts, err := w.client.Hosts(w.ctx)
	require.NoError(w.t, err)
	return hosts[slices.IndexFunc(hosts, func(h schemas.Host) bool { return h.Name == name })].Incarnation
}
