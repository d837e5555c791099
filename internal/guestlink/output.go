package guestlink

import (
	"context"
	"errors"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

// Output returns the output after the cursor, waiting up to req.Wait for some,
// or for the exit. A cursor beyond what a restore kept is interrupted, with the
// cursor that survived.
func (c *Client) Output(ctx context.Context, req guestproto.OutputRequest) (guestproto.Output, error) {
	status, err := c.poll(ctx, req)
	if err != nil {
		return guestproto.Output{}, err
	}
	return c.fetch(ctx, guestproto.FetchRequest{ID: req.ID, Cursor: req.Cursor, Until: status.End(), Limit: req.Limit})
}

// End returns the cursor after a process's output so far.
func (c *Client) End(ctx context.Context, id string) (guestproto.Cursor, error) {
	status, err := c.poll(ctx, guestproto.OutputRequest{ID: id})
	return status.End(), err
}

// Record returns all that the guest retains of an exited process. For one that
// still runs the error is conflict.
func (c *Client) Record(ctx context.Context, id string) (guestproto.Record, error) {
	status, err := c.poll(ctx, guestproto.OutputRequest{ID: id})
	if err != nil {
		return guestproto.Record{}, err
	}
	if !status.Process.Exited {
		return guestproto.Record{}, schemas.Errorf(schemas.CodeConflict, "process %s is still running", id)
	}
	end := status.End()
	r := guestproto.Record{
		Version: guestproto.RecordVersion, Process: status.Process, Marks: status.Marks.Raise(end),
		StdoutStart: status.Stdout.Start, StderrStart: status.Stderr.Start,
	}
	for at := (guestproto.Cursor{Stdout: r.StdoutStart, Stderr: r.StderrStart}); at.Stdout < end.Stdout || at.Stderr < end.Stderr; {
		out, err := c.fetch(ctx, guestproto.FetchRequest{ID: id, Cursor: at, Until: end})
		if err != nil {
			return guestproto.Record{}, err
		}
		// A guest that is short of memory may drop bytes between two pieces.
		if out.StdoutSkipped > 0 {
			r.Stdout, r.StdoutStart = nil, at.Stdout+out.StdoutSkipped
		}
		if out.StderrSkipped > 0 {
			r.Stderr, r.StderrStart = nil, at.Stderr+out.StderrSkipped
		}
		r.Stdout, r.Stderr = append(r.Stdout, out.Stdout...), append(r.Stderr, out.Stderr...)
		at = out.Next
	}
	if err := r.Validate(); err != nil {
		return guestproto.Record{}, badReply(guestproto.MethodFetch, err)
	}
	return r, nil
}

func (c *Client) poll(ctx context.Context, req guestproto.OutputRequest) (guestproto.Status, error) {
	const method = guestproto.MethodPoll
	var status guestproto.Status
	if err := c.call(ctx, method, req, &status); err != nil {
		return status, err
	}
	if status.Process.ID != req.ID {
		return status, badReply(method, errors.New("it is about another process"))
	}
	return status, badReply(method, errors.Join(status.Validate(), status.Admit(req.Cursor)))
}

// fetch accepts only a piece that is as full as it can be, so that a loop over
// pieces ends.
func (c *Client) fetch(ctx context.Context, req guestproto.FetchRequest) (guestproto.Output, error) {
	const method = guestproto.MethodFetch
	from, until, limit := req.Cursor, req.Until, guestproto.PieceLimit(req.Limit)
	size := min(int64(limit), until.Stdout-from.Stdout+until.Stderr-from.Stderr)
	var out guestproto.Output
	if err := c.callBulk(ctx, size, method, req, &out); err != nil {
		return guestproto.Output{}, err
	}
	adds := func(from, skipped int64, data []byte, next, until int64) bool {
		return skipped >= 0 && from <= next && next <= until && next-from-int64(len(data)) == skipped
	}
	n := len(out.Stdout) + len(out.Stderr)
	switch {
	case !adds(from.Stdout, out.StdoutSkipped, out.Stdout, out.Next.Stdout, until.Stdout),
		!adds(from.Stderr, out.StderrSkipped, out.Stderr, out.Next.Stderr, until.Stderr):
		return guestproto.Output{}, badReply(method, errors.New("its offsets do not add up"))
	case n > limit, n < limit && (out.Next.Stdout < until.Stdout || out.Next.Stderr < until.Stderr):
		return guestproto.Output{}, badReply(method, errors.New("it is not of the size asked for"))
	}
	return out, nil
}
