package service

import (
	"cmp"
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/runner"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// tryRun returns [owner.ErrMoved] to be tried again.
func (n *Node) tryRun(ctx context.Context, c *command) (any, error) {
	if gathers(c) {
		if reply, sent, err := n.gather(ctx, c, c.address); sent {
			return reply, err
		}
	}
	reply, err := n.runs.Handle(ctx, runner.Command{Address: c.address, Verb: c.verb, Request: c.request, Cause: c.cause()})
	return reply, again(err)
}

// gathers picks the commands that append to a run or wait for that. One host takes
// them all, so they meet no conflict and hear of each other at once.
func gathers(c *command) bool {
	switch c.verb {
	case schemas.VerbRenew, schemas.VerbPut, schemas.VerbHistory, schemas.VerbPiece:
		return false
	case schemas.VerbGet:
		return c.request.(*schemas.RunGetRequest).Wait > 0
	}
	return true
}

// tick is how the clock has a run's timers fired.
func (n *Node) tick(ctx context.Context, address schemas.Address, req runner.TickRequest) error {
	c, err := new(command).follow(address, verbTick, "", &req)
	if err == nil {
		_, err = n.persist(ctx, func() (any, error) { return n.tryRun(ctx, c) })
	}
	return err
}

// tryPoll asks the host that keeps the time. Until there is one, nothing is ready.
func (n *Node) tryPoll(ctx context.Context, c *command) (any, error) {
	req := c.request.(*schemas.PollRequest)
	if clock := n.clock.Load(); clock != nil {
		return clock.Poll(ctx, c.address.Namespace, req)
	}
	if reply, sent, err := n.gather(ctx, c, timekeeperAddress); sent {
		return reply, err
	}
	wait.For(ctx, min(leasePoll, time.Duration(req.Wait)))
	return schemas.Offer{Runs: []schemas.Offered{}}, ctx.Err()
}

func (n *Node) listRuns(ctx context.Context, namespace string, req *schemas.RunListRequest) (any, error) {
	counts, err := n.names(ctx, namespace, schemas.KindRun)
	if err != nil {
		return nil, err
	}
	var list schemas.RunList
	list.Runs, list.Next, err = page(counts, schemas.PageRequest{After: req.After, Limit: req.Limit}, func(name string) (*schemas.Run, error) {
		r, err := n.runSummary(ctx, schemas.Address{Namespace: namespace, Kind: schemas.KindRun, Name: name}, counts[name])
		if err != nil || !hasLabels(r.Labels, req.Labels) || r.State != cmp.Or(req.State, r.State) || (r.State == schemas.RunDeleted && r.Damage == "") {
			return nil, err
		}
		return &r, nil
	})
	return list, err
}

// runSummary takes the projector's word if that has seen all count events.
func (n *Node) runSummary(ctx context.Context, address schemas.Address, count uint64) (r schemas.Run, err error) {
	if n.projected(ctx, schemas.RunBucket, address, &r) && r.Sequence == count && r.Name == address.Name && r.Damage == "" {
		return r, nil
	}
	v, damage, err := salvage(ctx, n.Runs, address)
	r = v.State.Describe(address)
	r.Damage = damage
	return r, err
}
