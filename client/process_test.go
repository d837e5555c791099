package client_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/hosttest"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

var cat = schemas.ExecRequest{Argv: []string{"cat"}}

func TestExecJoinsPiecesAndWakesOnlyOnce(t *testing.T) {
	w := newWorld(t)
	binary := hosttest.Running("", 3)
	binary.StdoutBase64, binary.Stderr, binary.StderrSkipped = []byte{0xff, 0}, "warning", 7
	early := hosttest.Exited("b", 4, 3)
	early.More, early.Truncated = true, true
	hosttest.Script[schemas.ExecRequest](w.host, schemas.VerbExec, hosttest.Running("a", 1))
	hosttest.Script[schemas.LogsRequest](w.host, schemas.VerbLogs, hosttest.Running("", 1), binary, errAway, early, hosttest.Exited("c", 5, 3))

	var stderr strings.Builder
	out, err := w.web.Exec(t.Context(), cat, client.Streams{Stderr: &stderr})
	require.NoError(t, err)
	assert.Equal(t, []byte("a\xff\x00bc"), out.StdoutBase64)
	assert.Equal(t, "warning", stderr.String())
	assert.Empty(t, out.Stderr)
	assert.Equal(t, 3, *out.ExitCode)
	assert.EqualValues(t, 7, out.StderrSkipped)
	assert.True(t, out.Truncated)

	var offsets []int64
	for _, req := range requests[schemas.LogsRequest](t, w.host, schemas.VerbLogs) {
		assert.True(t, req.Passive)
		offsets = append(offsets, req.Cursor.Stdout)
	}
	assert.Equal(t, []int64{1, 3, 4}, slices.Compact(offsets))
}

func TestLogsStopAtTheEndSoFar(t *testing.T) {
	w := newWorld(t)
	first := hosttest.Running("a", 1)
	first.More, first.Truncated = true, true
	hosttest.Script[schemas.LogsRequest](w.host, schemas.VerbLogs, first, hosttest.Running("b", 2))
	out, err := w.web.Process("p1").Logs(t.Context(), schemas.Cursor{}, client.Streams{})
	require.NoError(t, err)
	assert.Equal(t, hosttest.Running("ab", 2), out)
}

func TestOutputThatIsGoneIsReported(t *testing.T) {
	w := newWorld(t)
	gone := hosttest.Exited("", 0, 0)
	gone.Truncated = true
	hosttest.Script[schemas.LogsRequest](w.host, schemas.VerbLogs, gone)
	out, err := w.web.Process("p1").Logs(t.Context(), schemas.Cursor{}, client.Streams{})
	require.NoError(t, err)
	assert.True(t, out.Truncated)
}

func TestLostProcessAndUndoneOutputAreInterrupted(t *testing.T) {
	w := newWorld(t)
	lost := hosttest.Running("last words", 10)
	lost.State, lost.Reason = schemas.ProcessInterrupted, "its host died"
	undone := &schemas.Error{Code: schemas.CodeInterrupted, Message: "undone", Cursor: &schemas.Cursor{Epoch: 2, Stdout: 1}}
	hosttest.Script[schemas.LogsRequest](w.host, schemas.VerbLogs, hosttest.Running("abc", 3), undone, lost)
	p := w.web.Process("p1")

	out, err := p.Follow(t.Context(), schemas.Cursor{}, client.Streams{})
	assert.Equal(t, undone, err)
	assert.Equal(t, hosttest.Running("abc", 3), out)

	out, err = p.Follow(t.Context(), *undone.Cursor, client.Streams{})
	assert.Equal(t, schemas.CodeInterrupted, schemas.CodeOf(err))
	assert.ErrorContains(t, err, "its host died")
	assert.Equal(t, "last words", out.Stdout)
}

func TestWaitWakesOnlyOnce(t *testing.T) {
	w := newWorld(t)
	hosttest.Script[schemas.WaitRequest](w.host, schemas.VerbWait, hosttest.Running("", 0).Process, hosttest.Exited("", 0, 9).Process)
	status, err := w.web.Process("p1").Wait(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 9, *status.ExitCode)
	sent := requests[schemas.WaitRequest](t, w.host, schemas.VerbWait)
	assert.False(t, sent[0].Passive)
	assert.True(t, sent[len(sent)-1].Passive)
}

func TestStdinArrivesWholeThroughRefusals(t *testing.T) {
	w := newWorld(t)
	input := noise(3*schemas.MaxPiece + 5)
	var got []byte
	closed := false
	hosttest.Script[schemas.ExecRequest](w.host, schemas.VerbExec, hosttest.Running("", 0))
	hosttest.On(w.host, schemas.VerbStdin, func(req schemas.StdinRequest, n int) (schemas.StdinReply, error) {
		if n == 1 {
			return schemas.StdinReply{}, nil
		}
		if req.Offset == int64(len(got)) {
			got, closed = append(got, protocol.Join(req.Data, req.DataBase64)...), req.EOF
		}
		if n == 2 { // it was taken, and the client does not learn that
			return schemas.StdinReply{}, errAway
		}
		return schemas.StdinReply{Accepted: true}, nil
	})
	hosttest.On(w.host, schemas.VerbLogs, func(schemas.LogsRequest, int) (schemas.Output, error) {
		switch {
		case !closed:
			return hosttest.Running("", 0), nil
		case bytes.Equal(got, input):
			return hosttest.Exited("same", 4, 0), nil
		}
		return hosttest.Exited("altered", 7, 0), nil
	})
	out, err := w.web.Exec(t.Context(), cat, client.Streams{Stdin: bytes.NewReader(input)})
	require.NoError(t, err)
	assert.Equal(t, "same", out.Stdout)
	assert.True(t, requests[schemas.ExecRequest](t, w.host, schemas.VerbExec)[0].OpenStdin)
}

func TestFailedReadLeavesStdinOpen(t *testing.T) {
	w := newWorld(t)
	hosttest.Script[schemas.ExecRequest](w.host, schemas.VerbExec, hosttest.Running("", 0))
	hosttest.Script[schemas.LogsRequest](w.host, schemas.VerbLogs, hosttest.Running("", 0))
	hosttest.Script[schemas.StdinRequest](w.host, schemas.VerbStdin, schemas.StdinReply{Accepted: true})
	broken := errors.New("bad disk")
	_, err := w.web.Exec(t.Context(), cat, client.Streams{Stdin: io.MultiReader(strings.NewReader("part"), iotest.ErrReader(broken))})
	require.ErrorIs(t, err, broken)
	for _, req := range requests[schemas.StdinRequest](t, w.host, schemas.VerbStdin) {
		assert.False(t, req.EOF)
	}
}

func TestFeedEndsWithTheProcess(t *testing.T) {
	w := newWorld(t)
	hosttest.Script[schemas.WaitRequest](w.host, schemas.VerbWait, hosttest.Exited("", 0, 0).Process)
	hosttest.Script[schemas.StdinRequest](w.host, schemas.VerbStdin, schemas.Errorf(schemas.CodeConflict, "it has ended"))
	silent, writer := io.Pipe()
	defer writer.Close()
	assert.NoError(t, w.web.Process("p1").Feed(t.Context(), silent))
	assert.NoError(t, w.web.Process("p1").Feed(t.Context(), strings.NewReader("unread")))
}
