package follow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// farewell bounds the wait to signal a process that is being left.
const farewell = 10 * time.Second

// Terminal is this program's side of a process.
type Terminal struct {
	Streams
	// Stdin is read only if the request has OpenStdin.
	Stdin io.Reader
	// The first of Signals is passed on, the second kills the process, and at
	// the third Exec stops waiting.
	Signals <-chan os.Signal
}

// Left is the error of an Exec that a signal or a closed pipe ended before the
// process's exit status was known.
type Left struct{ Signal os.Signal }

func (l Left) Error() string { return "left on signal: " + l.Signal.String() }

// Exec runs a program to its end.
func Exec(ctx context.Context, s *client.Sandbox, req schemas.ExecRequest, t Terminal, opts ...client.CallOption) (schemas.Output, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	// Signals that come before the process has an id wait here.
	pending := make(chan syscall.Signal, 2)
	go t.escalate(ctx, stop, pending)

	type result struct {
		out schemas.Output
		err error
	}
	done := make(chan result, 1)
	go func() {
		out, err := t.run(ctx, stop, s, req, pending, opts)
		done <- result{out, err}
	}()
	select {
	case r := <-done:
		if r.err != nil && ctx.Err() != nil {
			r.err = context.Cause(ctx)
		}
		return r.out, r.err
	case <-ctx.Done(): // run may be stuck in a write to a full pipe
		return schemas.Output{}, context.Cause(ctx)
	}
}

func (t Terminal) run(ctx context.Context, stop context.CancelCauseFunc, s *client.Sandbox, req schemas.ExecRequest,
	pending <-chan syscall.Signal, opts []client.CallOption,
) (schemas.Output, error) {
	p, err := s.Start(ctx, req, opts...)
	if err != nil {
		return schemas.Output{}, err
	}
	go t.relay(ctx, p, pending)
	if req.Terminal != nil {
		fit(ctx, p, *req.Terminal)
	}
	if req.OpenStdin {
		go func() {
			if err := p.Feed(ctx, t.Stdin); err != nil {
				stop(fmt.Errorf("process %s did not get all its input, and may still be running: %w", p.ID(), err))
			}
		}()
	}
	out, err := Output(ctx, p.Follow, t.Streams)
	if errors.Is(err, syscall.EPIPE) { // with no reader it would wait for ever
		ctx, cancel := context.WithTimeout(ctx, farewell)
		defer cancel()
		t.signal(ctx, p, syscall.SIGPIPE)
		err = Left{syscall.SIGPIPE}
	}
	return out, err
}

func (t Terminal) escalate(ctx context.Context, stop context.CancelCauseFunc, pending chan<- syscall.Signal) {
	for n := 1; n <= 3; n++ {
		select {
		case <-ctx.Done():
			return
		case s := <-t.Signals:
			switch n {
			case 1:
				pending <- s.(syscall.Signal)
			case 2:
				t.Note("killing the process; another signal stops waiting for it")
				pending <- syscall.SIGKILL
			default:
				t.Note("the process may still be running: see `sandstate ps`")
				stop(Left{s})
			}
		}
	}
}

func (t Terminal) relay(ctx context.Context, p *client.Process, pending <-chan syscall.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case s := <-pending:
			t.signal(ctx, p, s)
		}
	}
}

func (t Terminal) signal(ctx context.Context, p *client.Process, s syscall.Signal) {
	if _, err := p.Kill(ctx, strconv.Itoa(int(s))); err != nil && !errors.Is(err, context.Canceled) {
		t.Note("cannot signal process %s: %v", p.ID(), err)
	}
}
