package test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/quota"
	"github.com/sandstate/sandstate/schemas"
)

func TestQuotasRefuseMoreAndLoseNothing(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		w.host("a")
		w.host("b")
		w.must("quota", "set", "--sandboxes", "3", "--memory", "512m")
		b := w.create("web", schemas.CreateRequest{})
		b.sh("echo kept >file")
		children, err := b.Fork(w.ctx, schemas.ForkRequest{Names: []string{"one", "two", "three"}})
		require.NoError(t, err)
		var started []*box
		for _, child := range children {
			if child.Error == nil {
				started = append(started, w.box(child.Name))
			} else {
				require.ErrorContains(t, child.Error, "quota of 512MiB")
			}
		}
		require.Len(t, started, 1)
		w.must("move", "web", "--host", map[string]string{"a": "b", "b": "a"}[b.get().Host])
		b.pause()
		started[0].fork(schemas.ForkRequest{Names: []string{"four"}})
		w.refused("pause a sandbox (no_capacity)", "exec", "web", "--", "true")
		w.box("four").pause()
		w.refused("its quota is 3", "create", "five", "--image", "tiny", "--memory", "256m")
		w.box("four").remove()

		_, err = b.try(fill, client.IdempotencyKey("fill"))
		require.NoError(t, err)
		w.must("quota", "set", "--stored", "1m", "--memory", "unlimited")
		w.collect()
		q, err := w.client.Quota(w.ctx)
		require.NoError(t, err)
		require.Equal(t, schemas.Amounts{Sandboxes: 3, Stored: mib}, q.Limits)
		require.Equal(t, []any{2, schemas.Size(512 * mib), true}, []any{q.Used.Sandboxes, q.Used.Memory, q.Used.Stored > 8_000_000})
		await(t, "the quota to be in force", func() bool { return schemas.CodeOf(failureOf(b.try("true"))) == schemas.CodeStorageFull })
		require.NoError(t, failureOf(b.try(fill, client.IdempotencyKey("fill"))), "a retry gets its first outcome")
		var file strings.Builder
		require.NoError(t, failureOf(b.ReadFile(w.ctx, "file", &file)))
		require.Equal(t, "kept\n", file.String())
		w.must("-n", "other", "store", "put", "notes", "key", "value")
		w.must("rm", "web", started[0].Name())
		w.collect()
		w.memory("notes").put("key", "value")
	})
}

func TestAHostThatDiesBetweenAdmissionAndClaimKeepsTheRoomForTheRetry(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	r := &relay{w: w}
	r.next()
	w.must("quota", "set", "--sandboxes", "1", "--memory", "256m")
	b, full := w.box("web"), schemas.Amounts{Sandboxes: 1, Memory: 256 * mib}
	used := func() schemas.Amounts {
		q, err := w.client.Quota(w.ctx)
		require.NoError(t, err)
		return q.Used
	}

	r.host.dieAt("admitted")
	require.NoError(t, w.conn.Publish(b.address.CommandSubject(schemas.VerbCreate), []byte(`{"image":"tiny","memory":"256m"}`)))
	r.host.wait()
	r.next()
	w.refused("not_found", "get", "web")
	require.Equal(t, full, used())
	w.refused("its quota is 1", "create", "other", "--image", "tiny", "--memory", "256m")
	w.create("web", schemas.CreateRequest{}).sh("echo kept >file")

	b.pause()
	out, err := crash(r, "admitted", func() (schemas.Output, error) { return b.try("cat file") })
	require.NoError(t, err)
	require.Equal(t, "kept\n", out.Stdout)
	require.Equal(t, full, used())
	b.remove()
	require.Zero(t, used())
}

func TestAQuotasRefusalIsNotPutToAnotherHost(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	for _, name := range []string{"a", "b", "c"} {
		w.host(name)
	}
	w.must("quota", "set", "--memory", "128m")
	forwarded, err := w.conn.SubscribeSync("sandstate.host.*.default.sandbox.*.create")
	require.NoError(t, err)
	for i := range 6 {
		name := fmt.Sprint("web", i)
		requireCode(t, schemas.CodeNoCapacity, failure(t, w.box(name).request(schemas.VerbCreate, `{"image":"tiny","memory":"256m"}`)))
		asked := map[string]bool{}
		for m, _ := forwarded.NextMsg(time.Nanosecond); m != nil; m, _ = forwarded.NextMsg(time.Nanosecond) {
			asked[m.Subject] = true
		}
		require.LessOrEqual(t, len(asked), 1, name)
	}
}

func TestARunThatHasBegunIsFoundAgainPastTheStoredQuota(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	start := func(name string) error {
		return failureOf(w.client.Run(name).Start(w.ctx, schemas.StartRequest{Workflow: "flow", Input: value("input")}))
	}
	require.NoError(t, start("begun"))
	w.must("quota", "set", "--stored", "1")
	w.collect()
	await(t, "the quota to be in force", func() bool { return schemas.CodeOf(start(rand.Text())) == schemas.CodeStorageFull })
	require.NoError(t, start("begun"))
}

func TestAQuotaOfANewerFormatIsRefusedByName(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	newer := events.NewLog(w.js, func(int, events.Event) (int, error) { return 0, nil })
	_, err := newer.Append(w.ctx, newer.Start(quota.Address(schemas.DefaultNamespace)), events.Event{Type: "lent", Data: []byte("{}")})
	require.NoError(t, err)
	w.refused("upgrade sandstate (incompatible)", "quota", "set", "--sandboxes", "1")
}
