package test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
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
