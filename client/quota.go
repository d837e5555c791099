package client

import (
	"context"

	"github.com/sandstate/sandstate/schemas"
)

// Quota returns the namespace's limits, and what it uses.
func (c *Client) Quota(ctx context.Context) (schemas.Quota, error) {
	return call[schemas.Quota](ctx, &exchange{Client: c}, command{kind: schemas.KindQuota, verb: schemas.VerbList, request: schemas.Empty{}})
}

// SetQuota changes the namespace's limits. It ends nothing that is past them already,
// and needs an operator's rights.
func (c *Client) SetQuota(ctx context.Context, req schemas.QuotaRequest, opts ...CallOption) (schemas.Quota, error) {
	cmd := command{kind: schemas.KindQuota, name: c.namespace, verb: schemas.VerbSet, request: req}
	return call[schemas.Quota](ctx, &exchange{Client: c}, cmd.changing(opts))
}
