package drive

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/content"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/internal/table/tabletest"
	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) { tabletest.Main(m) }

var address = schemas.Address{Namespace: "default", Kind: schemas.KindDrive, Name: "shared"}

func newDrives(t *testing.T) *Drives {
	tables := tabletest.Host(t, tabletest.Install(t, natstest.Start(t, 1)))
	d := &Drives{Tables: tables, Contents: content.NewReader(tables.Store), Retain: time.Hour}
	d.Submit, d.Alive = d.Apply, func(context.Context, schemas.Address, Holder) (bool, error) { return true, nil }
	t.Cleanup(d.Close)
	_, err := tables.Create(t.Context(), address, table.Cause{})
	require.NoError(t, err)
	return d
}

func TestAFullFolderIsRefusedAndCanStillBeTidied(t *testing.T) {
	d := newDrives(t)
	_, err := commit(t.Context(), d, address, table.Cause{}, func(e *edit) (any, error) {
		root, _ := e.node(guestproto.Root)
		root.Entries = MaxEntries - 1
		return nil, e.set(root, guestproto.Attr{}, 0)
	})
	require.NoError(t, err)
	for _, step := range []struct {
		request any
		code    schemas.Code
	}{
		{&schemas.DriveWriteRequest{Path: "last"}, ""},
		{&schemas.MkdirRequest{Path: "more"}, schemas.CodeTooLarge},
		{&schemas.MovePathRequest{Path: "last", To: "renamed"}, ""},
		{&schemas.RemovePathRequest{Path: "renamed"}, ""},
		{&schemas.MkdirRequest{Path: "more"}, ""},
	} {
		_, err := d.Handle(t.Context(), address, step.request, table.Cause{})
		require.Equal(t, step.code, schemas.CodeOf(err), "%+v: %v", step.request, err)
	}
}

// A guest may send anything, and the drive stays a tree that adds up.
func TestNoCallsLeaveADriveInconsistent(t *testing.T) {
	d, ctx := newDrives(t), t.Context()
	name := rapid.SampledFrom([]string{"a", "b", "c", "a", "b", "", "..", "a/b", strings.Repeat("n", 255)})
	number := rapid.SampledFrom([]int64{0, 0, 0, 1, 5000, -1, guestproto.MaxFile, 1<<63 - 1})
	rapid.Check(t, func(r *rapid.T) {
		ids := []uint64{guestproto.Root, guestproto.Root, 0}
		for range 150 {
			id := rapid.SampledFrom(ids)
			call := guestproto.DriveCall{
				Op: rapid.SampledFrom(strings.Fields("make make make rename rename remove write set lock read list lookup test stat other")).Draw(r, "op"),
				ID: id.Draw(r, "id"), To: id.Draw(r, "to"), Version: id.Draw(r, "version"), Name: []byte(name.Draw(r, "name")), ToName: []byte(name.Draw(r, "to name")),
				Folder: rapid.Bool().Draw(r, "folder"), Offset: number.Draw(r, "offset"), Keep: number.Draw(r, "keep"), Set: rapid.Uint32().Draw(r, "set"),
				Writes: []guestproto.Write{{Offset: number.Draw(r, "at"), Data: []byte("data")}}, Length: 10,
				Attr: &guestproto.Attr{
					Mode: rapid.SampledFrom([]uint32{syscall.S_IFDIR, syscall.S_IFDIR, syscall.S_IFREG, syscall.S_IFLNK, 1<<32 - 1}).Draw(r, "mode"),
					Size: number.Draw(r, "size"), Target: []byte("a"),
				},
			}
			reply, err := d.Call(ctx, address, Holder{}, call)
			require.Contains(r, []schemas.Code{"", schemas.CodeInvalid}, schemas.CodeOf(err), "%v", err)
			if reply.Attr != nil {
				ids = append(ids, reply.Attr.ID)
			}
		}
		_, err := table.Read(ctx, d.Tables, address, func(v *table.View) (any, error) {
			tree := tree{v, ctx}
			want, err := tree.summary()
			got := summary{Moves: want.Moves}
			var walk func(folder *node)
			walk = func(folder *node) {
				count := int64(0)
				for e := range tree.entries(folder.ID, nil) {
					n, err := tree.node(e.ID)
					require.NoError(r, err)
					require.Equal(r, []any{folder.ID, e.Name, e.Mode, false}, []any{n.Parent, n.Name, n.Mode & syscall.S_IFMT, n.Removed})
					require.NoError(r, checkName(n.Name))
					count, got.Files, got.Bytes = count+1, got.Files+1, got.Bytes+n.Size
					walk(n)
				}
				require.Equal(r, folder.Entries, count)
			}
			root, _ := tree.node(guestproto.Root)
			walk(root)
			require.Equal(r, want, got)
			require.Equal(r, want.Files, v.State.Totals.Files)
			return nil, err
		})
		require.NoError(r, err)
	})
}

func TestAMoveOrARemovalTakesOnlyWhatItNames(t *testing.T) {
	d := newDrives(t)
	for _, step := range []struct {
		request any
		code    schemas.Code
	}{
		{&schemas.DriveWriteRequest{Path: "top/dir/file"}, ""},
		{&schemas.SymlinkRequest{Path: "link", Target: "top/dir"}, ""},
		{&schemas.RemovePathRequest{Path: "top/dir/..", Recursive: true}, schemas.CodeInvalid},
		{&schemas.RemovePathRequest{Path: "link/./", Recursive: true}, schemas.CodeInvalid},
		{&schemas.RemovePathRequest{Path: "//", Recursive: true}, schemas.CodeInvalid},
		{&schemas.RemovePathRequest{Path: "link/file/"}, schemas.CodeInvalid},
		{&schemas.MovePathRequest{Path: "top/dir/..", To: "moved"}, schemas.CodeInvalid},
		{&schemas.MovePathRequest{Path: "link/", To: "moved"}, ""},
		{&schemas.RemovePathRequest{Path: "moved/", Recursive: true}, ""},
		{&schemas.StatRequest{Path: "moved"}, schemas.CodeNotFound},
		{&schemas.StatRequest{Path: "top/dir/file"}, ""},
		{&schemas.DriveWriteRequest{Path: "top/dir/a/b/c"}, ""},
		{&schemas.MkdirRequest{Path: "top/empty"}, ""},
		{&schemas.RemovePathRequest{Path: "top/", Recursive: true}, ""},
		{&schemas.StatRequest{Path: "top"}, schemas.CodeNotFound},
	} {
		_, err := d.Handle(t.Context(), address, step.request, table.Cause{})
		require.Equal(t, step.code, schemas.CodeOf(err), "%+v: %v", step.request, err)
	}
}

func TestWhatNoGuestsKernelWouldSendIsRefused(t *testing.T) {
	d := newDrives(t)
	scattered := make([]guestproto.Write, guestproto.MaxWrites+1)
	for i := range scattered {
		scattered[i] = guestproto.Write{Offset: int64(i) << 13, Data: []byte("x")}
	}
	for _, call := range []guestproto.DriveCall{
		{Op: guestproto.OpWrite, ID: 99, Writes: scattered, More: true},
		{Op: guestproto.OpMake, ID: guestproto.Root, Name: []byte("link"), Attr: &guestproto.Attr{Mode: syscall.S_IFLNK, Target: []byte("a\x00b")}},
	} {
		reply, err := d.Call(t.Context(), address, Holder{}, call)
		require.NoError(t, err)
		require.ErrorIs(t, reply.Err(), syscall.EINVAL, call.Op)
	}
}
