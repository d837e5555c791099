package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/repair"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

// repair checks the whole log and then every byte of the retained snapshots, and
// appends a reset for whichever is damaged.
func (a *attempt) repair(ctx context.Context) (any, error) {
	if a.damage != "" {
		return nil, cmp.Or(a.resetLog(ctx), owner.ErrMoved)
	}
	if a.State.Status == schemas.StateDeleted && a.State.Reason == schemas.ReasonDamage {
		return a.describe(), nil
	}
	if err := a.State.CheckExists(a.address.Name); err != nil {
		return nil, err
	}
	if a.checker == nil {
		a.checker = repair.NewChecker(a.Store)
	}
	s := a.State
	snapshot, damage := a.checker.Usable(ctx, s.Snapshot)
	if repair.Failed(damage) {
		return nil, damage
	}
	if s.Spec.Env != "" {
		if _, err := record.GetRequest(ctx, a.Store, s.Spec.Env); repair.Failed(err) {
			return nil, err
		} else if err != nil {
			s.Spec.Env, s.Spec.EnvNames = "", nil
			damage = errors.Join(damage, schemas.Errorf(schemas.CodeCorrupt, "the sandbox's environment is lost: %v", err))
		}
	}
	losses, err := a.checker.Checkpoints(ctx, s)
	switch {
	case err != nil:
	case damage == nil:
		err = a.dropDamaged(ctx, losses)
	case a.orphaned():
		err = cmp.Or(a.park(ctx, a.cause().Unkeyed(), schemas.ReasonHostLost, ""), owner.ErrMoved)
	case s.Status != schemas.StateRunning:
		err = a.resetSnapshot(ctx, s, snapshot, oneLine(damage.Error()), losses)
	case a.superseded(ctx):
		err = owner.ErrMoved
	default:
		err = schemas.Errorf(schemas.CodeConflict,
			"%v; the sandbox still runs and may hold the only good copy: copy out what you need, then pause it and repair again", damage)
	}
	return a.describe(), err
}

// superseded reports whether the sandbox has given up the snapshot that was its
// newest, so that a collection may have taken it.
func (a *attempt) superseded(ctx context.Context) bool {
	v, err := a.views.fresh(ctx, a.address)
	return err == nil && !slices.Contains(v.State.Snapshots(), a.State.Snapshot)
}

// dropDamaged decides on the newest view, since a sandbox that runs has moved on
// many times during the check.
func (a *attempt) dropDamaged(ctx context.Context, losses repair.Losses) error {
	_, err := a.persist(ctx, func() (_ any, err error) {
		if a.view, err = a.views.fresh(ctx, a.address); err != nil {
			return nil, again(err)
		}
		removed, disksOnly, damage := losses.In(a.State)
		if damage == nil {
			return nil, nil
		}
		return nil, a.append(ctx, a.cause(), a.State.Reset(oneLine(damage.Error())).GivingUp(removed, disksOnly))
	})
	return err
}

// resetSnapshot leaves s on what is usable of its newest snapshot or, if that is
// nil, on the best that its checkpoints offer.
func (a *attempt) resetSnapshot(ctx context.Context, s sandbox.State, usable *schemas.Snapshot, damage string, losses repair.Losses) (err error) {
	ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
	defer cancel()
	if usable == nil && len(s.Spec.Volumes) > 0 {
		// Going back as a whole would give up volumes that have no damage.
		var report string
		switch usable, report, err = a.checker.Patch(ctx, s, tag.Next(a.address, a.Sequence())); {
		case err != nil:
			return fmt.Errorf("%s; %w, so only `volume detach`, `rollback` or `rm` is left", damage, err)
		case usable != nil:
			s.Snapshot, damage = *usable, damage+"; "+report
		default:
			damage += "; the volumes go back with the root disk"
		}
	}
	if usable == nil {
		if usable, err = a.checker.Ancestor(ctx, s); err != nil {
			return err
		} else if usable == nil {
			return schemas.Errorf(schemas.CodeCorrupt, "%s; no snapshot that the sandbox descends from is whole, so only `rollback` to another or `rm` is left", damage)
		}
	}
	removed, disksOnly, _ := losses.In(s)
	if err := a.append(ctx, a.cause(), s.ResetTo(*usable, damage).GivingUp(removed, disksOnly)); err != nil {
		return err
	}
	a.evict(ctx, s)
	return nil
}

// resetLog restarts the log from what can be read of it. No sweep has got past
// the damage, so a sandbox that was running may have been left without a VM.
func (a *attempt) resetLog(ctx context.Context) error {
	before := a.State
	if err := a.append(ctx, a.cause().Unkeyed(), before.Reset(a.damage)); err != nil {
		return err
	}
	a.evict(ctx, before)
	if err := a.askRecovery(ctx); err != nil {
		a.Logger.Warn("could not recover a repaired sandbox", "sandbox", a.address.Key(), "error", err)
	}
	return nil
}
