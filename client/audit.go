package client

import (
	"context"
	"io"

	"github.com/sandstate/sandstate/schemas"
)

// AuditHead has a projector sign all the namespace's events so far. With no projector
// that signs, the error is [schemas.CodeNotFound].
func (c *Client) AuditHead(ctx context.Context) (schemas.AuditHead, error) {
	return call[schemas.AuditHead](ctx, &exchange{Client: c}, command{kind: schemas.KindAudit, name: schemas.AuditName, verb: schemas.VerbHead, request: schemas.Empty{}})
}

// ExportAudit writes the namespace's events and their signatures, as a file that
// `sandstate audit verify` checks offline.
func (c *Client) ExportAudit(ctx context.Context, w io.Writer) error {
	ask := func(after string) command {
		return command{kind: schemas.KindAudit, name: schemas.AuditName, verb: schemas.VerbExport, request: schemas.AuditExportRequest{After: after}}
	}
	for data, err := range pages(ctx, c, ask, func(p schemas.AuditPiece) ([][]byte, string) { return [][]byte{p.Data}, p.Next }) {
		if err == nil {
			_, err = w.Write(data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
