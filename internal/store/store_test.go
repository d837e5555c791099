package store_test

import (
	"fmt"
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

var address = schemas.Address{Namespace: "default", Kind: schemas.KindStore, Name: "notes"}

// start returns a host's tables, and what sends it a request and gives the code of the outcome.
func start(t *testing.T) (*table.Tables, func(request any) schemas.Code) {
	tables := tabletest.Host(t, tabletest.Install(t, natstest.Start(t, 1)))
	stores := &store.Stores{Tables: tables, Contents: content.NewReader(tables.Store)}
	t.Cleanup(stores.Close)
	return tables, func(request any) schemas.Code {
		require.NoError(t, protocol.Normalize(request))
		_, err := stores.Handle(t.Context(), address, request, table.Cause{})
		return schemas.CodeOf(err)
	}
}

func TestTheHistoryOfADeletedKeyStillExpires(t *testing.T) {
	t.Parallel()
	tables, send := start(t)
	for _, key := range []string{"swept", "revived"} {
		require.Empty(t, send(&schemas.StorePutRequest{Key: key, Value: "token", TTL: schemas.Duration(time.Hour)}))
		require.Empty(t, send(&schemas.StoreDeleteRequest{Key: key}))
		require.Empty(t, send(&schemas.StoreHistoryRequest{Key: key}))
	}
	require.Empty(t, send(&schemas.StorePutRequest{Key: "revived", Value: "for good"}))
	require.NoError(t, tables.Sweep(t.Context(), address, time.Now().Add(2*time.Hour), 0))
	require.Equal(t, schemas.CodeNotFound, send(&schemas.StoreHistoryRequest{Key: "swept"}))
	require.Empty(t, send(&schemas.StoreGetRequest{Key: "revived"}))

	require.Empty(t, send(&schemas.StorePutRequest{Key: "unswept", Value: "token", TTL: schemas.Duration(300 * time.Millisecond)}))
	send(&schemas.StoreDeleteRequest{Key: "unswept"}) // on a slow machine it has expired by now
	require.Eventually(t, func() bool {
		return send(&schemas.StoreHistoryRequest{Key: "unswept"}) == schemas.CodeNotFound
	}, 10*time.Second, 20*time.Millisecond)
}

func TestAWriteThatExpectsARevisionDoesNotBringBackARemovedStore(t *testing.T) {
	t.Parallel()
	tables, send := start(t)
	require.Empty(t, send(&schemas.StorePutRequest{Key: "plan", Value: "first", IfRevision: new(uint64(0))}))
	_, err := tables.Remove(t.Context(), address, table.Cause{})
	require.NoError(t, err)
	require.Equal(t, schemas.CodeConflict, send(&schemas.StorePutRequest{Key: "plan", Value: "second", IfRevision: new(uint64(2))}))
	s, err := tables.State(t.Context(), address)
	require.NoError(t, err)
	require.False(t, s.Exists())
}

func TestOneSandboxsUploadsLeaveRoomForOthers(t *testing.T) {
	t.Parallel()
	tables, _ := start(t)
	stores := &store.Stores{Tables: tables, Contents: content.NewReader(tables.Store)}
	t.Cleanup(stores.Close)
	begin := func(uid string, n int) schemas.Code {
		to, req := address, &schemas.StorePutRequest{Key: "k", ValueBase64: []byte("x"), Transfer: fmt.Sprint(uid, n), More: true}
		to.Name += fmt.Sprint(n % 4)
		_, err := stores.Handle(t.Context(), to, req, table.Cause{Sandbox: &schemas.Writer{Name: uid, UID: uid}})
		return schemas.CodeOf(err)
	}
	for n := range 64 {
		require.Empty(t, begin("busy", n))
	}
	require.Equal(t, schemas.CodeUnavailable, begin("busy", 64))
	require.Empty(t, begin("other", 0))
}
