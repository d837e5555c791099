package owner

import (
	"context"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Connect opens a connection to a port of the guest's localhost.
func (r *Run) Connect(ctx context.Context, req guestproto.ConnectRequest) error {
	return tell(ctx, r, func(ctx context.Context) error { return r.vm.Guest.Connect(ctx, req) })
}

// Send offers a piece to a connection.
func (r *Run) Send(ctx context.Context, req guestproto.SendRequest) (guestproto.SendResult, error) {
	return call(ctx, r, req.Wait, func(ctx context.Context) (guestproto.SendResult, error) { return r.vm.Guest.Send(ctx, req) })
}

// Receive reads a piece from a connection.
func (r *Run) Receive(ctx context.Context, req guestproto.ReceiveRequest) (guestproto.Received, error) {
	return call(ctx, r, req.Wait, func(ctx context.Context) (guestproto.Received, error) { return r.vm.Guest.Receive(ctx, req) })
}

// Disconnect closes a connection.
func (r *Run) Disconnect(ctx context.Context, req guestproto.DisconnectRequest) error {
	return tell(ctx, r, func(ctx context.Context) error { return r.vm.Guest.Disconnect(ctx, req) })
}
