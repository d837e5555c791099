package audit

import (
	"context"
	"io"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/schemas"
)

// Source gives a namespace's head and trail. A client is one.
type Source interface {
	AuditHead(context.Context) (schemas.AuditHead, error)
	ExportAudit(context.Context, io.Writer) error
}

// Direct is the [Source] of an operator, who needs no host in between.
type Direct struct {
	JS        jetstream.JetStream
	Namespace string
}

// AuditHead is [Ask].
func (d Direct) AuditHead(ctx context.Context) (schemas.AuditHead, error) {
	return Ask(ctx, d.JS.Conn(), d.Namespace)
}

// ExportAudit writes every piece of [Export].
func (d Direct) ExportAudit(ctx context.Context, w io.Writer) error {
	for after := ""; ; {
		piece, err := Export(ctx, d.JS, d.Namespace, after)
		if err == nil {
			_, err = w.Write(piece.Data)
		}
		if after = piece.Next; err != nil || after == "" {
			return err
		}
	}
}
