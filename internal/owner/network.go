package owner

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sandstate/sandstate/internal/egress"
	"github.com/sandstate/sandstate/internal/network"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// runNetwork carries a run's outside traffic, and ends with the run. It is nil
// for a guest that has no network.
type runNetwork struct {
	stack  *network.Network
	logger *slog.Logger
}

// connect gives a guest that has just taken its Init a network. ctx bounds only that.
func (a *actor) connect(ctx context.Context, r *Run) (*runNetwork, error) {
	if err := r.vm.Guest.Network(ctx, network.Device()); schemas.CodeOf(err) == schemas.CodeUnavailable {
		return nil, err
	} else if err != nil {
		a.logger.Warn("the guest runs without a network", "error", err)
		return nil, nil
	}
	n := &runNetwork{logger: a.logger}
	var err error
	if n.stack, err = network.Start(r.ctx, a.host.Network, r.vm.Guest, n.parse(a.view.State.Spec.Egress)); err != nil {
		return nil, err
	}
	go func() {
		for n.stack.Denials.Await(r.ctx) {
			if _, err := onActor(r.ctx, r, func(a *actor) (struct{}, error) { return struct{}{}, a.logDenials(r) }); errors.Is(err, ErrMoved) {
				return
			}
		}
	}()
	return n, nil
}

// parse allows nothing for a policy that only a newer program can read.
func (n *runNetwork) parse(text schemas.Egress) egress.Policy {
	policy, err := egress.Parse(text)
	if err != nil {
		n.logger.Error("the egress policy is unreadable here, so it allows nothing", "error", err)
	}
	return policy
}

// enforce returns once the policy holds for all traffic.
func (n *runNetwork) enforce(policy schemas.Egress) {
	if n != nil {
		n.stack.Enforce(n.parse(policy))
	}
}

// lastOpen returns when a connection to the outside was last open.
func (n *runNetwork) lastOpen() time.Time {
	if n == nil {
		return time.Time{}
	}
	return n.stack.LastOpen()
}

// logDenials appends the denials that are waiting, if any. They are only a
// report, so a failure drops them, and only ErrMoved is returned.
func (a *actor) logDenials(r *Run) error {
	if r.network == nil {
		return nil
	}
	denied, more := r.network.stack.Denials.Take()
	if len(denied) == 0 {
		return nil
	}
	err := a.commit(r, sandbox.Cause{}, func(s sandbox.State) sandbox.Change { return s.DenyEgress(denied, more) })
	if err != nil && !errors.Is(err, ErrMoved) {
		a.logger.Warn("could not report denied connections", "error", err)
		return nil
	}
	return err
}
