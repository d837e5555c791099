package follow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// replayed is how much of each stream is shown again on attaching.
	replayed = 64 << 10
	// lastWords bounds the wait, on leaving, for keys or output still on their way.
	lastWords = 2 * time.Second
)

// Session ties this program's standard streams to a process that it can leave
// running. A recovery is reported, and the session goes on.
type Session struct {
	Note func(format string, args ...any)
	// Any of Signals detaches.
	Signals    <-chan os.Signal
	DetachKeys []byte
}

// Detached is the error of a session that left its process running.
type Detached struct {
	ID string
	// Signal is nil after the detach keys.
	Signal os.Signal
}

func (d Detached) Error() string { return "detached from process " + d.ID }

// Start runs a program on a terminal, until it ends or is left.
func (s Session) Start(ctx context.Context, box *client.Sandbox, req schemas.ExecRequest, opts ...client.CallOption) (schemas.Process, error) {
	ctx, stop := s.untilSignal(ctx)
	defer stop(nil)
	p, err := box.Start(ctx, req, opts...)
	if err != nil {
		return schemas.Process{}, reason(ctx, err)
	}
	// Following from the start takes in the first piece.
	return s.run(ctx, stop, p, schemas.Output{Process: p.Started().Process}, *req.Terminal)
}

// Attach shows a process's recent output and joins it, until it ends or is left.
func (s Session) Attach(ctx context.Context, p *client.Process) (schemas.Process, error) {
	ctx, stop := s.untilSignal(ctx)
	defer stop(nil)
	recent, err := p.Tail(ctx, replayed)
	if err != nil {
		return schemas.Process{}, reason(ctx, err)
	}
	return s.run(ctx, stop, p, recent, schemas.TerminalSize{})
}

func (s Session) untilSignal(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, stop := context.WithCancelCause(ctx)
	quit := make(chan os.Signal, 1) // which would leave the terminal raw
	signal.Notify(quit, syscall.SIGQUIT)
	go func() {
		select {
		case <-ctx.Done():
		case sig := <-s.Signals:
			stop(Left{sig})
		case sig := <-quit:
			stop(Left{sig})
		}
	}()
	return ctx, stop
}

func reason(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// run shows first, and goes on from its cursor. The process's terminal has size.
func (s Session) run(ctx context.Context, stop context.CancelCauseFunc, p *client.Process, first schemas.Output, size schemas.TerminalSize) (status schemas.Process, err error) {
	var stdout io.Writer = os.Stdout
	running, refit := first.State == schemas.ProcessRunning, func() {}
	old := protocol.Join(first.Stdout, first.StdoutBase64)
	if first.Terminal && IsTerminal(os.Stdout) {
		drawn := &screen{Writer: os.Stdout}
		stdout, old = drawn, replayable(old, first.Cursor.Stdout > int64(len(old)))
		defer func() {
			if err != nil || status.Signal != 0 {
				briefly(drawn.reset)
			}
		}()
	}
	if first.Terminal && running {
		refit = fit(ctx, p, size)
	}
	if first.Terminal && running && IsTerminal(os.Stdin) {
		restore, err := s.makeRaw()
		if err != nil {
			return status, err
		}
		defer restore()
		go s.typeKeys(ctx, stop, p)
	} else if running {
		go s.typeIn(ctx, p, os.Stdin)
	}

	ended := make(chan schemas.Process, 1)
	go func() {
		_, _ = stdout.Write(old) // a failure shows at the next write
		_, _ = os.Stderr.Write(protocol.Join(first.Stderr, first.StderrBase64))
		if status, err := s.show(ctx, p, first, stdout, refit); err != nil {
			stop(err)
		} else {
			ended <- status
		}
	}()
	select {
	case status = <-ended:
		return status, nil
	case <-ctx.Done(): // show may be stuck in a write
	}
	err = context.Cause(ctx)
	if left, ok := errors.AsType[Left](err); ok {
		err = Detached{p.ID(), left.Signal}
	} else if errors.Is(err, syscall.EPIPE) {
		err = Detached{p.ID(), syscall.SIGPIPE}
	}
	return status, err
}

// briefly runs f, and stops waiting for it if a terminal takes no output.
func briefly(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-time.After(lastWords):
	}
}

// makeRaw passes every key on, and gives each note a line of its own meanwhile.
func (s *Session) makeRaw() (restore func(), err error) {
	fd, note := int(os.Stdin.Fd()), s.Note
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("set up the terminal: %w", err)
	}
	if IsTerminal(os.Stderr) {
		s.Note = func(format string, args ...any) {
			fmt.Fprint(os.Stderr, "\r\n")
			note(format, args...)
			fmt.Fprint(os.Stderr, "\r")
		}
	}
	return func() { _ = term.Restore(fd, before) }, nil
}

// typeKeys sends what the user types, and detaches once the keys before the
// detach keys have gone out.
func (s Session) typeKeys(ctx context.Context, stop context.CancelCauseFunc, p *client.Process) {
	keys, sent := newKeyboard(ctx, os.Stdin, s.DetachKeys), make(chan struct{})
	go func() {
		defer close(sent)
		s.typeIn(ctx, p, keys)
		_, _ = io.Copy(io.Discard, keys) // after a failure, the detach keys still work
	}()
	<-keys.left
	select {
	case <-sent:
	case <-time.After(lastWords):
		s.Note("the last keys may not have reached the process")
	}
	stop(Left{})
}

func (s Session) typeIn(ctx context.Context, p *client.Process, r io.Reader) {
	err := p.Type(ctx, r, func(n int64) { s.Note("a recovery undid the last %d bytes of input", n) })
	// That the process is lost is for its output to say.
	if err != nil && ctx.Err() == nil && schemas.CodeOf(err) != schemas.CodeInterrupted {
		s.Note("no more input reaches process %s: %v", p.ID(), err)
	}
}

// show copies output until the process ends. Unlike [Output] it holds nothing back
// after a recovery, since what comes next may be the echo of the same keys.
func (s Session) show(ctx context.Context, p *client.Process, last schemas.Output, stdout io.Writer, refit func()) (schemas.Process, error) {
	seen := last.Process
	streams := client.Streams{Stdout: stdout, Stderr: os.Stderr, OnPiece: func(piece schemas.Output) error {
		if Remark(seen, piece.Process, s.Note); piece.Recovered != seen.Recovered || piece.Retries != seen.Retries {
			refit()
		}
		if n := piece.StdoutSkipped + piece.StderrSkipped; n > 0 {
			s.Note("skipped %d bytes that are no longer kept", n)
		}
		seen = piece.Process
		return nil
	}}
	for from := last.Cursor; ; {
		out, err := p.Follow(ctx, from, streams)
		e, coded := errors.AsType[*schemas.Error](err)
		if !coded || e.Code != schemas.CodeInterrupted || e.Cursor == nil || *e.Cursor == out.Cursor {
			return out.Process, err
		}
		from = *e.Cursor
		s.Note("the sandbox went back to a snapshot, which undid the last %d bytes of output above; the session goes on from there",
			out.Cursor.Stdout+out.Cursor.Stderr-from.Stdout-from.Stderr)
		refit()
	}
}
