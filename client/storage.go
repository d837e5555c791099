package client

import (
	"context"

	"github.com/sandstate/sandstate/schemas"
)

// Usage lists what each sandbox has used, in order of name. It includes deleted
// ones whose name has not been used again.
func (c *Client) Usage(ctx context.Context) ([]schemas.Usage, error) {
	return gather(pages(ctx, c, listOf(schemas.KindUsage),
		func(p schemas.UsageList) ([]schemas.Usage, string) { return p.Sandboxes, p.Next }))
}

// Collect erases the stored objects that nothing retained needs, in every
// namespace. Hosts also do that unasked.
func (c *Client) Collect(ctx context.Context, req schemas.CollectRequest) (schemas.Collection, error) {
	cmd := command{kind: schemas.KindStorage, name: schemas.StorageName, verb: schemas.VerbCollect, request: req}
	return call[schemas.Collection](ctx, &exchange{Client: c}, cmd)
}
