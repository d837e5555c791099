package proc

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const flooded = guestproto.MaxRetained + 1<<20

func flood(t *testing.T, gone time.Duration, lossless bool) *Table {
	table := NewTable(t.TempDir())
	table.gone = gone
	t.Cleanup(table.Close)
	require.NoError(t, table.Start(guestproto.Spec{
		ID: "p", Argv: []string{"sh", "-c", "stty -echo; echo; read go; head -c 6291456 /dev/zero"},
		Terminal: &guestproto.TerminalSize{Rows: 24, Cols: 80}, OpenStdin: true, Lossless: lossless,
	}))
	return table
}

func TestTerminalWithNoReaderRunsOn(t *testing.T) {
	for _, readerLeft := range []bool{false, true} {
		table := flood(t, lagging, readerLeft)
		require.NoError(t, table.Stdin(t.Context(), guestproto.StdinRequest{ID: "p", Data: []byte("\n")}))
		p, err := table.Wait(t.Context(), "p")
		require.NoError(t, err)
		require.Zero(t, p.ExitCode)
	}
}

func TestAttachedTerminalLosesNothing(t *testing.T) {
	table := flood(t, time.Hour, false)
	poll := func(at guestproto.Cursor, wait time.Duration) guestproto.Status {
		status, err := table.Poll(t.Context(), guestproto.OutputRequest{ID: "p", Cursor: at, Wait: wait})
		require.NoError(t, err)
		return status
	}
	poll(guestproto.Cursor{}, time.Minute)
	require.NoError(t, table.Stdin(t.Context(), guestproto.StdinRequest{ID: "p", Data: []byte("\n")}))
	// The reader stalls until the terminal holds all that it can.
	require.Eventually(t, func() bool { return poll(guestproto.Cursor{}, 0).Stdout.End >= guestproto.Retained }, time.Minute, 10*time.Millisecond)

	var out guestproto.Output
	for !out.Exited || out.More {
		var err error
		out, err = table.Fetch(guestproto.FetchRequest{ID: "p", Cursor: out.Next, Until: poll(out.Next, time.Minute).End()})
		require.NoError(t, err)
		require.Zero(t, out.StdoutSkipped)
	}
	require.EqualValues(t, len("\r\n")+flooded, out.Next.Stdout)
}
