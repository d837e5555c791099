package table_test

import (
	"context"
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/drive"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/store"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/internal/table/tabletest"
	"github.com/sandstate/sandstate/schemas"
)

// stored is every message of a store and a drive, each with two segments and events after
// them, and the JSON of their folds.
type stored struct {
	Messages []struct {
		Subject string
		Header  nats.Header
		Data    []byte
	}
	Folds map[string]json.RawMessage
}

var (
	shared    = schemas.Address{Namespace: "default", Kind: schemas.KindDrive, Name: "shared"}
	largeText = strings.Repeat("large ", 1000)
	once      = table.Cause{Actor: "ann", Sandbox: &schemas.Writer{Name: "web", UID: "uid"}, Key: &schemas.Key{Hash: "once", Verb: "append", Digest: "digest"}}
)

func TestStoresAndDrivesOfFormat1StayReadable(t *testing.T) {
	js, ctx := tabletest.Install(t, natstest.Start(t, 1)), t.Context()
	data, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var fixture stored
	require.NoError(t, json.Unmarshal(data, &fixture))
	for _, m := range fixture.Messages {
		_, err := js.PublishMsg(ctx, &nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data})
		require.NoError(t, err)
	}
	tables := tabletest.Host(t, js)
	for _, of := range []schemas.Address{address, shared} {
		var folded table.State
		require.NoError(t, json.Unmarshal(fixture.Folds[of.Kind], &folded))
		s, err := tables.Repair(ctx, of, table.Cause{})
		require.NoError(t, err)
		require.Equal(t, folded, s)
		require.Len(t, s.Index.Segments, 2)
	}

	stores := &store.Stores{Tables: tables, Contents: content.NewReader(tables.Store)}
	ask := func(request any, cause table.Cause) any {
		reply, err := stores.Handle(ctx, address, request, cause)
		require.NoError(t, err)
		return reply
	}
	shown := func(entries []schemas.StoreEntry) (texts []string) {
		for _, e := range entries {
			texts = append(texts, e.Key+" "+e.Type+" "+string(e.Bytes()))
		}
		return texts
	}
	keys := &schemas.StoreKeysRequest{Limit: 10, Values: true}
	require.Equal(t, []string{"brief value for a century", "chat list ", "large value " + largeText, "plan value new"}, shown(ask(keys, table.Cause{}).(schemas.StoreEntries).Entries))
	require.Equal(t, []string{"plan value new", "plan deleted ", "plan value old"}, shown(ask(&schemas.StoreHistoryRequest{Key: "plan", Limit: 10}, table.Cause{}).(schemas.StoreEntries).Entries))
	require.EqualValues(t, 1, ask(&schemas.StoreAppendRequest{StorePutRequest: schemas.StorePutRequest{Key: "chat"}}, once).(schemas.StoreEntry).Length)
	items := ask(&schemas.StoreRangeRequest{Key: "chat", Limit: 10}, table.Cause{}).(schemas.StoreRange).Items
	require.Equal(t, []string{"chat item one", "chat item two"}, shown(items))
	require.Equal(t, once.Sandbox, items[0].Sandbox)
	require.NoError(t, tables.Sweep(ctx, address, time.Date(2200, 1, 1, 0, 0, 0, 0, time.UTC), 0))
	require.Len(t, ask(keys, table.Cause{}).(schemas.StoreEntries).Entries, 3)

	drives := &drive.Drives{Tables: tables, Contents: stores.Contents, Alive: func(_ context.Context, _ schemas.Address, h drive.Holder) (bool, error) {
		return h == drive.Holder{Sandbox: "web", UID: "uid", Epoch: 7}, nil
	}}
	for path, want := range map[string]string{"dir/large": largeText, "link": "small", "empty": ""} {
		reply, err := drives.Handle(ctx, shared, &schemas.DriveReadRequest{Path: path, Limit: 1 << 20}, table.Cause{})
		require.NoError(t, err)
		require.Equal(t, want, reply.(schemas.ReadReply).Data)
	}
	reply, err := drives.Call(ctx, shared, drive.Holder{}, guestproto.DriveCall{Op: guestproto.OpLookup, ID: guestproto.Root, Name: []byte("empty")})
	require.NoError(t, err)
	require.Equal(t, []int64{syscall.S_IFREG | 0o600, 1e18}, []int64{int64(reply.Attr.Mode), reply.Attr.Mtime})
	reply, err = drives.Call(ctx, shared, drive.Holder{}, guestproto.DriveCall{Op: guestproto.OpTest, ID: reply.Attr.ID, Locks: []guestproto.Lock{{End: 5}}})
	require.NoError(t, err)
	require.Equal(t, &guestproto.Lock{Start: 2, End: 9, Write: true}, reply.Obstacle)
	reply, err = drives.Call(ctx, shared, drive.Holder{}, guestproto.DriveCall{Op: guestproto.OpUsage})
	require.NoError(t, err)
	require.Equal(t, []int64{5, 6005}, []int64{reply.Files, reply.Bytes})
}
