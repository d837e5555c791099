package port

import (
	"net"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// newStillTable returns a table that ages only when the test says so.
func newStillTable(t *testing.T) (table *Table, connect func(id string) net.Conn) {
	table = NewTable()
	t.Cleanup(table.Close)
	table.ticker = time.AfterFunc(time.Hour, func() {})
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return table, func(id string) net.Conn {
		require.NoError(t, table.Connect(t.Context(), guestproto.ConnectRequest{ID: id, Port: l.Addr().(*net.TCPAddr).Port}))
		server, err := l.Accept()
		require.NoError(t, err)
		t.Cleanup(func() { _ = server.Close() })
		return server
	}
}

func TestConnectionOfAVanishedClientIsReset(t *testing.T) {
	table, connect := newStillTable(t)
	touch := func(id string) {
		_, err := table.Send(t.Context(), guestproto.SendRequest{ID: id})
		require.NoError(t, err)
	}
	endsAfter := func(ticks int, id string) {
		for range ticks {
			require.Contains(t, table.conns, id)
			table.age()
		}
		require.NotContains(t, table.conns, id)
	}
	connect("busy")
	_, done, err := table.use("busy")
	require.NoError(t, err)

	connect("unused")
	endsAfter(briefTicks, "unused")
	server := connect("silent")
	touch("silent")
	table.SetEpoch(0)
	endsAfter(patientTicks, "silent")
	_, err = server.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)

	connect("restored")
	touch("restored")
	table.SetEpoch(1)
	endsAfter(briefTicks, "restored")
	done()
	endsAfter(briefTicks, "busy")
	require.Nil(t, table.ticker)
}

func TestKeptPiecesStayWithinTheBudget(t *testing.T) {
	table, connect := newStillTable(t)
	data := make([]byte, 4*smallPiece)
	for i := range guestproto.MaxConnections {
		id := strconv.Itoa(i)
		_, err := connect(id).Write(data)
		require.NoError(t, err)
		piece, err := table.Receive(t.Context(), guestproto.ReceiveRequest{ID: id, Wait: time.Minute})
		require.NoError(t, err)
		require.NotEmpty(t, piece.Data)
	}
	require.Greater(t, table.held.Load(), int64(budget))
	require.LessOrEqual(t, table.held.Load(), int64(budget+guestproto.MaxConnections*smallPiece))
	table.Close()
	require.Zero(t, table.held.Load())
}
