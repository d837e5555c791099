package client

import (
	"context"
	"encoding/json"
	"iter"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// Sandbox is a handle on a sandbox's name. It holds no state of its own.
type Sandbox struct{ paths }

func (s *Sandbox) change(ctx context.Context, verb string, request any, opts []CallOption) (schemas.Sandbox, error) {
	return call[schemas.Sandbox](ctx, s.exchange(), s.command(verb, request).changing(opts))
}

// Create creates the sandbox and boots it. The zero request means defaults.
func (s *Sandbox) Create(ctx context.Context, req schemas.CreateRequest, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbCreate, req, opts)
}

// Get returns the sandbox's state without waking it. A deleted sandbox is
// [schemas.CodeNotFound].
func (s *Sandbox) Get(ctx context.Context) (schemas.Sandbox, error) {
	return call[schemas.Sandbox](ctx, s.exchange(), s.command(schemas.VerbGet, schemas.Empty{}))
}

// Pause saves memory and disks, and frees the host.
func (s *Sandbox) Pause(ctx context.Context, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbPause, schemas.Empty{}, opts)
}

// Resume starts a paused or stopped sandbox. Any call that needs the guest
// does that too.
func (s *Sandbox) Resume(ctx context.Context, req schemas.ResumeRequest, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbResume, req, opts)
}

// Move has the sandbox carry on on another host, with its processes. One at rest
// is started there.
func (s *Sandbox) Move(ctx context.Context, req schemas.MoveRequest, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbMove, req, opts)
}

// Stop keeps the disks and ends every process.
func (s *Sandbox) Stop(ctx context.Context, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbStop, schemas.Empty{}, opts)
}

// Remove deletes the sandbox, in whatever state it is. Its events stay.
func (s *Sandbox) Remove(ctx context.Context, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbRemove, schemas.Empty{}, opts)
}

// Repair checks the sandbox's log and snapshot and gets past any damage, which
// the result's Reason and Detail then describe. It leaves a sound one as it is.
func (s *Sandbox) Repair(ctx context.Context, opts ...CallOption) (schemas.Sandbox, error) {
	return s.change(ctx, schemas.VerbRepair, schemas.Empty{}, opts)
}

// Events yields the events whose sequence is above after, as CloudEvents that
// are byte for byte as stored. An error is the last thing that it yields.
func (s *Sandbox) Events(ctx context.Context, after uint64) iter.Seq2[json.RawMessage, error] {
	return s.client.events(ctx, schemas.KindSandbox, s.name, after, 0)
}

// FollowEvents is like [Sandbox.Events], and goes on with new events until ctx
// ends or the loop is left.
func (s *Sandbox) FollowEvents(ctx context.Context, after uint64) iter.Seq2[json.RawMessage, error] {
	return s.client.events(ctx, schemas.KindSandbox, s.name, after, s.client.pollWait())
}

func (c *Client) events(ctx context.Context, kind, name string, after uint64, wait time.Duration) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		x := &exchange{Client: c}
		for req := (schemas.EventsRequest{After: after, Wait: schemas.Duration(wait)}); ; {
			cmd, asked := command{kind: kind, name: name, verb: schemas.VerbEvents, request: req, wait: wait}, time.Now()
			page, err := call[schemas.EventList](ctx, x, cmd)
			if err == nil && wait > 0 && len(page.Events) == 0 {
				err = x.pace(ctx, asked)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			for _, event := range page.Events {
				if !yield(event, nil) {
					return
				}
			}
			if wait == 0 && !page.More {
				return
			}
			req.After = max(req.After, page.Next)
		}
	}
}
