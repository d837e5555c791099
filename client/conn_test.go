package client_test

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/sandstate/sandstate/internal/guest/port"
	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/hosttest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// onEach answers a verb's commands side by side, as a real host does.
func onEach[Request any](w world, verb string, handle func(Request) (any, error)) {
	w.host.Raw(verb, func(m *nats.Msg) {
		go func() {
			var req Request
			_ = protocol.Decode(m.Data, &req)
			_ = protocol.Normalize(&req)
			reply, err := handle(req)
			if err != nil {
				reply = schemas.ErrorReply{Error: protocol.WireError(guestlink.Translate(err))}
			}
			body, _ := protocol.Marshal(reply)
			_ = m.Respond(body)
		}()
	})
}

// servePorts puts the guest's own table of connections behind the scripted host.
func (w world) servePorts(t *testing.T) (pipe nettest.MakePipe, received *atomic.Int64) {
	table, ctx, received := port.NewTable(), t.Context(), new(atomic.Int64)
	t.Cleanup(table.Close)
	onEach(w, schemas.VerbConnect, func(r schemas.ConnectRequest) (any, error) {
		return schemas.Connection{ID: r.Nonce}, table.Connect(ctx, guestproto.ConnectRequest{ID: r.Nonce, Port: r.Port})
	})
	onEach(w, schemas.VerbSend, func(r schemas.SendRequest) (any, error) {
		res, err := table.Send(ctx, guestproto.SendRequest{ID: r.ID, Offset: r.Offset, Data: r.DataBase64, EOF: r.EOF, Wait: time.Second})
		return schemas.SendReply{Next: r.Offset + int64(res.Taken), Done: res.Done}, err
	})
	onEach(w, schemas.VerbReceive, func(r schemas.ReceiveRequest) (any, error) {
		piece, err := table.Receive(ctx, guestproto.ReceiveRequest{ID: r.ID, Offset: r.Offset, Wait: time.Duration(r.Wait)})
		next := r.Offset + int64(len(piece.Data))
		received.Store(next)
		return schemas.ReceiveReply{DataBase64: piece.Data, Next: next, EOF: piece.EOF}, err
	})
	onEach(w, schemas.VerbDisconnect, func(r schemas.DisconnectRequest) (any, error) {
		return schemas.Empty{}, table.Disconnect(guestproto.DisconnectRequest(r))
	})
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return func() (conn, server net.Conn, stop func(), err error) {
		if conn, err = w.web.Dial(ctx, l.Addr().(*net.TCPAddr).Port); err == nil {
			server, err = l.Accept()
		}
		return conn, server, func() {
			_ = server.Close()
			_ = conn.Close()
		}, err
	}, received
}

func TestDialledConnectionIsANetConn(t *testing.T) {
	pipe, _ := newWorld(t).servePorts(t)
	nettest.TestConn(t, pipe)
}

func TestConnectionReadsOnlyALittleAheadAndStaysAlive(t *testing.T) {
	w := newWorld(t)
	pipe, received := w.servePorts(t)
	conn, server, stop, err := pipe()
	require.NoError(t, err)
	defer stop()
	data := noise(4 << 20)
	go func() {
		_, _ = server.Write(data)
		_ = server.Close()
	}()
	require.Eventually(t, func() bool { return len(w.host.Received(schemas.VerbSend)) > 0 }, time.Minute, 10*time.Millisecond)
	require.LessOrEqual(t, received.Load(), int64(512<<10))
	require.True(t, requests[schemas.SendRequest](t, w.host, schemas.VerbSend)[0].Passive)
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.True(t, bytes.Equal(data, got))
}

func TestOnlyNewBytesUndoAPauseAndCloseReportsThoseNotTaken(t *testing.T) {
	w := newWorld(t)
	hosttest.Script[schemas.ConnectRequest](w.host, schemas.VerbConnect, schemas.Connection{ID: "c1"})
	hosttest.Script[schemas.ReceiveRequest](w.host, schemas.VerbReceive, schemas.ReceiveReply{})
	hosttest.Script[schemas.SendRequest](w.host, schemas.VerbSend, schemas.SendReply{Next: 1})
	hosttest.Script[schemas.DisconnectRequest](w.host, schemas.VerbDisconnect, schemas.Empty{})
	conn, err := w.web.Dial(t.Context(), 80)
	require.NoError(t, err)
	_, err = conn.Write([]byte("abc"))
	require.NoError(t, err)
	sends := func() []schemas.SendRequest { return requests[schemas.SendRequest](t, w.host, schemas.VerbSend) }
	require.Eventually(t, func() bool { all := sends(); return len(all) > 0 && all[len(all)-1].Offset > 0 }, time.Minute, 10*time.Millisecond)
	require.NoError(t, conn.SetWriteDeadline(time.Now()))
	require.ErrorIs(t, conn.Close(), os.ErrDeadlineExceeded)

	all := sends()
	require.Equal(t, schemas.SendRequest{ID: "c1", Data: "abc"}, all[0])
	require.Equal(t, schemas.SendRequest{ID: "c1", Offset: 1, Data: "bc", Passive: true}, all[len(all)-1])
	require.True(t, requests[schemas.DisconnectRequest](t, w.host, schemas.VerbDisconnect)[0].Reset)
}
