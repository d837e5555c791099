package client

import (
	"context"

	"github.com/sandstate/sandstate/schemas"
)

// Hosts lists the host agents.
func (c *Client) Hosts(ctx context.Context) ([]schemas.Host, error) {
	list, err := call[schemas.HostList](ctx, &exchange{Client: c}, command{kind: schemas.KindHost, verb: schemas.VerbList, request: schemas.Empty{}})
	return list.Hosts, err
}

// Drain returns once a host's sandboxes run elsewhere, or are paused if no other
// host can take them. The host takes none until [Client.Undrain], even after a
// restart. It needs an operator's rights.
func (c *Client) Drain(ctx context.Context, host string, opts ...CallOption) (schemas.Drain, error) {
	return c.drain(ctx, host, schemas.VerbDrain, opts)
}

// Undrain lets a host take sandboxes again. It moves none back.
func (c *Client) Undrain(ctx context.Context, host string, opts ...CallOption) (schemas.Drain, error) {
	return c.drain(ctx, host, schemas.VerbUndrain, opts)
}

func (c *Client) drain(ctx context.Context, host, verb string, opts []CallOption) (schemas.Drain, error) {
	cmd := command{kind: schemas.KindHost, name: host, verb: verb, request: schemas.Empty{}}
	return call[schemas.Drain](ctx, &exchange{Client: c}, cmd.changing(opts))
}
