package follow_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/follow"
	"github.com/sandstate/sandstate/internal/hosttest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

var program = schemas.ExecRequest{Argv: []string{"job"}}

func start(t *testing.T) (*hosttest.Host, *client.Sandbox) {
	server := natstest.Start(t, 1)
	c, err := client.New(server.Connect().Conn())
	require.NoError(t, err)
	h := hosttest.Start(t, server.URL()).Serve()
	hosttest.Script[schemas.ExecRequest](h, schemas.VerbExec, hosttest.Running("", 0))
	return h, c.Sandbox("web")
}

func undone(offset int64) error {
	return &schemas.Error{Code: schemas.CodeInterrupted, Message: "undone", Cursor: &schemas.Cursor{Epoch: 2, Stdout: offset}}
}

func with(out schemas.Output, change func(*schemas.Output)) schemas.Output {
	change(&out)
	return out
}

func TestOutputThroughRecoveries(t *testing.T) {
	running, exited := hosttest.Running, hosttest.Exited
	recovered := func(o *schemas.Output) { o.Recovered = true }
	h, web := start(t)
	for name, tc := range map[string]struct {
		script          []any
		written, result string
		note            string
		spliced         bool
	}{
		"the same again": {
			script:  []any{running("abcd", 4), undone(1), with(running("bc", 3), recovered), undone(2), with(exited("cdef", 6, 0), recovered)},
			written: "abcdef", result: "abcdef", note: "was recovered",
		},
		"something else": {
			script:  []any{running("abcd", 4), undone(1), exited("XY", 3, 0)},
			written: "abcdXY", result: "aXY", note: "undid stdout after byte 1", spliced: true,
		},
		"less than before": {
			script:  []any{running("abcd", 4), undone(1), exited("b", 2, 0)},
			written: "abcd", result: "ab", note: "undid stdout after byte 2", spliced: true,
		},
		"retried": {
			script:  []any{running("ab", 2), undone(0), with(exited("XY", 2, 0), func(o *schemas.Output) { o.Retries = 1 })},
			written: "abXY", result: "XY", note: "retried from its start",
		},
		"skipped": {
			script:  []any{with(exited("end", 103, 0), func(o *schemas.Output) { o.StdoutSkipped = 100 })},
			written: "end", result: "end", note: "skipped 100 bytes of stdout",
		},
		"gone": {
			script: []any{with(exited("", 0, 0), func(o *schemas.Output) { o.Truncated = true })},
			note:   "no longer kept",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var stdout, notes strings.Builder
			note := func(format string, args ...any) { fmt.Fprintf(&notes, format+"\n", args...) }
			hosttest.Script[schemas.LogsRequest](h, schemas.VerbLogs, tc.script...)
			_, err := follow.Output(t.Context(), web.Process("p1").Follow, follow.Streams{Stdout: &stdout, Note: note})
			assert.Equal(t, tc.written, stdout.String())
			assert.Equal(t, 1, strings.Count(notes.String(), tc.note), notes.String())
			if tc.spliced {
				assert.Equal(t, schemas.CodeInterrupted, schemas.CodeOf(err))
			} else {
				assert.NoError(t, err)
			}

			// What is only collected can be taken back, so it is always one run's.
			hosttest.Script[schemas.LogsRequest](h, schemas.VerbLogs, tc.script...)
			out, err := follow.Output(t.Context(), web.Process("p1").Follow, follow.Streams{Note: note})
			require.NoError(t, err)
			assert.Equal(t, tc.result, out.Stdout)
		})
	}
}

func takeKills(h *hosttest.Host) <-chan string {
	kills := make(chan string, 8)
	hosttest.On(h, schemas.VerbKill, func(req schemas.KillRequest, _ int) (schemas.Process, error) {
		kills <- req.Signal
		return schemas.Process{}, nil
	})
	return kills
}

func TestSignalsEscalate(t *testing.T) {
	h, web := start(t)
	hosttest.Script[schemas.LogsRequest](h, schemas.VerbLogs, hosttest.Running("", 0))
	kills, signals, done := takeKills(h), make(chan os.Signal, 1), make(chan error)
	signals <- syscall.SIGINT // before the process has an id
	go func() {
		_, err := follow.Exec(t.Context(), web, program, follow.Terminal{Streams: follow.Streams{Note: t.Logf}, Signals: signals})
		done <- err
	}()
	assert.Equal(t, "2", <-kills)
	signals <- syscall.SIGINT
	assert.Equal(t, "9", <-kills)
	signals <- syscall.SIGTERM
	assert.Equal(t, follow.Left{Signal: syscall.SIGTERM}, <-done)
}

func TestClosedPipeIsPassedOn(t *testing.T) {
	h, web := start(t)
	hosttest.Script[schemas.LogsRequest](h, schemas.VerbLogs, hosttest.Running("y\n", 2))
	kills := takeKills(h)
	r, w, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, r.Close())
	defer w.Close()
	_, err = follow.Exec(t.Context(), web, program, follow.Terminal{Streams: follow.Streams{Stdout: w, Note: t.Logf}})
	assert.Equal(t, follow.Left{Signal: syscall.SIGPIPE}, err)
	assert.Equal(t, "13", <-kills)
}

func TestAServicesRestartIsNotCalledALoss(t *testing.T) {
	var said string
	follow.Remark(schemas.Process{}, schemas.Process{ID: "p1", Detached: true, Retries: 1}, func(format string, args ...any) { said = fmt.Sprintf(format, args...) })
	assert.Equal(t, "process p1 was started again after a cold boot or a failure (restart 1)", said)
}
