package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// repair checks the whole log and then every byte of the newest snapshot, and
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
	switch {
	case damage == nil:
		return a.describe(), nil
	case schemas.CodeOf(damage) != schemas.CodeCorrupt:
		return nil, damage
	case s.Status == schemas.StateRunning && a.held():
		return nil, schemas.Errorf(schemas.CodeConflict,
			"%v; the sandbox still runs and may hold the only good copy: copy out what you need, then pause it and repair again", damage)
	case a.orphaned():
		return nil, cmp.Or(a.park(ctx, a.cause().Unkeyed(), schemas.ReasonHostLost, ""), owner.ErrMoved)
	}
	if snapshot == nil {
		var err error
		if snapshot, err = a.olderSnapshot(ctx, check); err != nil {
			return nil, err
		} else if snapshot == nil {
			return nil, schemas.Errorf(schemas.CodeCorrupt, "%v; no snapshot of the sandbox is whole, so only `rm` is left", damage)
		}
	}
	if err := a.append(ctx, a.cause(), s.ResetTo(*snapshot, oneLine(damage.Error()))); err != nil {
		return nil, err
	}
	a.evict(ctx, s)
	return a.describe(), nil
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

// olderSnapshot returns the newest usable snapshot of the sandbox, or nil.
func (a *attempt) olderSnapshot(ctx context.Context, check checker) (*schemas.Snapshot, error) {
	for end := a.Sequence(); end > 0; {
		after := end - min(end, protocol.MaxPage)
		page, _, err := a.Log.Read(ctx, a.address, after, int(end-after))
		if err != nil {
			return nil, err
		}
		for _, e := range slices.Backward(page) {
			var data schemas.SandboxEvent
			if json.Unmarshal(e.Data, &data) != nil || data.Snapshot == nil || e.Sequence > end {
				continue
			}
			if data.UID != a.State.UID {
				return nil, nil
			}
			if snapshot, err := check.usable(ctx, *data.Snapshot); snapshot != nil {
				return snapshot, nil
			} else if schemas.CodeOf(err) != schemas.CodeCorrupt {
				return nil, err
			}
		}
		end = after
	}
	return nil, nil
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
