package client_test

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/hosttest"
	"github.com/sandstate/sandstate/schemas"
)

func TestLogsOfAFloodEnd(t *testing.T) {
	w := newWorld(t)
	hosttest.On(w.host, schemas.VerbLogs, func(req schemas.LogsRequest, _ int) (schemas.Output, error) {
		piece := hosttest.Running(strings.Repeat("y", schemas.MaxPiece), req.Cursor.Stdout+schemas.MaxPiece)
		piece.More = true
		return piece, nil
	})
	out, err := w.web.Process("p1").Logs(t.Context(), schemas.Cursor{}, client.Streams{Stdout: io.Discard})
	require.NoError(t, err)
	require.True(t, out.More)
	require.Greater(t, out.Cursor.Stdout, int64(8<<20))
}

func TestTypingGoesOnUnderANewNameAfterALoss(t *testing.T) {
	w := newWorld(t)
	sent := make(chan schemas.StdinRequest, 3)
	hosttest.On(w.host, schemas.VerbStdin, func(req schemas.StdinRequest, _ int) (schemas.StdinReply, error) {
		if req.Offset > 0 {
			return schemas.StdinReply{}, &schemas.Error{Code: schemas.CodeInterrupted, Message: "gap", Offset: new(int64(1))}
		}
		sent <- req
		return schemas.StdinReply{Accepted: true}, nil
	})
	keys, keyboard := io.Pipe()
	var lost int64
	done := make(chan error)
	go func() { done <- w.web.Process("p1").Type(t.Context(), keys, func(n int64) { lost = n }) }()
	_, _ = io.WriteString(keyboard, "abc")
	first := <-sent
	_, _ = io.WriteString(keyboard, "d")
	require.NoError(t, keyboard.Close())
	require.NoError(t, <-done)
	second := <-sent
	for second.Writer == first.Writer { // a repeat
		second = <-sent
	}
	require.Equal(t, []any{"d", false, int64(2)}, []any{string(second.DataBase64), second.EOF, lost})
}
