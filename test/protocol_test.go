package test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestBadInputIsRefusedAndChangesNothing(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a")
	w.host("b")
	w.create("web", schemas.CreateRequest{})
	before := w.storedBytes(schemas.LogStream) + w.storedBytes(blobStream)
	for _, c := range []struct {
		subject, body string
		code          schemas.Code
		names         string
	}{
		{"default.sandbox.-web.create", ``, "invalid", "-web"},
		{"default.sandbox.my.web.create", ``, "invalid", "dots"},
		{"default.sandbox.*.rm", ``, "invalid", `"*"`},
		{"_system.sandbox.web.get", ``, "invalid", "_system"},
		{"default.sandbox." + strings.Repeat("a", 64) + ".create", ``, "invalid", "63"},
		{"default.sandpit.web.get", ``, "invalid", "sandpit"},
		{"default.sandbox.web.explode", ``, "invalid", "explode"},
		{"default.sandbox.web.recover", ``, "invalid", "recover"},
		{"default.sandbox.web.list", ``, "invalid", "no name"},
		{"default.sandbox.new.create", `{"image":`, "invalid", "malformed"},
		{"default.sandbox.new.create", `{"imgae":"tiny"}`, "invalid", "imgae"},
		{"default.sandbox.new.create", `{"memory":"lots"}`, "invalid", "lots"},
		{"default.sandbox.new.create", `{"image":"absent"}`, "not_found", "absent"},
		{"default.sandbox.new.create", `{"host":"absent"}`, "not_found", "absent"},
		{"default.sandbox.new.create", `{"memory":"64TiB"}`, "no_capacity", "64TiB"},
		{"default.sandbox.new.create", `{"disk":"9PiB"}`, "no_capacity", "9PiB"},
		{"default.sandbox.new.create", `{"cpus":100000}`, "no_capacity", "100000"},
		{"default.sandbox.new.create", `{"disk":"1m"}`, "invalid", "smaller"},
		{"default.sandbox.web.create", ``, "already_exists", "web"},
		{"default.sandbox.new.exec", `{"argv":["true"]}`, "not_found", "new"},
		{"other.sandbox.web.rm", ``, "not_found", "web"},
		{"default.sandbox.new.events", ``, "not_found", "new"},
		{"default.sandbox.web.exec", ``, "invalid", "argv"},
		{"default.sandbox.web.exec", `{"argv":["absent"]}`, "not_found", "absent"},
		{"default.sandbox.web.exec", `{"argv":["true"],"cwd":"/absent"}`, "not_found", "/absent"},
		{"default.sandbox.web.exec", `{"argv":["true"],"stdin":"` + strings.Repeat("a", 900<<10) + `"}`, "too_large", "limit"},
		{"default.sandbox.web.read", `{"path":"/absent\n"}`, "not_found", "/absent"},
		{"default.sandbox.web.write", `{"path":"/etc","data":"x"}`, "invalid", "/etc"},
		{"default.sandbox.web.logs", `{"id":"p99"}`, "not_found", "p99"},
		{"default.sandbox.web.kill", `{"id":"p99","signal":"DIE"}`, "invalid", "DIE"},
		{"default.sandbox.web.exec", `{"argv":["true"],"restart":true}`, "invalid", "detach"},
		{"default.sandbox.new.create", `{"idle":0}`, "invalid", "never"},
		{"default.sandbox.new.create", `{"egress":""}`, "invalid", "none"},
		{"default.sandbox.web.set", ``, "invalid", "nothing to set"},
		{"default.sandbox.web.set", `{"env":{},"remove_labels":[]}`, "invalid", "nothing to set"},
		{"default.sandbox.web.set", `{"image":"base"}`, "invalid", "image"},
		{"default.sandbox.web.set", `{"idle":"1h","memory":"1g"}`, "conflict", "stop"},
		{"default.sandbox.web.set", `{"disk":"1g"}`, "invalid", "shrink"},
		{"default.sandbox.new.set", `{"idle":"1h"}`, "not_found", "new"},
		{"default.sandbox.web.hold", ``, "invalid", "release"},
		{"default.sandbox.new.hold", `{"for":"1h"}`, "not_found", "new"},
		{"default.sandbox.web.expire", ``, "invalid", "expire"},
		{"default.sandbox.web.pin", ``, "invalid", "pin"},
		{"default.sandbox.new.spawn", ``, "invalid", "spawn"},
		{"default.sandbox.web.checkpoint", `{"name":"auto-3"}`, "invalid", "automatic"},
		{"default.sandbox.web.checkpoint", `{"comment":"two\nlines"}`, "invalid", "one line"},
		{"default.sandbox.new.checkpoint", ``, "not_found", "new"},
		{"default.sandbox.web.rm_checkpoint", `{"checkpoint":"absent"}`, "not_found", "absent"},
		{"default.sandbox.web.rollback", `{"checkpoint":"absent"}`, "not_found", "absent"},
		{"default.sandbox.web.diff", `{"checkpoint":"absent"}`, "not_found", "absent"},
		{"default.sandbox.web.diff", `{"checkpoint":"auto-1","after":"../x:1"}`, "not_found", "again"},
		{"default.sandbox.web.verify", `{"checkpoint":"absent"}`, "not_found", "absent"},
		{"default.sandbox.web.fork", `{"names":["a","a"]}`, "invalid", "twice"},
		{"default.sandbox.web.fork", `{"names":["a"],"at":"absent"}`, "not_found", "absent"},
		{"default.sandbox.web.attach_volume", `{"volume":"data","path":"/data"}`, "conflict", "stop"},
		{"default.sandbox.web.detach_volume", `{"volume":"data"}`, "not_found", "data"},
		{"default.sandbox.new.create", `{"volumes":[{"volume":"absent","path":"/data"}]}`, "not_found", "absent"},
		{"default.volume.data.create", `{"size":10}`, "invalid", "16MiB"},
		{"default.volume.data.create", `{"size":"2TiB"}`, "too_large", "1TiB"},
		{"default.volume.data.grow", `{"size":"1g"}`, "not_found", "data"},
		{"default.volume.data.rm", ``, "not_found", "data"},
		{"default.volume.data.pause", ``, "invalid", "grow"},
		{"default.image.tiny.rm", ``, "conflict", "shared"},
		{"default.image.tiny.commit", `{"sandbox":"web"}`, "already_exists", "tiny"},
		{"default.image.mine.commit", `{"sandbox":"absent"}`, "not_found", "absent"},
		{"default.image.mine.rm", ``, "not_found", "mine"},
		{"default.storage.some.gc", ``, "not_found", "all"},
	} {
		err := failure(t, w.request("sandstate.cmd."+c.subject, c.body))
		assert.Equal(t, c.code, schemas.CodeOf(err), "%s: %v", c.subject, err)
		assert.ErrorContains(t, err, c.names, c.subject)
	}
	b := w.box("web")
	requireCode(t, schemas.CodeTooLarge, failure(t, b.request(schemas.VerbPause, "", "Actor", strings.Repeat("a", 257))))

	// A caller cannot have the service publish on its own subjects.
	for _, reply := range []string{b.address.LogSubject(), "$JS.API.STREAM.DELETE." + blobStream} {
		require.NoError(t, w.conn.PublishRequest(b.address.CommandSubject(schemas.VerbRemove), reply, nil))
	}
	require.Equal(t, schemas.StateRunning, decode[schemas.Sandbox](t, b.request(schemas.VerbResume, "\ufeff{\r\n}\r\n")).State)
	require.Equal(t, before, w.storedBytes(schemas.LogStream)+w.storedBytes(blobStream))
}

func TestRetryGetsTheFirstOutcome(t *testing.T) {
	eachSizeIfLong(t, func(t *testing.T, w *world) {
		a := w.host("a")
		w.host("b")
		b := w.box("web")
		commands := [][2]string{
			{schemas.VerbCreate, `{"image":"tiny","memory":"256m","host":"a","env":{"K":"v"}}`},
			{schemas.VerbWrite, `{"path":"runs","data":"written\n"}`},
			{schemas.VerbExec, `{"argv":["sh","-c","echo ran >>runs; cat runs; exit 7"]}`},
			{schemas.VerbPause, ``},
			{schemas.VerbResume, ``},
		}
		send := func(i int) string {
			return string(b.request(commands[i][0], commands[i][1], "idempotency-key", fmt.Sprint("key ", i)).Data)
		}
		var first []string
		for i := range commands {
			// The copies race, through both hosts.
			copies := make([]string, 4)
			var wg sync.WaitGroup
			for j := range copies {
				wg.Go(func() { copies[j] = send(i) })
			}
			wg.Wait()
			require.NotContains(t, copies[0], `"error"`)
			require.Equal(t, []string{copies[0], copies[0], copies[0]}, copies[1:])
			first = append(first, copies[0])
		}
		a.destroy()
		require.Equal(t, "written\nran", b.sh("cat runs"))
		requireCode(t, schemas.CodeConflict, failure(t, b.request(schemas.VerbExec, `{"argv":["true"]}`, schemas.HeaderIdempotencyKey, "key 2")))
		requireCode(t, schemas.CodeConflict, failure(t, b.request(schemas.VerbStop, ``, schemas.HeaderIdempotencyKey, "key 3")))

		// Keys outlive the sandbox, and do not touch the next of its name.
		commands = append(commands, [2]string{schemas.VerbRemove, ``})
		first = append(first, send(len(first)))
		again := w.create("web", schemas.CreateRequest{}).get()
		for i := range commands {
			require.Equal(t, first[i], send(i))
		}
		require.Equal(t, again, b.get())
	})
}

func TestRacingCreatesMakeOneSandbox(t *testing.T) {
	eachSize(t, func(t *testing.T, w *world) {
		a, other := w.host("a"), w.host("b")
		var results []func() (schemas.Sandbox, error)
		for _, host := range []string{"a", "b", "a", "b"} {
			results = append(results, background(func() (schemas.Sandbox, error) {
				return w.box("web").Create(w.ctx, small(schemas.CreateRequest{Host: host}))
			}))
		}
		codes := map[schemas.Code]int{}
		for _, result := range results {
			_, err := result()
			codes[schemas.CodeOf(err)]++
		}
		require.Equal(t, map[schemas.Code]int{"": 1, schemas.CodeAlreadyExists: 3}, codes)
		require.Len(t, append(a.vmms(), other.vmms()...), 1)
	})
}

func TestListsComeInPages(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a", "--memory", "512m")
	w.host("b", "--memory", "256m")
	for _, name := range []string{"c", "a", "b"} {
		w.create(name, schemas.CreateRequest{Labels: map[string]string{"name": name}})
	}
	_, err := w.box("d").Create(w.ctx, small(schemas.CreateRequest{}))
	requireCode(t, schemas.CodeNoCapacity, err)
	w.box("b").remove()
	w.create("d", schemas.CreateRequest{})

	names := func(body string) (names string) {
		page := decode[schemas.SandboxList](t, w.request(schemas.ListSubject("default", "sandbox"), body))
		for _, s := range page.Sandboxes {
			names += s.Name
		}
		return names + " then " + page.Next
	}
	require.Equal(t, "acd then ", names(``))
	require.Equal(t, "ac then c", names(`{"limit":2}`))
	require.Equal(t, "d then ", names(`{"limit":2,"after":"c"}`))
	require.Equal(t, "c then ", names(`{"labels":{"name":"c"}}`))
}
