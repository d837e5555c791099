package service

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

// planAmend leaves a claimed sandbox to its host, which has to act on the change
// before the reply.
func (a *attempt) planAmend(ctx context.Context, decide owner.Amendment) (any, error) {
	if a.held() {
		return nil, errNeedsHost
	}
	cause := a.cause()
	change, err := decide(ctx, a.State, &cause)
	if err == nil && change != nil {
		err = a.append(ctx, cause, *change)
	}
	return a.describe(), again(err)
}

func (a *attempt) amend(ctx context.Context, decide owner.Amendment) (any, error) {
	s, err := a.Owner.Amend(ctx, a.address, a.cause(), decide)
	return s.Describe(a.address), err
}

func (a *attempt) planSet(ctx context.Context) (any, error) { return a.planAmend(ctx, a.configure) }

func (a *attempt) set(ctx context.Context) (any, error) {
	s, err := a.Owner.Amend(ctx, a.address, a.cause(), a.configure)
	if req := a.request.(*schemas.SetRequest); err == nil && len(req.Drives)+len(req.RemoveDrives) > 0 {
		if r := a.Owner.Running(a.address, s.Owner.Epoch); r != nil {
			if err = r.Update(ctx); err != nil {
				err = fmt.Errorf("the change is made, but the guest has not followed it: %w", err)
			}
		}
	}
	return s.Describe(a.address), err
}

func (a *attempt) configure(ctx context.Context, s sandbox.State, cause *sandbox.Cause) (*sandbox.Change, error) {
	req := a.request.(*schemas.SetRequest)
	spec, err := s.Configure(a.address.Name, *req)
	if err = cmp.Or(err, protocol.CheckLabels(spec.Labels), protocol.CheckShared(spec)); err != nil {
		return nil, err
	}
	if err := a.checkDrives(ctx, a.address.Namespace, req.Drives); err != nil {
		return nil, err
	}
	if len(req.Env)+len(req.RemoveEnv) > 0 {
		if err := a.editEnv(ctx, s, &spec); err != nil {
			return nil, err
		}
	}
	if len(req.Env) > 0 {
		key := *cause.Key
		key.Record, cause.Key = spec.Env, &key
	} else if reflect.DeepEqual(spec, s.Spec) {
		return nil, nil
	}
	return new(s.Reconfigure(spec)), nil
}

// editEnv stores the environment that a set leads to, and names it in spec.
func (a *attempt) editEnv(ctx context.Context, s sandbox.State, spec *schemas.Spec) error {
	ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
	defer cancel()
	req := a.request.(*schemas.SetRequest)
	old, err := record.GetEnv(ctx, a.Store, s.Spec.Env)
	if err != nil {
		return adviseRepair(err)
	}
	env := sandbox.Edit(old, req.Env, req.RemoveEnv)
	switch err := protocol.CheckEnv(env); {
	case err != nil, len(req.Env) == 0 && len(env) == len(old):
		return err
	case len(env) == 0:
		spec.Env, spec.EnvNames = "", nil
		return nil
	}
	spec.EnvNames = slices.Sorted(maps.Keys(env))
	spec.Env, err = record.PutRequest(ctx, a.Store, tag.Next(a.address, s.Sequence), record.Request{Digest: a.digest, Env: env})
	return err
}

func (a *attempt) planHold(ctx context.Context) (any, error) {
	if a.request.(*schemas.HoldRequest).Release {
		return a.planAmend(ctx, a.holding)
	}
	return a.needGuest(ctx)
}

func (a *attempt) hold(ctx context.Context) (any, error) {
	if !a.request.(*schemas.HoldRequest).Release {
		if _, err := a.run(ctx); err != nil {
			return nil, err
		}
	}
	return a.amend(ctx, a.holding)
}

func (a *attempt) holding(_ context.Context, s sandbox.State, _ *sandbox.Cause) (*sandbox.Change, error) {
	switch req, err := a.request.(*schemas.HoldRequest), s.CheckExists(a.address.Name); {
	case err != nil, req.Release && s.HeldUntil.IsZero():
		return nil, err
	case req.Release:
		return new(s.Hold(time.Time{})), nil
	default:
		return new(s.Hold(time.Now().Add(time.Duration(req.For)).UTC())), nil
	}
}
