package service

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sandstate/sandstate/internal/collect"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/store"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

// batch answers a store's batch. One that keeps a snapshot has that pinned until its
// event is in the log.
func (n *Node) batch(ctx context.Context, c *command, req *schemas.StoreBatchRequest) (any, error) {
	i := slices.IndexFunc(req.Writes, func(w schemas.StoreWrite) bool { return w.SnapshotOf != "" })
	if i < 0 {
		return n.stores.Batch(ctx, c.address, req, c.tableCause(), nil)
	}
	if first, err := n.stores.FirstBatch(ctx, c.address, c.tableCause()); first != nil || err != nil {
		return first, err // the sandbox may be gone by now
	}
	of := schemas.Address{Namespace: c.address.Namespace, Kind: schemas.KindSandbox, Name: req.Writes[i].SnapshotOf}
	return n.withPin(ctx, c, of, pinRequest{}, func(p pinned) (any, error) {
		failpoint.Reach("batch-pinned")
		ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
		defer cancel()
		reach := collect.Reach{Store: n.Store}
		err := reach.Snapshot(ctx, p.Snapshot)
		if err = cmp.Or(n.checkPin(ctx, p), err); err != nil {
			return nil, err
		}
		kept := store.Snapshot{Snapshot: p.Snapshot, Spec: p.Spec, Source: p.Origin, Base: p.Base, Objects: reach.IDs()}
		if p.Spec.Env != "" {
			kept.Objects = append(kept.Objects, p.Spec.Env)
		}
		return n.stores.Batch(ctx, c.address, req, c.tableCause(), &kept)
	})
}

// recalled returns the snapshot that a recall asks for.
func (a *attempt) recalled(ctx context.Context) (pinned, error) {
	req := a.request.(*schemas.RecallRequest)
	from := schemas.Address{Namespace: a.address.Namespace, Kind: schemas.KindStore, Name: req.Store}
	kept, err := a.stores.Snapshot(ctx, from, req.Key)
	held := func(ctx context.Context) error {
		now, err := a.stores.Snapshot(ctx, from, req.Key)
		if code := schemas.CodeOf(err); code == schemas.CodeNotFound || code == schemas.CodeConflict || (err == nil && now.Snapshot.Manifest != kept.Snapshot.Manifest) {
			return schemas.Errorf(schemas.CodeInterrupted, "key %.200q changed while its snapshot was being recalled", req.Key)
		}
		return err
	}
	return pinned{Namespace: from.Namespace, Snapshot: kept.Snapshot, Spec: kept.Spec, Origin: kept.Source, Base: kept.Base, held: held}, again(err)
}

// makes reports whether a recall has to make its sandbox, or has begun to.
func (a *attempt) makes() bool { return !a.State.Exists() || a.State.CommandByKey(a.keyHash()) != nil }

func (a *attempt) planRecall(ctx context.Context) (any, error) {
	if !a.makes() {
		req, err := a.adopt(ctx)
		if err != nil {
			return nil, err
		}
		return nil, a.planRollbackTo(ctx, req)
	}
	if made, err := a.planBirth(); made != nil {
		return schemas.Rollback{Sandbox: a.describe()}, nil
	} else if err != nil {
		return nil, err
	}
	p, err := a.recalled(ctx)
	if err != nil {
		return nil, err
	}
	a.needs = new(sandbox.State{Spec: p.Spec, Snapshot: p.Snapshot}.Needs(false))
	return nil, errNeedsHost
}

// recall leaves the reply to the next try, which finds the outcome in the log.
func (a *attempt) recall(ctx context.Context) (any, error) {
	if !a.makes() {
		req, err := a.adopt(ctx)
		if err != nil {
			return nil, err
		}
		return nil, a.rollBackTo(ctx, req)
	}
	p, err := a.recalled(ctx)
	if err == nil {
		_, err = a.spawnFrom(ctx, &spawnRequest{Parent: p})
	}
	return nil, cmp.Or(err, owner.ErrMoved)
}

// adopt makes the snapshot one of the sandbox's checkpoints, and returns the rollback to that.
func (a *attempt) adopt(ctx context.Context) (req schemas.RollbackRequest, _ error) {
	p, err := a.recalled(ctx)
	if err != nil {
		return req, err
	}
	if a.State.Recalled(p.Snapshot) == nil {
		change, err := a.State.Recall(p.Snapshot, p.Spec, p.Base)
		if err == nil {
			err = a.append(ctx, a.cause().Unkeyed(), change)
		}
		if err != nil {
			return req, err
		}
		failpoint.Reach("recalled")
	}
	req = schemas.RollbackRequest{Checkpoint: a.State.Recalled(p.Snapshot).Name, Volumes: a.request.(*schemas.RecallRequest).Volumes}
	// If the key went before the append, a collection may be erasing the layers.
	if err = p.held(ctx); schemas.CodeOf(err) == schemas.CodeInterrupted {
		for left := true; left; {
			change, gone := a.State.RemoveCheckpoint(req.Checkpoint)
			if left = gone == nil && errors.Is(a.append(ctx, a.cause().Unkeyed(), change), owner.ErrMoved); left {
				left = a.look(ctx) == nil
			}
		}
	}
	return req, again(err)
}

func (a *attempt) recallOutcome(ctx context.Context, d schemas.SandboxEvent) (any, error) {
	sequence := a.State.CommandByKey(a.keyHash()).Sequence
	if d.Checkpoint != nil {
		return a.rollbackOutcome(ctx, sequence, d)
	}
	then, err := a.stateAt(ctx, sequence)
	if err == nil && !then.Exists() {
		err = deletedAtBirth(a.address)
	}
	return schemas.Rollback{Sandbox: then.Describe(a.address), Boot: d.Boot}, err
}
