package service

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// maxPoll bounds the wait that logs and events may ask for.
	maxPoll = time.Minute
	// commitWait is how long the last piece waits for its exit to be committed.
	commitWait = 5 * time.Second
)

func (a *attempt) planLogs(ctx context.Context) (any, error) {
	req := a.request.(*schemas.LogsRequest)
	p, err := a.process(req.ID)
	switch {
	case req.Tail != nil && (*req.Tail < 0 || req.Cursor != schemas.Cursor{}):
		return nil, schemas.Errorf(schemas.CodeInvalid, "tail cannot be negative, nor go with a cursor")
	case err != nil:
		return nil, err
	case p.State != schemas.ProcessRunning:
		return a.endedOutput(ctx, p, req.Cursor)
	case req.Wait <= 0 && !req.Passive:
		return a.needGuest(ctx)
	}
	deadline := a.received.Add(min(time.Duration(req.Wait), maxPoll))
	return a.needGuestUntil(ctx, req.Passive, deadline, schemas.Output{Process: p.Process, Cursor: req.Cursor})
}

func (a *attempt) logs(ctx context.Context) (any, error) {
	req := a.request.(*schemas.LogsRequest)
	if p := a.State.Process(req.ID); p.State == schemas.ProcessExited {
		return a.keptOutput(ctx, p, req.Cursor)
	}
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	return a.liveOutput(ctx, r, req.ID, req.Cursor, min(time.Duration(req.Wait), maxPoll))
}

// liveOutput reads from a process that the log has as running. It shows an exit
// only once that is committed.
func (a *attempt) liveOutput(ctx context.Context, r *owner.Run, id string, from schemas.Cursor, wait time.Duration) (schemas.Output, error) {
	before := r.State().Process(id)
	if before == nil || before.State != schemas.ProcessRunning {
		return schemas.Output{}, owner.ErrMoved
	}
	piece, err := a.guestOutput(ctx, r, id, from, wait)
	if schemas.CodeOf(err) == schemas.CodeNotFound { // it has just ended
		return schemas.Output{}, cmp.Or(r.Await(ctx, id), owner.ErrMoved)
	} else if err != nil {
		return schemas.Output{}, err
	}
	// Output goes out first, so that it is seen even if the commit fails.
	if !piece.Exited || len(piece.Stdout)+len(piece.Stderr) > 0 {
		return outputOf(before.Process, piece), nil
	}
	p, err := awaitUntil(ctx, r, id, time.Now().Add(max(wait, commitWait)))
	return outputOf(p, piece), err
}

// endedOutput reads what is stored of an ended process, without its guest.
func (a *attempt) endedOutput(ctx context.Context, p *sandbox.Process, from schemas.Cursor) (schemas.Output, error) {
	deleted := p.UID != a.State.UID || !a.State.Exists()
	if p.Output == "" {
		if p.State == schemas.ProcessExited && !deleted && a.State.Status == schemas.StateRunning {
			return schemas.Output{}, errNeedsHost
		}
		return schemas.Output{Process: p.Process, Cursor: from, Truncated: true}, a.damaged(p)
	}
	if err := a.outputs.Acquire(ctx, 1); err != nil {
		return schemas.Output{}, err
	}
	defer a.outputs.Release(1)
	stored, err := record.GetOutput(ctx, a.Store, p.Output)
	if deleted && schemas.CodeOf(err) == schemas.CodeCorrupt { // it has been collected
		return schemas.Output{Process: p.Process, Cursor: from, Truncated: true}, nil
	} else if err != nil {
		return schemas.Output{}, err
	}
	var epoch uint64 // the one in which it ended
	if n := len(stored.Marks); n > 0 {
		epoch = stored.Marks[n-1].Epoch
	}
	if n, asked := a.outputTail(); asked {
		from = lastBytes(n, stored.StdoutStart+int64(len(stored.Stdout)), stored.StderrStart+int64(len(stored.Stderr)))
	}
	piece, err := stored.Read(guestproto.Cursor(from), 0, epoch)
	return outputOf(p.Process, piece), guestlink.Translate(err)
}

// keptOutput reads an exited process whose output found no room in the store.
func (a *attempt) keptOutput(ctx context.Context, p *sandbox.Process, from schemas.Cursor) (schemas.Output, error) {
	r, err := a.run(ctx)
	if err != nil {
		return schemas.Output{}, err
	}
	piece, err := a.guestOutput(ctx, r, p.ID, from, 0)
	if schemas.CodeOf(err) == schemas.CodeNotFound {
		return schemas.Output{Process: p.Process, Cursor: from, Truncated: true}, nil
	}
	return outputOf(p.Process, piece), err
}

func (a *attempt) guestOutput(ctx context.Context, r *owner.Run, id string, from schemas.Cursor, wait time.Duration) (guestproto.Output, error) {
	if n, asked := a.outputTail(); asked {
		end, err := r.OutputEnd(ctx, id)
		if err != nil {
			return guestproto.Output{}, err
		}
		from = lastBytes(n, end.Stdout, end.Stderr)
	}
	return r.Output(ctx, guestproto.OutputRequest{ID: id, Cursor: guestproto.Cursor(from), Wait: wait})
}

// outputTail returns how many of the last bytes the command asks for, if it does.
func (a *attempt) outputTail() (n int64, asked bool) {
	if req, ok := a.request.(*schemas.LogsRequest); ok && req.Tail != nil {
		return *req.Tail, true
	}
	return 0, false
}

// lastBytes returns the cursor n bytes before the ends of the two streams.
func lastBytes(n, stdout, stderr int64) schemas.Cursor {
	return schemas.Cursor{Stdout: max(0, stdout-n), Stderr: max(0, stderr-n)}
}

func outputOf(p schemas.Process, piece guestproto.Output) schemas.Output {
	out := schemas.Output{
		Process: p, Cursor: schemas.Cursor(piece.Next), More: piece.More,
		StdoutSkipped: piece.StdoutSkipped, StderrSkipped: piece.StderrSkipped,
	}
	out.Stdout, out.StdoutBase64 = splitPiece(piece.Stdout, piece.More, &out.Cursor.Stdout)
	out.Stderr, out.StderrBase64 = splitPiece(piece.Stderr, piece.More, &out.Cursor.Stderr)
	return out
}

// splitPiece leaves a character that the piece cuts in two for the next one.
func splitPiece(data []byte, more bool, next *int64) (string, []byte) {
	if more {
		kept := protocol.TrimRune(data)
		*next -= int64(len(data) - len(kept))
		data = kept
	}
	return protocol.Split(data)
}

// awaitUntil returns a process once its end is committed, or at deadline if
// that is not zero.
func awaitUntil(ctx context.Context, r *owner.Run, id string, deadline time.Time) (schemas.Process, error) {
	if !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	if err := r.Await(ctx, id); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return schemas.Process{}, err
	}
	p := r.State().Process(id)
	if p == nil {
		return schemas.Process{}, noProcess(id)
	}
	return p.Process, nil
}
