package client

import (
	"context"

	"github.com/sandstate/sandstate/schemas"
)

// Volume is a handle on a volume's name. It holds no state of its own.
type Volume struct {
	client *Client
	name   string
}

// Volume returns a handle on the named volume, which need not exist. A bad name
// is reported by the handle's methods.
func (c *Client) Volume(name string) *Volume { return &Volume{client: c, name: name} }

// Volumes lists the volumes, in order of name.
func (c *Client) Volumes(ctx context.Context) ([]schemas.Volume, error) {
	return gather(pages(ctx, c, listOf(schemas.KindVolume),
		func(p schemas.VolumeList) ([]schemas.Volume, string) { return p.Volumes, p.Next }))
}

// Name returns the volume's name.
func (v *Volume) Name() string { return v.name }

func (v *Volume) call(ctx context.Context, cmd command) (schemas.Volume, error) {
	cmd.kind, cmd.name = schemas.KindVolume, v.name
	return call[schemas.Volume](ctx, &exchange{Client: v.client}, cmd)
}

// Create creates the volume, with an empty filesystem. The zero request means
// defaults.
func (v *Volume) Create(ctx context.Context, req schemas.VolumeRequest, opts ...CallOption) (schemas.Volume, error) {
	return v.call(ctx, command{verb: schemas.VerbCreate, request: req}.changing(opts))
}

// Get returns the volume's state.
func (v *Volume) Get(ctx context.Context) (schemas.Volume, error) {
	return v.call(ctx, command{verb: schemas.VerbGet, request: schemas.Empty{}})
}

// Grow enlarges the volume to size. It must be available, or its sandbox stopped.
func (v *Volume) Grow(ctx context.Context, size schemas.Size, opts ...CallOption) (schemas.Volume, error) {
	return v.call(ctx, command{verb: schemas.VerbGrow, request: schemas.VolumeRequest{Size: size}}.changing(opts))
}

// Remove deletes the volume, which must not be attached.
func (v *Volume) Remove(ctx context.Context, opts ...CallOption) (schemas.Volume, error) {
	return v.call(ctx, command{verb: schemas.VerbRemove, request: schemas.Empty{}}.changing(opts))
}

// Repair checks the volume's log and gets past any damage, which the result's
// Detail then describes. It leaves a sound one as it is.
func (v *Volume) Repair(ctx context.Context, opts ...CallOption) (schemas.Volume, error) {
	return v.call(ctx, command{verb: schemas.VerbRepair, request: schemas.Empty{}}.changing(opts))
}

// AttachVolume gives the sandbox a volume. The sandbox must be stopped.
func (s *Sandbox) AttachVolume(ctx context.Context, mount schemas.Mount, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbAttachVolume, mount, opts)
}

// DetachVolume takes a volume from the sandbox, which must be stopped.
func (s *Sandbox) DetachVolume(ctx context.Context, volume string, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbDetachVolume, schemas.DetachRequest{Volume: volume}, opts)
}
