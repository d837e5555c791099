package guest_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

func listenOn(t *testing.T, address string) (net.Listener, int) {
	l, err := net.Listen("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l, l.Addr().(*net.TCPAddr).Port
}

// connect returns a connection's id, and the server's end of it.
func (b *box) connect(timeline string) (string, *net.TCPConn) {
	l, port := listenOn(b.t, "127.0.0.1:0")
	req := guestproto.ConnectRequest{ID: rand.Text(), Port: port, Timeline: timeline}
	require.NoError(b.t, b.Connect(b.ctx, req))
	server, err := l.Accept()
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = server.Close() })
	require.NoError(b.t, server.SetDeadline(time.Now().Add(2*time.Minute)))
	require.NoError(b.t, l.Close())
	require.NoError(b.t, b.Connect(b.ctx, req), "a repeat must not dial again")
	return req.ID, server.(*net.TCPConn)
}

func (b *box) receive(id string, offset int64) (guestproto.Received, error) {
	return b.Receive(b.ctx, guestproto.ReceiveRequest{ID: id, Offset: offset, Wait: time.Minute})
}

func TestRepeatedPiecesOfAConnectionAreHarmless(t *testing.T) {
	b := newBox(t)
	id, server := b.connect("")
	for _, req := range []guestproto.SendRequest{
		{Data: []byte("ab")}, {Data: []byte("ab")}, {Offset: 1, Data: []byte("bc"), EOF: true}, {Data: []byte("a")}, {Offset: 3, EOF: true},
	} {
		req.ID, req.Wait = id, time.Minute
		res, err := b.Send(b.ctx, req)
		require.NoError(t, err)
		require.Equal(t, guestproto.SendResult{Taken: len(req.Data), Done: true}, res)
	}
	for _, offset := range []int64{-1, 3, 4} {
		_, err := b.Send(b.ctx, guestproto.SendRequest{ID: id, Offset: offset, Data: []byte("x")})
		requireCode(t, schemas.CodeInvalid, err)
	}
	got, err := io.ReadAll(server)
	require.NoError(t, err)
	require.Equal(t, "abc", string(got))

	piece, err := b.Receive(b.ctx, guestproto.ReceiveRequest{ID: id, Wait: time.Millisecond})
	require.NoError(t, err)
	require.Zero(t, piece)
	_, err = b.Receive(b.briefly(), guestproto.ReceiveRequest{ID: id, Wait: time.Hour})
	requireCode(t, schemas.CodeUnavailable, err)
	_, err = server.Write([]byte("xyz"))
	require.NoError(t, err)
	for _, offset := range []int64{0, 0, 1} {
		piece, err := b.receive(id, offset)
		require.NoError(t, err)
		require.Equal(t, "xyz"[offset:], string(piece.Data))
	}
	require.NoError(t, server.Close())
	for range 2 {
		piece, err = b.receive(id, 3)
		require.NoError(t, err)
		require.Equal(t, guestproto.Received{EOF: true}, piece)
	}
	for _, offset := range []int64{0, 4} {
		_, err = b.receive(id, offset)
		requireCode(t, schemas.CodeInvalid, err)
	}
}

func TestConnectionPushesBackAndOutlastsARestore(t *testing.T) {
	b := newBox(t)
	id, server := b.connect("")
	data, sent := noise(24<<20), 0
	send := func(wait time.Duration) (done bool) {
		piece := data[sent:min(len(data), sent+guestproto.MaxPiece)]
		res, err := b.Send(b.ctx, guestproto.SendRequest{ID: id, Offset: int64(sent), Data: piece, EOF: sent+len(piece) == len(data), Wait: wait})
		require.NoError(t, err)
		sent += res.Taken
		return res.Done
	}
	for send(20 * time.Millisecond) {
		require.Less(t, sent, len(data), "a server that does not read took it all")
	}
	b.restore(2)
	go func() {
		got, _ := io.ReadAll(server)
		_, _ = server.Write(got)
		_ = server.Close()
	}()
	for sent < len(data) {
		send(time.Minute)
	}
	var back []byte
	for eof := false; !eof; {
		piece, err := b.receive(id, int64(len(back)))
		require.NoError(t, err)
		back, eof = append(back, piece.Data...), piece.EOF
	}
	require.True(t, bytes.Equal(data, back))
}

func TestBrokenConnectionIsNeverAnEOF(t *testing.T) {
	b := newBox(t)
	id, server := b.connect("")
	require.NoError(t, server.SetLinger(0))
	require.NoError(t, server.Close())
	for range 2 {
		_, err := b.receive(id, 0)
		requireCode(t, schemas.CodeInterrupted, err)
	}
	_, err := b.Send(b.ctx, guestproto.SendRequest{ID: id, Data: []byte("x")})
	requireCode(t, schemas.CodeInterrupted, err)

	for name, end := range map[string]func(id string){
		"a reset": func(id string) {
			require.NoError(t, b.Disconnect(b.ctx, guestproto.DisconnectRequest{ID: id, Reset: true}))
		},
		"another timeline": func(string) { b.connect("later") },
	} {
		id, server = b.connect("")
		end(id)
		_, err = server.Read(make([]byte, 1))
		require.ErrorIs(t, err, syscall.ECONNRESET, name)
		_, err = b.receive(id, 0)
		requireCode(t, schemas.CodeInterrupted, err)
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	b := newBox(t)
	var id string
	for range guestproto.MaxConnections {
		id, _ = b.connect("")
	}
	_, port := listenOn(t, "127.0.0.1:0")
	more := guestproto.ConnectRequest{ID: "more", Port: port}
	requireCode(t, schemas.CodeNoCapacity, b.Connect(b.ctx, more))
	require.NoError(t, b.Disconnect(b.ctx, guestproto.DisconnectRequest{ID: id}))
	requireCode(t, schemas.CodeInvalid, b.Connect(b.ctx, guestproto.ConnectRequest{ID: "more", Port: 1 << 16}))
	require.NoError(t, b.Connect(b.ctx, more))
}
