package service

import (
	"cmp"
	"context"

	"github.com/sandstate/sandstate/internal/collect"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/rollback"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// keeping is a command that logs something about a snapshot.
type keeping struct {
	// at names a checkpoint. Otherwise the snapshot is of the present or, with
	// newest, the last that was committed.
	at     string
	newest bool
	check  func(sandbox.State) error
	decide owner.Decide
}

// keeps makes the handler of such a command. The event that it appends has the
// command's key, so the next try finds the outcome there.
func keeps(of func(*attempt) keeping) handler {
	return handler{
		fromLog: func(a *attempt, ctx context.Context) (any, error) { return nil, a.planKeep(ctx, of(a)) },
		onHost:  func(a *attempt, ctx context.Context) (any, error) { return nil, a.keep(ctx, of(a)) },
	}
}

func (a *attempt) planKeep(ctx context.Context, k keeping) error {
	snapshot, err := a.State.Choose(k.at)
	switch err = cmp.Or(a.State.CheckExists(a.address.Name), err, k.check(a.State)); {
	case err != nil:
		return err
	case a.State.Attaching():
		return a.settleVolumes(ctx)
	case a.State.Status == schemas.StateRunning && k.at == "" && !k.newest:
		return errNeedsHost
	}
	return cmp.Or(a.append(ctx, a.cause(), k.decide(a.State, snapshot)), owner.ErrMoved)
}

func (a *attempt) keep(ctx context.Context, k keeping) error {
	_, err := a.run(ctx)
	if err == nil {
		_, err = a.Owner.Checkpoint(ctx, a.address, a.cause(), k.check, k.decide)
	}
	return cmp.Or(err, owner.ErrMoved)
}

func (a *attempt) naming() keeping {
	req := *a.request.(*schemas.CheckpointRequest)
	return keeping{
		check:  func(s sandbox.State) error { return s.CheckName(req.Name) },
		decide: func(s sandbox.State, snapshot schemas.Snapshot) sandbox.Change { return s.Name(req, snapshot) },
	}
}

func (a *attempt) removeCheckpoint(ctx context.Context) (any, error) {
	change, err := a.State.RemoveCheckpoint(a.request.(*schemas.CheckpointRemoveRequest).Checkpoint)
	if err = cmp.Or(a.State.CheckExists(a.address.Name), err); err != nil {
		return nil, err
	}
	return schemas.Empty{}, a.append(ctx, a.cause(), change)
}

func (a *attempt) checkpoints(ctx context.Context) (any, error) {
	s := a.State
	if err := s.CheckExists(a.address.Name); err != nil {
		return nil, err
	}
	list := schemas.CheckpointList{Checkpoints: []schemas.Checkpoint{}}
	needs := map[uint64]map[string]objectstore.Object{}
	for _, c := range s.Checkpoints {
		out, reach := s.DescribeCheckpoint(c), collect.Reach{Store: a.Store}
		if err := reach.Snapshot(ctx, c.Snapshot); schemas.CodeOf(err) == schemas.CodeCorrupt {
			if a.gone(ctx, c) {
				continue
			}
			out.Damage = err.Error()
		} else if err != nil {
			return nil, again(err)
		}
		objects, err := a.catalog.Describe(ctx, reach.IDs())
		if err != nil {
			return nil, again(err)
		}
		needs[c.Sequence] = objects
		for id, o := range objects {
			out.Total += schemas.Size(o.Bytes)
			if _, shared := needs[c.Parent][id]; !shared {
				out.Size += schemas.Size(o.Bytes)
			}
		}
		list.Checkpoints = append(list.Checkpoints, out)
	}
	return list, nil
}

// gone reports whether a checkpoint has been given up since a's view, which
// explains why its objects are missing.
func (a *attempt) gone(ctx context.Context, c *sandbox.Checkpoint) bool {
	v, err := a.views.fresh(ctx, a.address)
	return err == nil && v.State.CheckpointAt(c.Sequence) == nil
}

func (a *attempt) planRollback(ctx context.Context) (any, error) {
	return nil, a.planRollbackTo(ctx, *a.request.(*schemas.RollbackRequest))
}

func (a *attempt) planRollbackTo(ctx context.Context, req schemas.RollbackRequest) error {
	target, err := a.State.FindCheckpoint(req.Checkpoint)
	switch err = cmp.Or(a.State.CheckExists(a.address.Name), err); {
	case err != nil:
		return err
	case a.State.Attaching():
		return a.settleVolumes(ctx)
	case a.State.Status == schemas.StateRunning || a.held():
		return errNeedsHost
	}
	err = a.rollBackAtRest(ctx, req)
	if schemas.CodeOf(err) == schemas.CodeCorrupt && a.gone(ctx, target) {
		return owner.ErrMoved
	}
	return cmp.Or(again(err), owner.ErrMoved)
}

func (a *attempt) rollBackAtRest(ctx context.Context, req schemas.RollbackRequest) error {
	before := a.State
	if err := rollback.Check(ctx, a.Store, before, req); err != nil {
		return err
	}
	if !before.Left() {
		if err := a.append(ctx, a.cause().Unkeyed(), before.Leave(req.Checkpoint, before.Snapshot)); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
	defer cancel()
	to, err := rollback.Plan(ctx, a.Store, tag.Next(a.address, a.Sequence()), a.State, req)
	if err == nil {
		err = a.append(ctx, a.cause(), a.State.RollBack(req.Checkpoint, to, false))
	}
	if err == nil {
		a.evict(ctx, before)
	}
	return err
}

func (a *attempt) rollBack(ctx context.Context) (any, error) {
	return nil, a.rollBackTo(ctx, *a.request.(*schemas.RollbackRequest))
}

func (a *attempt) rollBackTo(ctx context.Context, req schemas.RollbackRequest) error {
	_, err := a.run(ctx)
	if err == nil {
		err = a.Owner.RollBack(ctx, a.address, a.cause(), req)
	}
	return cmp.Or(err, owner.ErrMoved)
}

func (a *attempt) rollbackOutcome(ctx context.Context, sequence uint64, d schemas.SandboxEvent) (any, error) {
	if err := a.awaitRollback(ctx, sequence); err != nil {
		return nil, err
	}
	then, err := a.stateAt(ctx, sequence)
	return schemas.Rollback{Sandbox: then.Describe(a.address), Checkpoint: d.Checkpoint.Name, Undo: d.Undo, Boot: d.Boot}, err
}

// awaitRollback returns once the guest that a rollback has claimed is up, since
// the event comes first.
func (a *attempt) awaitRollback(ctx context.Context, sequence uint64) error {
	s := a.State
	if s.Owner.Epoch == sequence {
		err := a.askRecovery(ctx)
		v, stale := a.views.fresh(ctx, a.address)
		if s = v.State; err != nil || stale != nil {
			return cmp.Or(err, stale)
		}
	}
	if s.LastOwner.Epoch == sequence && (s.Reason == schemas.ReasonStartFailed || s.Reason == schemas.ReasonDamage) {
		return schemas.Errorf(schemas.CodeInterrupted, "the sandbox is rolled back, and was left %s, since %s", s.Status, s.Detail)
	}
	return nil
}
