package store_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/store"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/internal/table/tabletest"
	"github.com/sandstate/sandstate/schemas"
)

type (
	writes   = []schemas.StoreWrite
	requires = []schemas.StoreRevision
)

type batcher struct {
	*store.Stores
	t *testing.T
}

func newBatcher(t *testing.T) batcher {
	t.Parallel()
	tables := tabletest.Host(t, tabletest.Install(t, natstest.Start(t, 1)))
	b := batcher{&store.Stores{Tables: tables, Contents: content.NewReader(tables.Store)}, t}
	t.Cleanup(b.Close)
	return b
}

func (b batcher) batch(w writes, r requires, snapshot *store.Snapshot) (uint64, schemas.Code) {
	req := &schemas.StoreBatchRequest{Writes: w, Require: r}
	require.NoError(b.t, protocol.Normalize(req))
	done, err := b.Batch(b.t.Context(), address, req, table.Cause{Actor: strings.Repeat("a", protocol.MaxHeader)}, snapshot)
	return done.Revision, schemas.CodeOf(err)
}

func (b batcher) get(key string) schemas.StoreEntry {
	e, _ := b.Handle(b.t.Context(), address, &schemas.StoreGetRequest{Key: key}, table.Cause{})
	return e.(schemas.StoreEntry)
}

func (b batcher) needs() []string {
	head, err := b.Tables.Log.Load(b.t.Context(), address)
	require.NoError(b.t, err)
	ids, _, err := b.Tables.Needs(b.t.Context(), head)
	require.NoError(b.t, err)
	return ids
}

func TestABatchIsAllOrNothing(t *testing.T) {
	b := newBatcher(t)
	_, code := b.batch(writes{{Key: "a"}}, requires{{Key: "a", Revision: 2}}, nil)
	require.Equal(t, schemas.CodeConflict, code)
	revision, code := b.batch(writes{{Op: "purge", Key: "a"}}, nil, nil)
	require.Empty(t, code)
	require.Zero(t, revision)
	require.Empty(t, b.needs(), "neither has made the store")

	revision, code = b.batch(writes{{Key: "a", Value: "1"}, {Op: "append", Key: "list"}, {Op: " Append", Key: "list"}}, requires{{Key: "a"}}, nil)
	require.Empty(t, code)
	require.Equal(t, []any{revision, revision, int64(2)}, []any{b.get("a").Revision, b.get("list").Revision, b.get("list").Length})

	_, code = b.batch(writes{{Op: "delete", Key: "a"}, {Key: "list"}}, nil, nil)
	require.Equal(t, schemas.CodeConflict, code)
	_, code = b.batch(writes{{Op: "delete", Key: "a"}}, requires{{Key: "list", Revision: revision}, {Key: "a"}}, nil)
	require.Equal(t, schemas.CodeConflict, code)
	require.Equal(t, "1", string(b.get("a").Bytes()))
}

func TestABatchLeavesTheExpiryOfWhatItDoesNotChange(t *testing.T) {
	b := newBatcher(t)
	hour := schemas.Duration(time.Hour)
	revision, _ := b.batch(writes{{Key: "required", TTL: hour}, {Key: "deleted", TTL: hour}}, nil, nil)
	for i := range 2 {
		_, code := b.batch(writes{{Op: "delete", Key: "deleted"}, {Key: fmt.Sprint(i)}}, requires{{Key: "required", Revision: revision}}, nil)
		require.Empty(t, code)
	}
	require.NoError(t, b.Tables.Sweep(t.Context(), address, time.Now().Add(2*time.Hour), 0))
	for _, key := range []string{"required", "deleted"} {
		_, err := b.Handle(t.Context(), address, &schemas.StoreHistoryRequest{Key: key, Limit: 1}, table.Cause{})
		require.Equal(t, schemas.CodeNotFound, schemas.CodeOf(err), key)
	}
}

func TestAValueKeepsItsSnapshotsObjectsUntilItIsPurged(t *testing.T) {
	b := newBatcher(t)
	large := bytes.Repeat([]byte("x"), 100_000)
	kept := store.Snapshot{Source: schemas.Origin{Sandbox: "web", UID: "u"}, Base: 7, Objects: []string{strings.Repeat("ab", 32), strings.Repeat("cd", 32)}}
	_, code := b.batch(writes{{Key: "plain"}, {Key: "step", ValueBase64: large, SnapshotOf: "web"}}, nil, &kept)
	require.Empty(t, code)
	require.Equal(t, large, b.get("step").Bytes())
	require.Equal(t, &kept.Source, b.get("step").SnapshotOf)
	found, err := b.Snapshot(t.Context(), address, "step")
	require.NoError(t, err)
	require.Equal(t, kept.Base, found.Base)
	_, err = b.Snapshot(t.Context(), address, "plain")
	require.Equal(t, schemas.CodeConflict, schemas.CodeOf(err))

	require.Subset(t, b.needs(), kept.Objects)
	b.batch(writes{{Op: "purge", Key: "step"}}, nil, nil)
	require.NotContains(t, b.needs(), kept.Objects[0])
}

func TestTheLargestBatchFitsItsEvent(t *testing.T) {
	b := newBatcher(t)
	var all writes
	for i := range 128 {
		key := fmt.Sprintf("%03d", i) + strings.Repeat("\x01", 125) // JSON spells each of these in six bytes
		all = append(all, schemas.StoreWrite{Key: key, ValueBase64: make([]byte, 2048), TTL: schemas.Duration(time.Hour)})
	}
	for range 2 {
		_, code := b.batch(all, nil, nil)
		require.Empty(t, code)
	}
}

func TestABadBatchIsRefused(t *testing.T) {
	for want, w := range map[string]writes{
		"writes must list":       nil,
		"writes in one batch":    make(writes, 129),
		"key is missing":         {{}},
		"in the batch twice":     {{Key: "a"}, {Key: "a", Op: "append"}},
		"op must be":             {{Key: "a", Op: "set"}},
		"takes no value":         {{Key: "a", Op: "delete", Value: "1"}},
		"only a put":             {{Key: "a", Op: "append", SnapshotOf: "web"}},
		"snapshots in one batch": {{Key: "a", SnapshotOf: "web"}, {Key: "b", SnapshotOf: "web"}},
		"values in one batch":    {{Key: "a", ValueBase64: make([]byte, 256<<10)}, {Key: "b", Value: "1"}},
	} {
		require.ErrorContains(t, protocol.Normalize(&schemas.StoreBatchRequest{Writes: w}), want)
	}
}
