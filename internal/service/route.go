package service

import (
	"context"
	"errors"
	"time"

	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// stuckGrace is added to three leases to give how long a command may go round
// without anything happening. A dead host is known as such well within that.
const stuckGrace = 30 * time.Second

// errNeedsHost means that the log alone cannot answer.
var errNeedsHost = errors.New("the command needs a host")

// route tries a command until it has an outcome.
func (n *Node) route(ctx context.Context, c *command) (any, error) {
	refusals := refusals{}
	var seen [2]uint64
	var pace pacer
	for progress := time.Now(); ; {
		a, began := &attempt{Node: n, command: c}, time.Now()
		reply, err := a.try(ctx, refusals)
		if !errors.Is(err, owner.ErrMoved) || ctx.Err() != nil || errors.Is(err, errElsewhere) {
			return reply, err
		}
		period := max(n.Lease.Period(), time.Duration(a.claim.Period))
		stage := [2]uint64{a.State.Owner.Epoch, restOf(a.State)}
		if a.Sequence() > 0 && (stage != seen || time.Since(began) > period/2) {
			seen, progress, pace.pause = stage, time.Now(), 0
		} else if time.Since(progress) > 3*period+stuckGrace {
			return nil, stuck(err)
		}
		if !wait.For(ctx, pace.next(refusals)) {
			return nil, ctx.Err()
		}
	}
}

// pacer spaces a command's attempts.
type pacer struct {
	pause   time.Duration
	refused int
}

// next returns how long to wait after an attempt. A host's refusal says nothing of
// the others, so the command waits only once it has been round them all.
func (p *pacer) next(r refusals) time.Duration {
	before, pause := p.refused, p.pause
	if p.refused = len(r); p.refused > before {
		return 0
	}
	p.pause = longer(pause)
	return pause
}

func longer(pause time.Duration) time.Duration {
	return min(2*pause+2*time.Millisecond, 250*time.Millisecond)
}

func stuck(err error) error {
	return schemas.Errorf(schemas.CodeUnavailable, "no host has been able to take the command: %v", err)
}

func (a *attempt) try(ctx context.Context, refusals refusals) (any, error) {
	if err := a.look(ctx); err != nil {
		return nil, again(err)
	}
	if a.uid != "" && a.uid != a.State.UID {
		return nil, schemas.Errorf(schemas.CodeNotFound, "sandbox %q has been replaced", a.address.Name)
	}
	if reply, settled, err := a.replay(ctx); settled || err != nil {
		return reply, err
	}
	h := handlerOf(a.verb)
	if reply, err := h.fromLog(a, ctx); !errors.Is(err, errNeedsHost) {
		return reply, err
	}
	if a.held() {
		return a.sendTo(ctx, a.claim.Host, h)
	}
	host, err := a.place(ctx, refusals)
	if err != nil {
		return nil, err
	}
	reply, err := a.sendTo(ctx, host, h)
	if !a.forwarded && refusals.note(host, err) {
		return nil, owner.ErrMoved
	}
	return reply, err
}

// again has the command tried again if err may pass.
func again(err error) error {
	if schemas.CodeOf(err) == schemas.CodeUnavailable {
		return passing{err}
	}
	return err
}

// passing is an [owner.ErrMoved] that keeps the words of its cause.
type passing struct{ error }

func (passing) Is(target error) bool { return target == owner.ErrMoved }
