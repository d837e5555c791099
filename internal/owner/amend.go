package owner

import (
	"context"
	"errors"
	"slices"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// Amendment decides on a change that needs no snapshot, or on none. It may add to
// the cause.
type Amendment func(context.Context, sandbox.State, *sandbox.Cause) (*sandbox.Change, error)

// Amend appends for a sandbox that is claimed here. When it returns, the run
// follows the new state.
func (h *Host) Amend(ctx context.Context, address schemas.Address, cause sandbox.Cause, decide Amendment) (sandbox.State, error) {
	return do(ctx, h, address, func(a *actor) (sandbox.State, error) {
		if err := a.refresh(); err != nil {
			return sandbox.State{}, err
		}
		for a.mine() && !a.used(cause) && h.ctx.Err() == nil {
			cause := cause
			change, err := decide(h.ctx, a.view.State, &cause)
			if err == nil && change != nil {
				err = a.append(cause, *change)
			}
			if !errors.Is(err, ErrMoved) {
				return a.view.State, err
			}
		}
		return sandbox.State{}, ErrMoved
	})
}

// Update gives the guest the sandbox's environment and drives, if those have been set
// since it last got them.
func (r *Run) Update(ctx context.Context) error {
	if err := r.initializing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.initializing.Release(1)
	s := r.State()
	if s.Spec.Env == r.env && slices.Equal(s.Spec.Drives, r.drives) {
		return nil
	}
	env, err := record.GetEnv(ctx, r.actor.host.Store, s.Spec.Env)
	if err == nil {
		r.env = "unknown" // a call that fails may still take effect
		err = tell(ctx, r, func(ctx context.Context) error { return r.vm.Guest.Init(ctx, r.identity(s, env)) })
	}
	if err == nil {
		r.env, r.drives = s.Spec.Env, s.Spec.Drives
	}
	return err
}

func (r *Run) identity(s sandbox.State, env map[string]string) guestproto.Init {
	return guestproto.Init{
		Hostname: r.actor.address.Name, UID: s.UID, Epoch: s.Base + r.epoch, Env: env, Volumes: r.vm.Volumes(), Unattended: s.Inherited(),
		Drives: drivesOf(s.Spec), Window: r.vm.Window(),
	}
}
