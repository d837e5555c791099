package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/objectstore"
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
	s, check := a.State, checker{store: a.Store, verdicts: map[string]error{}}
	snapshot, damage := check.usable(ctx, s.Snapshot)
	if s.Spec.Env != "" && (damage == nil || schemas.CodeOf(damage) == schemas.CodeCorrupt) {
		_, err := record.GetRequest(ctx, a.Store, s.Spec.Env)
		if schemas.CodeOf(err) == schemas.CodeCorrupt {
			s.Spec.Env, s.Spec.EnvNames = "", nil
			damage = errors.Join(damage, schemas.Errorf(schemas.CodeCorrupt, "the sandbox's environment is lost: %v", err))
		} else if err != nil {
			return nil, err
		}
	}
	if damage != nil && schemas.CodeOf(damage) != schemas.CodeCorrupt {
		return nil, damage
	}
	losses, err := check.checkpoints(ctx, s)
	switch {
	case err != nil:
		return nil, err
	case damage == nil && losses.damage == nil:
		return a.describe(), nil
	case a.State.Status == schemas.StateRunning && !a.stillRetains(ctx, losses, damage != nil):
		return nil, owner.ErrMoved
	case damage != nil && s.Status == schemas.StateRunning && a.held():
		return nil, schemas.Errorf(schemas.CodeConflict,
			"%v; the sandbox still runs and may hold the only good copy: copy out what you need, then pause it and repair again", damage)
	case a.orphaned():
		return nil, cmp.Or(a.park(ctx, a.cause().Unkeyed(), schemas.ReasonHostLost, ""), owner.ErrMoved)
	}
	var change sandbox.Change
	if damage == nil {
		change = s.Reset(oneLine(losses.damage.Error()))
	} else if snapshot = cmp.Or(snapshot, losses.fallback); snapshot != nil {
		change = s.ResetTo(*snapshot, oneLine(damage.Error()))
	} else {
		return nil, schemas.Errorf(schemas.CodeCorrupt,
			"%v; no snapshot that the sandbox descends from is whole, so only `rollback` to another or `rm` is left", damage)
	}
	if err := a.append(ctx, a.cause(), change.GivingUp(losses.removed, losses.disksOnly)); err != nil {
		return nil, err
	}
	a.evict(ctx, s)
	return a.describe(), nil
}

// stillRetains reports whether what looks damaged is still needed. If a running
// sandbox has given it up meanwhile, a collection may have taken it.
func (a *attempt) stillRetains(ctx context.Context, found losses, newest bool) bool {
	v, err := a.views.fresh(ctx, a.address)
	for _, name := range slices.Concat(found.removed, found.disksOnly) {
		if _, gone := v.State.FindCheckpoint(name); gone != nil {
			return false
		}
	}
	return err == nil && (!newest || slices.Contains(v.State.Snapshots(), a.State.Snapshot))
}

// resetLog restarts the log from what can be read of it. No sweep has got past
// the damage, so a sandbox that was running may have been left without a VM.
func (a *attempt) resetLog(ctx context.Context) error {
	before := a.State
	if err := a.append(ctx, a.cause().Unkeyed(), before.Reset(a.damage)); err != nil {
		return err
	}
	a.evict(ctx, before)
	_, err := a.route(ctx, &command{address: a.address, verb: verbRecover, requestID: a.requestID, actor: a.actor})
	if err != nil {
		a.Logger.Warn("could not recover a repaired sandbox", "sandbox", a.address.Key(), "error", err)
	}
	return nil
}

// checker reads each layer once, however many snapshots share it.
type checker struct {
	store    *objectstore.Store
	verdicts map[string]error
}

// usable returns as much of a snapshot as is whole, which may be its disks
// alone or nil, and the damage to the rest.
func (c checker) usable(ctx context.Context, snapshot schemas.Snapshot) (*schemas.Snapshot, error) {
	m, err := manifest.Get(ctx, c.store, snapshot.Manifest)
	if err == nil {
		err = c.verify(ctx, m.ColdLayers())
	}
	if err != nil {
		return nil, err
	}
	if snapshot.Memory {
		if err = c.verify(ctx, m.Memory.Layers); err != nil && schemas.CodeOf(err) != schemas.CodeCorrupt {
			return nil, err
		}
		snapshot.Memory = err == nil
	}
	return &snapshot, err
}

// losses is what has become of a sandbox's checkpoints.
type losses struct {
	removed, disksOnly []string
	damage             error
	// fallback is the nearest usable one that the sandbox descends from, of those
	// that have the volumes which it has now.
	fallback *schemas.Snapshot
}

func (c checker) checkpoints(ctx context.Context, s sandbox.State) (found losses, err error) {
	usable := map[uint64]*schemas.Snapshot{}
	for _, checkpoint := range s.Checkpoints {
		snapshot, err := c.usable(ctx, checkpoint.Snapshot)
		switch usable[checkpoint.Sequence] = snapshot; {
		case err == nil:
			continue
		case schemas.CodeOf(err) != schemas.CodeCorrupt:
			return found, err
		case snapshot == nil:
			found.removed = append(found.removed, checkpoint.Name)
		default:
			found.disksOnly = append(found.disksOnly, checkpoint.Name)
		}
		found.damage = cmp.Or(found.damage, fmt.Errorf("checkpoint %q: %w", checkpoint.Name, err))
	}
	for at := s.CheckpointAt(s.Head); at != nil && found.fallback == nil; at = s.CheckpointAt(at.Parent) {
		if usable[at.Sequence] == nil {
			continue
		}
		m, err := manifest.Get(ctx, c.store, at.Snapshot.Manifest)
		if err != nil {
			return found, err
		}
		if slices.EqualFunc(m.Volumes, s.Spec.Volumes, func(v manifest.Volume, a schemas.Attachment) bool { return v.UID == a.UID && v.Path == a.Path }) {
			found.fallback = usable[at.Sequence]
		}
	}
	return found, nil
}

func (c checker) verify(ctx context.Context, layers []string) error {
	for _, id := range layers {
		if _, done := c.verdicts[id]; !done {
			c.verdicts[id] = c.store.Verify(ctx, id)
		}
		if err := c.verdicts[id]; err != nil {
			return err
		}
	}
	return nil
}
