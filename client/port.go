package client

import (
	"context"
	"crypto/rand"
	"net"
	"strconv"

	"github.com/sandstate/sandstate/schemas"
)

// Dial opens a TCP connection to a port of the guest's localhost, and wakes the
// sandbox if need be. A port on which nothing listens is [schemas.CodeNotFound].
// ctx bounds only the dial.
//
// The connection lasts through checkpoints, pauses and moves, and until it is
// closed it keeps the sandbox from pausing for idleness. After a stop, a
// recovery or a rollback its errors are [schemas.CodeInterrupted].
//
// Like a *[net.TCPConn] it has a method CloseWrite, and Write returns once the
// bytes are queued. Close waits for those until the write deadline, or until the
// server has taken none for ten seconds; it then resets the connection and fails.
func (s *Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	return s.dial(ctx, schemas.ConnectRequest{Port: port}, port)
}

// DialPreview is [Sandbox.Dial] on behalf of whoever holds a link. Unless that
// is still good for this very sandbox, it fails and wakes nothing.
func (s *Sandbox) DialPreview(ctx context.Context, p schemas.Preview) (net.Conn, error) {
	return s.dial(ctx, schemas.ConnectRequest{Preview: p.ID}, p.Port)
}

func (s *Sandbox) dial(ctx context.Context, req schemas.ConnectRequest, port int) (net.Conn, error) {
	x := s.exchange()
	req.Nonce = rand.Text()
	opened, err := call[schemas.Connection](ctx, x, s.command(schemas.VerbConnect, req))
	if err != nil {
		return nil, err
	}
	return newPortConn(s, x, opened.ID, portAddr(s.name+":"+strconv.Itoa(port))), nil
}

// Preview makes an expiring link to a port, for a gateway to serve. It wakes nothing.
func (s *Sandbox) Preview(ctx context.Context, req schemas.PreviewRequest, opts ...CallOption) (schemas.Preview, error) {
	return call[schemas.Preview](ctx, s.exchange(), s.command(schemas.VerbPreview, req).changing(opts))
}

// Previews lists the links that are still good, without their tokens.
func (s *Sandbox) Previews(ctx context.Context) ([]schemas.Preview, error) {
	list, err := call[schemas.PreviewList](ctx, s.exchange(), s.command(schemas.VerbPreviews, schemas.Empty{}))
	return list.Previews, err
}

// RemovePreview revokes a link, or all of them.
func (s *Sandbox) RemovePreview(ctx context.Context, req schemas.PreviewRemoveRequest, opts ...CallOption) error {
	_, err := call[schemas.Empty](ctx, s.exchange(), s.command(schemas.VerbRemovePreview, req).changing(opts))
	return err
}
