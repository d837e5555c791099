package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// points lie between the capture, the upload, the append and the reply.
var points = []string{"captured", "uploaded", "appended"}

// relay is a line of hosts, each started when the one before has died.
type relay struct {
	w    *world
	n    int
	host *host
}

func (r *relay) next() {
	r.n++
	r.host = r.w.host(fmt.Sprintf("h%d", r.n))
}

// crash has the host die at a point of f, and returns what f's caller gets from
// the next host.
func crash[T any](r *relay, point string, f func() (T, error)) (T, error) {
	r.w.t.Logf("dying at %s", point)
	r.host.dieAt(point)
	result := background(f)
	r.host.wait()
	r.host.destroy()
	r.next()
	return result()
}

func TestHostDiesAtEachPointOfAStep(t *testing.T) {
	eachSizeIfLong(t, func(t *testing.T, w *world) {
		r := &relay{w: w}
		r.next()
		b := w.create("web", schemas.CreateRequest{})
		b.startCounter()
		steps := 0
		for i, point := range points {
			steps++
			require.Equal(t, fmt.Sprint(steps), b.sh(step))
			out, err := crash(r, point, func() (schemas.Output, error) { return b.try(step) })
			lost := b.awaitEvent(schemas.EventRecovered, i+1).Lost
			if point == "appended" {
				steps++
				require.NoError(t, err)
				require.Equal(t, fmt.Sprintln(steps), out.Stdout)
				require.Empty(t, lost)
			} else {
				requireCode(t, schemas.CodeInterrupted, err)
				require.Len(t, lost, 1)
			}
			b.requireSteps(steps)
		}
		b.remove()
	})
}

func TestHostDiesAtEachPointOfOtherCommands(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	r := &relay{w: w}
	r.next()
	b := w.box("web")
	created, err := crash(r, "claimed", func() (schemas.Sandbox, error) { return b.Create(w.ctx, small(schemas.CreateRequest{})) })
	require.NoError(t, err)
	require.Equal(t, schemas.StateRunning, created.State)
	require.Len(t, b.eventsOf(schemas.EventCreated), 1)
	b.startCounter()

	for i, point := range points {
		_, err = crash(r, point, func() (schemas.WriteReply, error) { return b.WriteFile(w.ctx, "file", strings.NewReader(point), 0) })
		require.NoError(t, err)
		require.Len(t, b.eventsOf(schemas.EventFileWritten), i+1)
		b.sh(step)

		paused, err := crash(r, point, func() (schemas.Sandbox, error) { return b.Pause(w.ctx) })
		require.NoError(t, err)
		require.Equal(t, schemas.StatePaused, paused.State)
		require.Len(t, b.eventsOf(schemas.EventPaused), i+1)
		b.requireSteps(i + 1)
		require.Equal(t, point, b.sh("cat file"))
	}

	b.pause()
	_, err = crash(r, "claimed", func() (schemas.Output, error) { return b.try(step) })
	require.NoError(t, err)
	b.requireSteps(len(points) + 1)
}

func TestRemoveWorksWhereverTheHostDied(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	b := w.box("web")
	h := w.host("first")
	for _, point := range append([]string{"claimed"}, points...) {
		verb, body := schemas.VerbCreate, `{"image":"tiny","memory":"256m"}`
		if point != "claimed" {
			w.create("web", schemas.CreateRequest{})
			verb, body = schemas.VerbExec, `{"argv":["true"]}`
		}
		h.dieAt(point)
		require.NoError(t, w.conn.Publish(b.address.CommandSubject(verb), []byte(body)))
		h.wait()
		h.destroy()
		h = w.host("after-" + point)
		b.remove()
		_, err := b.Exec(w.ctx, shell("true"), client.Streams{})
		requireCode(t, schemas.CodeNotFound, err)
		require.Empty(t, h.vmms())
	}
}
