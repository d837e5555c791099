package client

import (
	"cmp"
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// Process is a handle on a program in a sandbox. The program belongs to the
// sandbox: it goes on when a context ends or the client is gone.
type Process struct {
	sandbox *Sandbox
	id      string
	// started and origin are set by [Sandbox.Start] alone.
	started schemas.Output
	origin  *exchange
}

// Exec runs a program to its end: it is [Sandbox.Start] and then
// [Process.Follow]. An exit status other than zero is not an error.
//
// If ctx ends first the program goes on, and the result's ID names it.
func (s *Sandbox) Exec(ctx context.Context, req schemas.ExecRequest, streams Streams, opts ...CallOption) (schemas.Output, error) {
	req.OpenStdin = streams.Stdin != nil
	p, err := s.Start(ctx, req, opts...)
	if err != nil {
		return schemas.Output{}, err
	}
	return p.Follow(ctx, schemas.Cursor{}, streams)
}

// Start starts a program. With req.Detach it returns once the start is
// acknowledged, and the program runs whether or not anyone reads its output.
// Otherwise the program waits for [Process.Follow] rather than lose any.
func (s *Sandbox) Start(ctx context.Context, req schemas.ExecRequest, opts ...CallOption) (*Process, error) {
	req.Stream = !req.Detach
	x := s.exchange()
	first, err := call[schemas.Output](ctx, x, s.command(schemas.VerbExec, req).changing(opts))
	if err != nil {
		return nil, err
	}
	return &Process{sandbox: s, id: first.ID, started: first, origin: x}, nil
}

// Process returns a handle on a program that was started earlier.
func (s *Sandbox) Process(id string) *Process { return &Process{sandbox: s, id: id} }

// Processes lists the programs that exec started, oldest first.
func (s *Sandbox) Processes(ctx context.Context, req schemas.PSRequest) ([]schemas.Process, error) {
	list, err := call[schemas.ProcessList](ctx, s.exchange(), s.command(schemas.VerbPS, req))
	return list.Processes, err
}

// ID names the process within its sandbox.
func (p *Process) ID() string { return p.id }

// Started returns the reply to the [Sandbox.Start] that made this handle. It is
// zero for a handle from [Sandbox.Process].
func (p *Process) Started() schemas.Output { return p.started }

func (p *Process) exchange() *exchange {
	if p.origin != nil {
		return p.origin
	}
	return p.sandbox.exchange()
}

// Wait waits for the process to end. It wakes a paused sandbox once, and does
// not undo a later pause. A process that was lost is [schemas.CodeInterrupted].
func (p *Process) Wait(ctx context.Context) (schemas.Process, error) {
	x := p.exchange()
	for passive := false; ; passive = true {
		asked := time.Now()
		status, err := p.poll(ctx, x, x.pollWait(), passive)
		if err != nil || status.State != schemas.ProcessRunning {
			return status, cmp.Or(err, lost(status))
		}
		if err := x.pace(ctx, asked); err != nil {
			return status, err
		}
	}
}

func (p *Process) poll(ctx context.Context, x *exchange, wait time.Duration, passive bool) (schemas.Process, error) {
	cmd := p.sandbox.command(schemas.VerbWait, schemas.WaitRequest{ID: p.id, Wait: schemas.Duration(wait), Passive: passive})
	cmd.wait = wait
	return call[schemas.Process](ctx, x, cmd)
}

// lost returns the error of a process that ended without an exit status.
func lost(status schemas.Process) error {
	if status.State != schemas.ProcessInterrupted {
		return nil
	}
	return protocol.Interrupted(status)
}

// Kill sends a signal, such as "INT" or "9", to the process and its session.
// The empty signal is TERM.
func (p *Process) Kill(ctx context.Context, signal string, opts ...CallOption) (schemas.Process, error) {
	cmd := p.sandbox.command(schemas.VerbKill, schemas.KillRequest{ID: p.id, Signal: signal})
	return call[schemas.Process](ctx, p.exchange(), cmd.changing(opts))
}
