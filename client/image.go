package client

import (
	"context"

	"github.com/sandstate/sandstate/schemas"
)

// Image is a handle on an image's name. It holds no state of its own.
type Image struct {
	client *Client
	name   string
}

// Image returns a handle on the named image, which need not exist. A bad name
// is reported by the handle's methods.
func (c *Client) Image(name string) *Image { return &Image{client: c, name: name} }

// Images lists the images that the namespace sees, in order of name.
func (c *Client) Images(ctx context.Context) ([]schemas.Image, error) {
	return gather(pages(ctx, c, listOf(schemas.KindImage),
		func(p schemas.ImageList) ([]schemas.Image, string) { return p.Images, p.Next }))
}

// Name returns the image's name.
func (i *Image) Name() string { return i.name }

func (i *Image) call(ctx context.Context, cmd command) (schemas.Image, error) {
	cmd.kind, cmd.name = schemas.KindImage, i.name
	return call[schemas.Image](ctx, &exchange{Client: i.client}, cmd)
}

// Commit makes the image of a sandbox, without its volumes, labels and
// environment.
func (i *Image) Commit(ctx context.Context, req schemas.CommitRequest, opts ...CallOption) (schemas.Image, error) {
	return i.call(ctx, command{verb: schemas.VerbCommit, request: req}.changing(opts))
}

// Get describes the image.
func (i *Image) Get(ctx context.Context) (schemas.Image, error) {
	return i.call(ctx, command{verb: schemas.VerbGet, request: schemas.Empty{}})
}

// Remove deletes the image. Sandboxes made from it carry on.
func (i *Image) Remove(ctx context.Context, opts ...CallOption) (schemas.Image, error) {
	return i.call(ctx, command{verb: schemas.VerbRemove, request: schemas.Empty{}}.changing(opts))
}
