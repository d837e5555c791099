package client

import (
	"context"
	"slices"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// Poll waits for runs of the given workflows that need a worker, and returns at most
// limit of them. It claims nothing.
func (c *Client) Poll(ctx context.Context, workflows []string, limit int) ([]schemas.Offered, error) {
	x := &exchange{Client: c}
	cmd := command{
		kind: schemas.KindWorker, name: "any", verb: schemas.VerbPoll, wait: c.pollWait(),
		request: schemas.PollRequest{Workflows: workflows, Limit: min(limit, protocol.MaxPage), Wait: schemas.Duration(c.pollWait())},
	}
	for {
		asked := time.Now()
		offer, err := call[schemas.Offer](ctx, x, cmd)
		if err == nil && len(offer.Runs) == 0 {
			err = c.pace(ctx, asked)
		}
		if err != nil || len(offer.Runs) > 0 {
			return offer.Runs, err
		}
	}
}

// Closed reports whether the NATS connection has closed for good. Calls then fail with
// [schemas.CodeUnavailable], and a worker has no outage to wait out.
func (c *Client) Closed() bool { return c.conn.IsClosed() }

// Claim is a worker's hold on a run, for those who write their own workers. Its
// methods fill in the epoch, and give [schemas.CodeInterrupted] once that has ended.
type Claim struct {
	schemas.Claim
	run *Run
	x   *exchange
}

// Claim takes the run if it is ready. Otherwise the error is [schemas.CodeConflict].
func (r *Run) Claim(ctx context.Context, req schemas.ClaimRequest, opts ...CallOption) (*Claim, error) {
	x := &exchange{Client: r.client}
	claim, err := call[schemas.Claim](ctx, x, r.command(schemas.VerbClaim, req).changing(opts))
	if err != nil {
		return nil, err
	}
	return &Claim{Claim: claim, run: r, x: x}, nil
}

// Renew keeps the claim for another lease.
func (c *Claim) Renew(ctx context.Context) error {
	_, err := call[schemas.Empty](ctx, c.x, c.run.command(schemas.VerbRenew, schemas.EpochRequest{Epoch: c.Epoch}))
	return err
}

// Check verifies the run's sandbox and runs its checks. If the claim says Unchecked,
// that has to come before any step.
func (c *Claim) Check(ctx context.Context) error {
	_, err := call[schemas.Empty](ctx, c.x, c.run.command(schemas.VerbCheck, schemas.EpochRequest{Epoch: c.Epoch}))
	return err
}

// Step returns a step's whole outcome, or else how it stands after the request's wait.
func (c *Claim) Step(ctx context.Context, req schemas.StepRequest) (schemas.Step, error) {
	req.Epoch = c.Epoch
	cmd := c.run.command(schemas.VerbStep, req)
	cmd.wait = time.Duration(req.Wait)
	step, err := call[schemas.Step](ctx, c.x, cmd)
	if err == nil {
		step.Outcome, err = c.run.whole(ctx, c.x, step.ID, step.Outcome)
	}
	return step, err
}

// Finish records an attempt at a call. It sends a large result in pieces.
func (c *Claim) Finish(ctx context.Context, req schemas.FinishRequest) (step schemas.Step, err error) {
	req.Epoch = c.Epoch
	if req.Report, err = c.upload(ctx, req.Report, schemas.MaxPiece-len(req.Input)); err != nil {
		return step, err
	}
	return call[schemas.Step](ctx, c.x, c.run.command(schemas.VerbFinish, req))
}

// Release ends the claim.
func (c *Claim) Release(ctx context.Context, req schemas.ReleaseRequest) (schemas.Run, error) {
	req.Epoch = c.Epoch
	return call[schemas.Run](ctx, c.x, c.run.command(schemas.VerbRelease, req).changing(nil))
}

// Complete ends the run. It sends a large result in pieces.
func (c *Claim) Complete(ctx context.Context, report schemas.Report) (run schemas.Run, err error) {
	if report, err = c.upload(ctx, report, schemas.MaxPiece); err != nil {
		return run, err
	}
	return call[schemas.Run](ctx, c.x, c.run.command(schemas.VerbComplete, schemas.CompleteRequest{Epoch: c.Epoch, Report: report}).changing(nil))
}

// upload replaces a result that is larger than room with its pieces.
func (c *Claim) upload(ctx context.Context, r schemas.Report, room int) (schemas.Report, error) {
	if len(r.Result) > protocol.MaxResult {
		return r, schemas.Errorf(schemas.CodeTooLarge, "the result is %v and the limit is %v", schemas.Size(len(r.Result)), schemas.Size(protocol.MaxResult))
	} else if len(r.Result) <= max(room, 0) {
		return r, nil
	}
	for piece := range slices.Chunk(r.Result, schemas.MaxPiece) {
		stored, err := call[schemas.PutReply](ctx, c.x, c.run.command(schemas.VerbPut, schemas.PutRequest{Epoch: c.Epoch, DataBase64: piece}))
		if err != nil {
			return r, err
		}
		r.Pieces = append(r.Pieces, stored.ID)
	}
	r.Result = nil
	return r, nil
}
