package service

import (
	"context"
	"slices"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// firstPiece is how long a streaming exec waits for output before it replies.
	firstPiece = time.Second
	// pausedPatience bounds a wait with no limit while its sandbox stays paused,
	// since its caller may be long gone.
	pausedPatience = time.Hour
)

func (a *attempt) planExec(ctx context.Context) (any, error) {
	req, p := a.request.(*schemas.ExecRequest), a.State.ProcessByKey(a.keyHash())
	switch {
	case p == nil:
		return a.needGuest(ctx)
	case req.Detach && a.startAcknowledged(p):
		return schemas.Output{Process: p.Process}, nil
	case p.State == schemas.ProcessInterrupted:
		return nil, a.interrupted(p)
	case p.State == schemas.ProcessExited:
		return whole(a.endedOutput(ctx, p, schemas.Cursor{}))
	}
	deadline := time.Now().Add(pausedPatience)
	if req.Stream || req.Detach {
		deadline = time.Now()
	}
	return a.needGuestUntil(ctx, true, deadline, schemas.Output{Process: p.Process})
}

// startAcknowledged reports whether a detached start has succeeded, whatever
// became of the process afterwards.
func (a *attempt) startAcknowledged(p *sandbox.Process) bool {
	switch p.State {
	case schemas.ProcessRunning:
		s := a.State
		return s.Spec.Durability == schemas.DurabilityInterval || (s.Holds(p) && !s.Snapshot.Unsynced)
	case schemas.ProcessInterrupted:
		return slices.Contains([]string{schemas.ReasonRequested, schemas.ReasonWoken, schemas.ReasonRollback, schemas.ReasonStandby}, p.Reason)
	default:
		return true
	}
}

func (a *attempt) interrupted(p *sandbox.Process) error {
	if err := a.damaged(p); err != nil {
		return err
	}
	return protocol.Interrupted(p.Process)
}

// damaged returns the damage that ended a process, while the state still names it.
func (a *attempt) damaged(p *sandbox.Process) error {
	if p.Reason != schemas.ReasonDamage || a.State.Reason != schemas.ReasonDamage {
		return nil
	}
	return adviseRepair(schemas.Errorf(schemas.CodeCorrupt, "process %s was interrupted: %s", p.ID, a.State.Detail))
}

func (a *attempt) exec(ctx context.Context) (any, error) {
	req := a.request.(*schemas.ExecRequest)
	if p := a.State.ProcessByKey(a.keyHash()); p != nil && p.State == schemas.ProcessExited {
		return whole(a.keptOutput(ctx, p, schemas.Cursor{}))
	}
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	var id string
	if p := a.State.ProcessByKey(a.keyHash()); p != nil {
		id = p.ID
	} else if err := r.Update(ctx); err != nil {
		return nil, err
	} else if id, err = r.Exec(ctx, a.cause(), a.digest, specOf(req), processOf(req)); err != nil {
		return nil, err
	}
	switch {
	case req.Stream && req.OpenStdin:
		return whole(a.liveOutput(ctx, r, id, schemas.Cursor{}, 0))
	case req.Stream:
		return whole(a.liveOutput(ctx, r, id, schemas.Cursor{}, firstPiece))
	case req.Detach:
		err = r.Detach(ctx, a.cause(), id)
	default:
		err = r.Await(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	// Many more may have ended since, so the log may not remember it any longer.
	a.State = r.State()
	switch p := a.State.Process(id); {
	case p == nil:
		return nil, noProcess(id)
	case p.State == schemas.ProcessInterrupted:
		return nil, a.interrupted(p)
	case req.Detach:
		return schemas.Output{Process: p.Process}, nil
	case p.Output == "":
		return nil, owner.ErrMoved
	default:
		return whole(a.endedOutput(ctx, p, schemas.Cursor{}))
	}
}

// processOf has a command count as in flight for as long as it runs, even if its
// caller has gone, unless it may be waiting for that caller's input.
func processOf(req *schemas.ExecRequest) schemas.ProcessEvent {
	traits := schemas.Traits{Terminal: req.Terminal != nil, Restart: req.Restart}
	traits.Hold = req.Hold || (!req.Detach && !req.OpenStdin && !traits.Terminal)
	return schemas.ProcessEvent{Detached: req.Detach, Retry: req.Retry, Traits: traits}
}

func specOf(req *schemas.ExecRequest) guestproto.Spec {
	return guestproto.Spec{
		Argv: req.Argv, Env: req.Env, Cwd: req.Cwd, Input: req.StdinBase64,
		OpenStdin: req.OpenStdin, Lossless: req.Stream, Timeout: time.Duration(req.Timeout),
		User: req.User, Terminal: (*guestproto.TerminalSize)(req.Terminal),
	}
}

// whole marks a first piece that is not all the output so far.
func whole(out schemas.Output, err error) (any, error) {
	out.Truncated = out.Truncated || out.More || out.StdoutSkipped+out.StderrSkipped > 0
	return out, err
}
