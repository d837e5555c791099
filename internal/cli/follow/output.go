// Package follow ties a process in a sandbox to this program's streams and
// signals, and says whatever befalls it on the way.
package follow

import (
	"context"
	"errors"
	"io"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// Streams is where a process's output goes.
type Streams struct {
	// The bytes for a nil stream are returned in the result.
	Stdout, Stderr io.Writer
	// Note takes remarks for the user.
	Note func(format string, args ...any)
}

// Reader is [client.Process.Follow] or [client.Process.Logs].
type Reader func(context.Context, schemas.Cursor, client.Streams) (schemas.Output, error)

// Output copies what read yields, through recoveries.
//
// A recovery can undo output that has been written here already. If the process
// then writes the same again, nothing is repeated. If it writes something else,
// that is written too, and the end is [schemas.CodeInterrupted] since the whole
// is the output of no single run, unless the process asked to be retried.
func Output(ctx context.Context, read Reader, to Streams) (schemas.Output, error) {
	return OutputFrom(ctx, read, schemas.Cursor{}, to)
}

// OutputFrom is [Output] from a cursor on.
func OutputFrom(ctx context.Context, read Reader, from schemas.Cursor, to Streams) (schemas.Output, error) {
	stdout := &stream{name: "stdout", w: to.Stdout, note: to.Note, offset: from.Stdout}
	stderr := &stream{name: "stderr", w: to.Stderr, note: to.Note, offset: from.Stderr}
	var seen schemas.Process
	streams := client.Streams{Stdout: stdout, Stderr: stderr, OnPiece: func(piece schemas.Output) error {
		Remark(seen, piece.Process, to.Note)
		seen = piece.Process
		stdout.skip(piece.StdoutSkipped)
		stderr.skip(piece.StderrSkipped)
		return nil
	}}
	for {
		out, err := read(ctx, from, streams)
		if e, ok := errors.AsType[*schemas.Error](err); ok && e.Code == schemas.CodeInterrupted && e.Cursor != nil && *e.Cursor != out.Cursor {
			from = *e.Cursor
			stdout.rewind(from.Stdout)
			stderr.rewind(from.Stderr)
			continue
		}
		if err != nil {
			return out, err
		}
		out.Stdout, out.StdoutBase64 = protocol.Split(stdout.collected())
		out.Stderr, out.StderrBase64 = protocol.Split(stderr.collected())
		out.StdoutSkipped, out.StderrSkipped = stdout.skipped, stderr.skipped
		out.Truncated = out.Truncated || stdout.skipped+stderr.skipped > 0
		if out.ExitCode == nil {
			return out, nil
		}
		if out.Truncated && stdout.skipped+stderr.skipped == 0 {
			to.Note("skipped the rest of the output of process %s, which is no longer kept", out.ID)
		}
		stdout.end()
		stderr.end()
		if (stdout.diverged || stderr.diverged) && out.Retries == 0 {
			err = schemas.Errorf(schemas.CodeInterrupted,
				"process %s exited with %d, but some of the output above was undone by a recovery: `sandstate logs` has what counts", out.ID, *out.ExitCode)
		}
		return out, err
	}
}

// Remark notes what has befallen a process between two sights of it.
func Remark(before, now schemas.Process, note func(format string, args ...any)) {
	if now.Recovered && !before.Recovered {
		note("process %s was recovered from a snapshot after a failure, so some of its work may have run twice", now.ID)
	}
	switch {
	case now.Retries <= before.Retries:
	case now.Detached: // it may be a service, which every cold boot starts again
		note("process %s was started again after a cold boot or a failure (restart %d)", now.ID, now.Retries)
	default:
		note("process %s was lost in a failure and retried from its start (retry %d)", now.ID, now.Retries)
	}
	if now.TimedOut && !before.TimedOut {
		note("process %s timed out and was killed", now.ID)
	}
}
