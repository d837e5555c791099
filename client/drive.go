package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"io/fs"
	"iter"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// Drive is a handle on a drive's name. It holds no state of its own, and needs no
// sandbox. Its paths start at the drive's root, out of which nothing leads.
type Drive struct{ paths }

// Drive returns a handle on the named drive, which need not exist. A bad name is
// reported by the handle's methods.
func (c *Client) Drive(name string) *Drive { return &Drive{paths{target{c, schemas.KindDrive, name}}} }

// Drives lists the drives, in order of name.
func (c *Client) Drives(ctx context.Context) ([]schemas.Drive, error) {
	return gather(pages(ctx, c, listOf(schemas.KindDrive), func(p schemas.DriveList) ([]schemas.Drive, string) { return p.Drives, p.Next }))
}

func (d *Drive) change(ctx context.Context, verb string, opts []CallOption) (schemas.Drive, error) {
	return call[schemas.Drive](ctx, d.exchange(), d.command(verb, schemas.Empty{}).changing(opts))
}

// Create creates the drive, empty.
func (d *Drive) Create(ctx context.Context, opts ...CallOption) (schemas.Drive, error) {
	return d.change(ctx, schemas.VerbCreate, opts)
}

// Info returns the drive's state.
func (d *Drive) Info(ctx context.Context) (schemas.Drive, error) {
	return call[schemas.Drive](ctx, d.exchange(), d.command(schemas.VerbInfo, schemas.Empty{}))
}

// Remove deletes the drive with all its files, even if sandboxes have it mounted.
func (d *Drive) Remove(ctx context.Context, opts ...CallOption) (schemas.Drive, error) {
	return d.change(ctx, schemas.VerbRemove, opts)
}

// Repair is as [Store.Repair].
func (d *Drive) Repair(ctx context.Context, opts ...CallOption) (schemas.Drive, error) {
	return d.change(ctx, schemas.VerbRepair, opts)
}

// Events yields the events whose sequence is above after, as they are stored. An error
// is the last thing that it yields.
func (d *Drive) Events(ctx context.Context, after uint64) iter.Seq2[json.RawMessage, error] {
	return d.client.events(ctx, d.kind, d.name, after, 0)
}

// ReadFile is as [Sandbox.ReadFile].
func (d *Drive) ReadFile(ctx context.Context, path string, w io.Writer) (FileInfo, error) {
	return d.download(ctx, schemas.ReadRequest{Path: path}, w, func(r schemas.ReadRequest) any {
		req := schemas.DriveReadRequest{Offset: r.Offset}
		req.Path, req.PathBase64 = protocol.SplitPath(path)
		return req
	})
}

// WriteFile is as [Sandbox.WriteFile]. If another writer changes the file during a long
// upload, that version stays, and the reply says where this one was kept.
func (d *Drive) WriteFile(ctx context.Context, path string, r io.Reader, mode fs.FileMode, opts ...CallOption) (schemas.WriteReply, error) {
	return d.writeFile(ctx, path, r, mode, time.Time{}, keyOf(opts))
}

func (d *Drive) writeFile(ctx context.Context, path string, r io.Reader, mode fs.FileMode, modified time.Time, key string) (schemas.WriteReply, error) {
	once := []CallOption{IdempotencyKey(cmp.Or(key, rand.Text()))} // an upload that starts again must not race with itself
	return d.upload(ctx, schemas.WriteRequest{}, r, once, func(r schemas.WriteRequest) any {
		req := schemas.DriveWriteRequest{
			Data: r.Data, DataBase64: r.DataBase64, Mode: unixMode(mode), ModifiedAt: modified, Transfer: r.Transfer, Offset: r.Offset, More: r.More,
		}
		req.Path, req.PathBase64 = protocol.SplitPath(path)
		return req
	})
}
