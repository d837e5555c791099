package gateway

import (
	"context"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

// mute is a connection to a server that has ended its output, and still reads.
type mute struct {
	net.Conn
	writeErr, closeErr error
}

func (mute) Read([]byte) (int, error) { return 0, io.EOF }
func (m mute) Close() error           { return m.closeErr }

func (m mute) Write(p []byte) (int, error) {
	if m.writeErr != nil {
		return 0, m.writeErr
	}
	return len(p), nil
}

func TestRelayReportsBytesThatNeverReachedTheServer(t *testing.T) {
	lost := schemas.Errorf(schemas.CodeInterrupted, "lost")
	for name, c := range map[string]struct {
		remote mute
		want   error
	}{
		"delivered":    {mute{}, nil},
		"refused":      {mute{writeErr: lost}, lost},
		"still queued": {mute{closeErr: lost}, lost},
	} {
		t.Run(name, func(t *testing.T) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			defer listener.Close()
			sender, err := net.Dial("tcp", listener.Addr().String())
			require.NoError(t, err)
			_, err = io.WriteString(sender, "upload")
			require.NoError(t, err)
			require.NoError(t, sender.Close())
			local, err := listener.Accept()
			require.NoError(t, err)
			err = relay(t.Context(), local.(*net.TCPConn), func(context.Context) (net.Conn, error) { return c.remote, nil })
			require.ErrorIs(t, err, c.want)
		})
	}
}
