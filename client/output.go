package client

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// mostKept is more than a guest keeps of a process's two streams together.
const mostKept = 10 << 20

// Streams connects a process to the caller. The zero value gives it no input,
// and collects its output in the result.
type Streams struct {
	// Stdin is passed to [Process.Feed] while the process runs.
	Stdin io.Reader
	// Stdout and Stderr get the process's bytes, unaltered. If one is nil, its
	// bytes are kept in memory, however many, and returned in the result.
	Stdout, Stderr io.Writer
	// OnPiece, if set, sees each reply before its bytes are written, and so
	// learns at once of bytes that were skipped. Its error ends the reading.
	OnPiece func(schemas.Output) error
}

// Follow copies the process's output from a cursor on, zero being the start,
// until the process has ended. It wakes a paused sandbox once, and does not
// undo a later pause. The newest 4 MiB of each stream are kept, and a cursor made
// of offsets alone replays them from any byte.
//
// The result describes the process, counts the bytes that were no longer kept,
// and holds the cursor to go on from, even beside an error. A process that was
// lost is [schemas.CodeInterrupted], after whatever output it left. So is output
// that a recovery has undone; that error has a Cursor, and the process goes on.
func (p *Process) Follow(ctx context.Context, from schemas.Cursor, streams Streams) (schemas.Output, error) {
	x := p.exchange()
	reading, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	if streams.Stdin != nil {
		go func() {
			if err := p.feed(reading, x, streams.Stdin); err != nil {
				stop(err)
			}
		}()
	}
	out, err := p.read(reading, x, from, streams, x.pollWait())
	if err != nil && ctx.Err() == nil && reading.Err() != nil {
		err = context.Cause(reading)
	}
	return out, err
}

// Logs is like [Process.Follow], but returns at the end of the output so far
// and does not use streams.Stdin. If the process writes faster than it can be
// read, the result has More set.
func (p *Process) Logs(ctx context.Context, from schemas.Cursor, streams Streams) (schemas.Output, error) {
	return p.read(ctx, p.exchange(), from, streams, 0)
}

// Tail returns the last n bytes of each stream so far, as one piece: if they do
// not fit, More is set. Its cursor is where [Process.Follow] goes on. With n zero
// it only finds the end.
func (p *Process) Tail(ctx context.Context, n int64) (schemas.Output, error) {
	return call[schemas.Output](ctx, p.exchange(), p.sandbox.command(schemas.VerbLogs, schemas.LogsRequest{ID: p.id, Tail: &n}))
}

func (p *Process) read(ctx context.Context, x *exchange, from schemas.Cursor, streams Streams, wait time.Duration) (schemas.Output, error) {
	sink := &sink{Streams: streams}
	sink.total.ID, sink.total.Cursor = p.id, from
	// The reply to a streaming start holds the first piece, and the start has
	// done the waking.
	fresh := p.origin != nil && !p.started.Detached && from == schemas.Cursor{}
	for n := 0; ; n++ {
		piece, asked := p.started, time.Now()
		if n > 0 || !fresh {
			cmd := p.sandbox.command(schemas.VerbLogs, schemas.LogsRequest{
				ID: p.id, Cursor: sink.total.Cursor, Wait: schemas.Duration(wait), Passive: n > 0,
			})
			cmd.wait = wait
			var err error
			if piece, err = call[schemas.Output](ctx, x, cmd); err != nil {
				return sink.result(), err
			}
		}
		idle := n > 0 && piece.Cursor == sink.total.Cursor
		if err := sink.take(piece); err != nil {
			return sink.result(), err
		}
		switch {
		case wait == 0 && piece.State == schemas.ProcessRunning && sink.taken > mostKept:
			return sink.result(), nil // it has passed what was the end when it began
		case piece.More:
		case piece.State != schemas.ProcessRunning:
			return sink.result(), lost(piece.Process)
		case wait == 0 && (n > 0 || !fresh):
			return sink.result(), nil
		}
		if idle {
			if err := x.pace(ctx, asked); err != nil {
				return sink.result(), err
			}
		}
	}
}

// sink hands pieces to their streams, and sums them up.
type sink struct {
	Streams
	total          schemas.Output
	taken          int
	stdout, stderr bytes.Buffer
}

func (s *sink) take(piece schemas.Output) error {
	if s.OnPiece != nil {
		if err := s.OnPiece(piece); err != nil {
			return err
		}
	}
	stdout, stderr := protocol.Join(piece.Stdout, piece.StdoutBase64), protocol.Join(piece.Stderr, piece.StderrBase64)
	if err := cmp.Or(pour("stdout", s.Stdout, &s.stdout, stdout), pour("stderr", s.Stderr, &s.stderr, stderr)); err != nil {
		return err
	}
	s.taken += len(stdout) + len(stderr)
	s.total.Process, s.total.Cursor, s.total.More = piece.Process, piece.Cursor, piece.More
	// A host that has none of the output left cannot count what is missing.
	s.total.Truncated = s.total.Truncated || piece.Truncated && !piece.More
	s.total.StdoutSkipped += piece.StdoutSkipped
	s.total.StderrSkipped += piece.StderrSkipped
	return nil
}

func pour(name string, w io.Writer, kept *bytes.Buffer, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	if w == nil {
		w = kept
	}
	if _, err := w.Write(data); err != nil {
		return fmt.Errorf("write %s: %w", name, err)
	}
	return nil
}

func (s *sink) result() schemas.Output {
	out := s.total
	out.Stdout, out.StdoutBase64 = protocol.Split(s.stdout.Bytes())
	out.Stderr, out.StderrBase64 = protocol.Split(s.stderr.Bytes())
	out.Truncated = out.Truncated || out.More || out.StdoutSkipped+out.StderrSkipped > 0
	return out
}
