package test

import (
	"bytes"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/schemas"
)

// memory is a store whose helpers fail the test on an error.
type memory struct {
	*client.Store
	w *world
}

func (w *world) memory(name string) memory { return memory{w.client.Store(name), w} }

func randomBytes(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func item(key, value string) schemas.StoreAppendRequest {
	return schemas.StoreAppendRequest{StorePutRequest: schemas.StorePutRequest{Key: key, Value: value}}
}

func (m memory) put(key, value string) schemas.StoreEntry {
	m.w.t.Helper()
	e, err := m.Put(m.w.ctx, schemas.StorePutRequest{Key: key, Value: value})
	require.NoError(m.w.t, err)
	return e
}

func (m memory) get(key string) schemas.StoreEntry {
	m.w.t.Helper()
	e, err := m.Get(m.w.ctx, schemas.StoreGetRequest{Key: key})
	require.NoError(m.w.t, err)
	return e
}

func (m memory) all(entries iter.Seq2[schemas.StoreEntry, error]) (keys, values []string) {
	m.w.t.Helper()
	for e, err := range entries {
		require.NoError(m.w.t, err)
		keys, values = append(keys, e.Key), append(values, string(e.Bytes()))
	}
	return keys, values
}

func (m memory) list(key string) []string {
	m.w.t.Helper()
	_, values := m.all(m.Range(m.w.ctx, schemas.StoreRangeRequest{Key: key}))
	return values
}

func failureOf[T any](_ T, err error) error { return err }

func TestStoresKeepValuesListsAndHistories(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a")
	w.host("b")
	m, ctx := w.memory("notes"), w.ctx
	requireCode(t, schemas.CodeNotFound, failureOf(m.Get(ctx, schemas.StoreGetRequest{Key: "a"})))

	t.Log("keys are any text, and values any bytes")
	keys := []string{"\x00", " ", "*", "..", "a.b>", "a/b c", "e\u0301", strings.Repeat("k", 4096), "é", "日本\n"}
	values := []string{"", "\xff", "text", string(randomBytes(1, 4097)), strings.Repeat("é", 600<<10), string(randomBytes(2, 1<<20+1)), "\x01", "1", "2", "3"}
	for i, key := range keys {
		m.put(key, values[i])
		require.True(t, values[i] == string(m.get(key).Bytes()), i)
	}
	gotKeys, gotValues := m.all(m.Keys(ctx, schemas.StoreKeysRequest{Values: true}))
	require.Equal(t, keys, gotKeys)
	require.True(t, slices.Equal(values, gotValues))
	gotKeys, _ = m.all(m.Keys(ctx, schemas.StoreKeysRequest{Prefix: "a", After: "a.b>"}))
	require.Equal(t, []string{"a/b c"}, gotKeys)

	t.Log("compare-and-set, history and deletion")
	set := func(revision uint64) (schemas.StoreEntry, error) {
		return m.Put(ctx, schemas.StorePutRequest{Key: "n", Value: fmt.Sprint("after ", revision), IfRevision: &revision})
	}
	requireCode(t, schemas.CodeConflict, failureOf(set(1)))
	first, err := set(0)
	require.NoError(t, err)
	requireCode(t, schemas.CodeConflict, failureOf(set(0)))
	for e, i := first, 0; i < 70; i++ {
		e, err = set(e.Revision)
		require.NoError(t, err)
	}
	last := m.get("n")
	require.Equal(t, "tester", last.Actor)
	requireCode(t, schemas.CodeConflict, failureOf(m.Delete(ctx, schemas.StoreDeleteRequest{Key: "n", IfRevision: &first.Revision})))
	require.NoError(t, failureOf(m.Delete(ctx, schemas.StoreDeleteRequest{Key: "n"})))
	requireCode(t, schemas.CodeNotFound, failureOf(m.Delete(ctx, schemas.StoreDeleteRequest{Key: "n"})))
	require.NoError(t, failureOf(set(0)))
	_, versions := m.all(m.History(ctx, schemas.StoreHistoryRequest{Key: "n"}))
	require.Len(t, versions, 64)
	require.Equal(t, []string{"after 0", "", *last.Value}, versions[:3])
	old, err := m.Get(ctx, schemas.StoreGetRequest{Key: "n", Revision: last.Revision})
	require.NoError(t, err)
	require.Equal(t, last, old)
	require.NoError(t, failureOf(m.Delete(ctx, schemas.StoreDeleteRequest{Key: "n", Purge: true})))
	requireCode(t, schemas.CodeNotFound, failureOf(m.Get(ctx, schemas.StoreGetRequest{Key: "n", Revision: last.Revision})))

	t.Log("lists")
	var want []string
	for batch := range 10 {
		req := item("chat", "")
		for i := range 60 {
			req.Values = append(req.Values, fmt.Sprint(batch*60+i))
		}
		want = append(want, req.Values...)
		require.NoError(t, failureOf(m.Append(ctx, req)))
	}
	want = append(want, values[5])
	for range 2 {
		head, err := m.Append(ctx, item("chat", values[5]), client.IdempotencyKey("once"))
		require.NoError(t, err)
		require.EqualValues(t, 601, head.Length)
	}
	require.True(t, slices.Equal(want, m.list("chat")))
	_, got := m.all(m.Range(ctx, schemas.StoreRangeRequest{Key: "chat", From: -4, To: new(int64(-1))}))
	require.Equal(t, []string{"597", "598", "599"}, got)
	_, got = m.all(m.Range(ctx, schemas.StoreRangeRequest{Key: "chat", From: 7, To: new(int64(3))}))
	require.Empty(t, got)
	requireCode(t, schemas.CodeConflict, failureOf(m.Put(ctx, schemas.StorePutRequest{Key: "chat"})))
	requireCode(t, schemas.CodeConflict, failureOf(m.Append(ctx, item("*", "x"))))
	require.NoError(t, failureOf(m.Delete(ctx, schemas.StoreDeleteRequest{Key: "chat"})))
	require.NoError(t, failureOf(m.Append(ctx, item("chat", "anew"))))
	require.Equal(t, []string{"anew"}, m.list("chat"))

	t.Log("limits")
	requireCode(t, schemas.CodeTooLarge, failureOf(m.Put(ctx, schemas.StorePutRequest{Key: strings.Repeat("k", 4097)})))
	requireCode(t, schemas.CodeTooLarge, failureOf(m.Put(ctx, schemas.StorePutRequest{Key: "k", ValueBase64: make([]byte, 64<<20+1)})))
	requireCode(t, schemas.CodeTooLarge, failure(t, w.request("sandstate.cmd.default.store.notes.put", `{"key":"k","value":"x","transfer":"t","offset":67108864}`)))
	requireCode(t, schemas.CodeInvalid, failureOf(m.Put(ctx, schemas.StorePutRequest{Key: "\xff"})))
}

func TestExpiredAndDeletedValuesAreErased(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a", "--gc-grace", "500ms")
	m, ctx := w.memory("notes"), w.ctx
	empty := w.collect().KeptBytes
	kept := func() schemas.Size { c := w.collect(); return c.KeptBytes + c.SparedBytes - empty }
	big := string(randomBytes(1, 300<<10))
	brief := item("brief", big)
	brief.TTL = schemas.Duration(time.Millisecond)
	require.NoError(t, failureOf(m.Append(ctx, brief)))
	spared, err := m.Put(ctx, schemas.StorePutRequest{Key: "spared", Value: "x", TTL: schemas.Duration(time.Hour)})
	require.NoError(t, err)
	require.WithinDuration(t, time.Now().Add(time.Hour), spared.ExpiresAt, time.Minute)
	require.Zero(t, m.put("spared", big).ExpiresAt)
	m.put("purged", big)
	m.put("small", "a secret")
	require.NoError(t, failureOf(m.Delete(ctx, schemas.StoreDeleteRequest{Key: "purged", Purge: true})))
	await(t, "the key to expire", func() bool { return failureOf(m.Get(ctx, schemas.StoreGetRequest{Key: "brief"})) != nil })
	keys, _ := m.all(m.Keys(ctx, schemas.StoreKeysRequest{}))
	require.Equal(t, []string{"small", "spared"}, keys)
	await(t, "the collection", func() bool { return kept() < 400<<10 })
	require.True(t, big == string(m.get("spared").Bytes()))

	require.NoError(t, failureOf(m.Remove(ctx)))
	require.Zero(t, kept())
	for _, msg := range logtest.Messages(t, w.js, schemas.LogStream) {
		require.False(t, bytes.Contains(msg.Data, []byte("a secret")))
	}
	m.put("new", "")
	keys, _ = m.all(m.Keys(ctx, schemas.StoreKeysRequest{}))
	require.Equal(t, []string{"new"}, keys)
}

func TestASandboxReachesWhatItWasGivenAndNothingElse(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a")
	w.host("b")
	m := w.memory("notes")
	w.memory("private").put("key", "hidden")
	w.must("drive", "create", "shared")
	b := w.create("web", schemas.CreateRequest{Stores: []string{"notes"}, Egress: schemas.EgressNone, Drives: []schemas.DriveMount{{Drive: "shared", Path: "/shared"}}})
	m.put("from outside", "é")
	require.Equal(t, "é\none\ntwo", b.sh(`sandstate store get notes 'from outside'; echo
		sandstate store append notes chat one >/dev/null; printf two | sandstate store append notes chat - >/dev/null; sandstate store get notes chat`))
	written := m.get("chat")
	require.Equal(t, &schemas.Writer{Name: "web", UID: b.get().UID}, written.Sandbox)
	require.Equal(t, "sandbox/web", written.Actor)
	b.sh(`head -c 600000 /dev/urandom >big; sandstate store put notes big - <big; sandstate store get notes big | cmp - big`)

	out, err := b.Exec(w.ctx, schemas.ExecRequest{User: "1000", Argv: []string{"sandstate", "store", "ls", "notes", "from"}}, client.Streams{})
	require.NoError(t, err)
	require.Contains(t, out.Stdout, "from outside", out.Stderr)
	refused := func(script, why string) {
		out, err := b.try(script)
		require.NoError(t, err)
		require.NotZero(t, *out.ExitCode)
		require.Contains(t, out.Stderr, why)
	}
	refused("sandstate store get private key", `was not given store "private"`)
	refused("sandstate store rm notes", "there is no command")

	t.Log("it keeps and holds itself")
	require.Equal(t, "mine", b.sh("echo kept >note; sandstate checkpoint mine; echo later >note; sandstate hold 1h >/dev/null"))
	require.WithinDuration(t, time.Now().Add(time.Hour), b.get().HeldUntil, 10*time.Minute)
	m.put("chat2", "")
	b.rollback("mine", "")
	require.Equal(t, "one\ntwo", b.sh("sandstate store get notes chat"), "a store does not roll back")

	t.Log("what is taken from it is out of reach at once, even through an open file")
	b.sh("echo text >/shared/file; mkfifo inside go")
	holder := b.detach(shell("cd /shared; echo >/root/inside; read -r x </root/go; cat file"))
	b.sh("read -r x <inside")
	w.must("set", "web", "--remove-drive", "shared", "--remove-store", "notes", "--store", "private")
	refused("sandstate store get notes chat", "was not given")
	require.Equal(t, "hidden", b.sh("ls /shared; echo >go; sandstate store get private key"))
	var stderr strings.Builder
	require.NoError(t, failureOf(holder.Wait(w.ctx)))
	require.NoError(t, failureOf(holder.Logs(w.ctx, schemas.Cursor{}, client.Streams{Stderr: &stderr})))
	require.Contains(t, stderr.String(), "Permission denied")
	w.must("set", "web", "--drive", "shared:/elsewhere")
	require.Equal(t, "text", b.sh("cat /elsewhere/file"))
	requireCode(t, schemas.CodeNotFound, failureOf(b.Set(w.ctx, schemas.SetRequest{Drives: []schemas.DriveMount{{Drive: "none", Path: "/none"}}})))
}
