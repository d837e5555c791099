package client

import (
	"context"
	"encoding/json"
	"iter"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// Run is a handle on a run's name. It holds no state of its own. Package workflow
// has what it takes to write a run's code.
type Run struct {
	client *Client
	name   string
}

// Run returns a handle on the named run, which need not exist. A bad name is
// reported by the handle's methods.
func (c *Client) Run(name string) *Run { return &Run{client: c, name: name} }

// Runs lists the runs that have all the given labels and, unless that is empty, the
// given state, in order of name.
func (c *Client) Runs(ctx context.Context, state schemas.RunState, labels map[string]string) ([]schemas.Run, error) {
	return gather(pages(ctx, c,
		func(after string) command {
			return command{kind: schemas.KindRun, verb: schemas.VerbList, request: schemas.RunListRequest{State: state, Labels: labels, After: after}}
		},
		func(p schemas.RunList) ([]schemas.Run, string) { return p.Runs, p.Next }))
}

// Name returns the run's name.
func (r *Run) Name() string { return r.name }

func (r *Run) command(verb string, request any) command {
	return command{kind: schemas.KindRun, name: r.name, verb: verb, request: request}
}

func (r *Run) change(ctx context.Context, verb string, request any, opts []CallOption) (schemas.Run, error) {
	return call[schemas.Run](ctx, &exchange{Client: r.client}, r.command(verb, request).changing(opts))
}

// Start starts the run, for a worker to take. If the name is known it returns that
// run, or [schemas.CodeConflict] if that has another workflow, input or sandbox.
func (r *Run) Start(ctx context.Context, req schemas.StartRequest, opts ...CallOption) (schemas.Run, error) {
	return r.change(ctx, schemas.VerbStart, req, opts)
}

// Get returns the run with its input and its whole outcome. It claims nothing.
func (r *Run) Get(ctx context.Context) (schemas.Run, error) {
	return r.get(ctx, &exchange{Client: r.client}, schemas.RunGetRequest{})
}

func (r *Run) get(ctx context.Context, x *exchange, req schemas.RunGetRequest) (schemas.Run, error) {
	cmd := r.command(schemas.VerbGet, req)
	cmd.wait = time.Duration(req.Wait)
	run, err := call[schemas.Run](ctx, x, cmd)
	if err == nil {
		run.Outcome, err = r.whole(ctx, x, "", run.Outcome)
	}
	return run, err
}

// Await is like [Run.Get], but first waits until done accepts the run's state.
func (r *Run) Await(ctx context.Context, done func(schemas.RunState) bool) (schemas.Run, error) {
	x := &exchange{Client: r.client}
	for req := (schemas.RunGetRequest{}); ; {
		run, err := r.get(ctx, x, req)
		if err != nil || done(run.State) {
			return run, err
		}
		req = schemas.RunGetRequest{While: run.State, Wait: schemas.Duration(x.pollWait())}
	}
}

// History yields all that has happened in the run. An error is the last thing that it
// yields. A large result is left out: see [Run.Result].
func (r *Run) History(ctx context.Context) iter.Seq2[schemas.Entry, error] {
	return pages(ctx, r.client,
		func(after string) command {
			return r.command(schemas.VerbHistory, schemas.HistoryRequest{After: after})
		},
		func(p schemas.History) ([]schemas.Entry, string) { return p.Entries, p.Next })
}

// Result returns the whole result of a step from the run's history.
func (r *Run) Result(ctx context.Context, step schemas.Step) (schemas.Value, error) {
	outcome, err := r.whole(ctx, &exchange{Client: r.client}, step.ID, step.Outcome)
	return outcome.Result, err
}

// whole fetches a result that has been left to pieces.
func (r *Run) whole(ctx context.Context, x *exchange, step string, o schemas.Outcome) (schemas.Outcome, error) {
	for i := range o.ResultPieces {
		piece, err := call[schemas.Piece](ctx, x, r.command(schemas.VerbPiece, schemas.PieceRequest{Step: step, Index: i}))
		if err != nil {
			return schemas.Outcome{}, err
		}
		o.Result = append(o.Result, piece.DataBase64...)
	}
	o.ResultPieces = 0
	return o, nil
}

// Events yields the events whose sequence is above after, as they are stored. An
// error is the last thing that it yields.
func (r *Run) Events(ctx context.Context, after uint64) iter.Seq2[json.RawMessage, error] {
	return r.client.events(ctx, schemas.KindRun, r.name, after, 0)
}

// Signal answers a wait, now or when the run gets there. The same answer again does
// nothing, and another is [schemas.CodeConflict].
func (r *Run) Signal(ctx context.Context, req schemas.SignalRequest, opts ...CallOption) (schemas.Run, error) {
	return r.change(ctx, schemas.VerbSignal, req, opts)
}

// Settle says what became of a step whose outcome is unknown, and unblocks the run.
func (r *Run) Settle(ctx context.Context, req schemas.SettleRequest, opts ...CallOption) (schemas.Run, error) {
	return r.change(ctx, schemas.VerbSettle, req, opts)
}

// Resume lets a blocked run try again. Any other is left as it is.
func (r *Run) Resume(ctx context.Context, req schemas.RunResumeRequest, opts ...CallOption) (schemas.Run, error) {
	return r.change(ctx, schemas.VerbResume, req, opts)
}

// Fork branches the run and its sandbox at a step, and returns the new run.
func (r *Run) Fork(ctx context.Context, req schemas.RunForkRequest, opts ...CallOption) (schemas.Run, error) {
	return r.change(ctx, schemas.VerbFork, req, opts)
}

// Cancel ends the run where it stands.
func (r *Run) Cancel(ctx context.Context, opts ...CallOption) (schemas.Run, error) {
	return r.change(ctx, schemas.VerbCancel, schemas.Empty{}, opts)
}

// Remove deletes the run, in whatever state it is. Its sandbox stays.
func (r *Run) Remove(ctx context.Context, opts ...CallOption) (schemas.Run, error) {
	return r.change(ctx, schemas.VerbRemove, schemas.Empty{}, opts)
}
