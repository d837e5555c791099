package service

import (
	"context"

	"github.com/sandstate/sandstate/internal/audit"
	"github.com/sandstate/sandstate/schemas"
)

func (n *Node) audit(ctx context.Context, c *command) (any, error) {
	if c.address.Name != schemas.AuditName {
		return nil, schemas.Errorf(schemas.CodeNotFound, "there is no audit %q: the only name is %s", c.address.Name, schemas.AuditName)
	}
	if req, ok := c.request.(*schemas.AuditExportRequest); ok {
		return audit.Export(ctx, n.JS, c.address.Namespace, req.After)
	}
	return audit.Ask(ctx, n.conn, c.address.Namespace)
}
