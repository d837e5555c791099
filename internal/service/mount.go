package service

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

// releasePatience is how long a reply waits for volumes to be handed back. The
// next use of a volume, or the next collection, finishes what is left.
const releasePatience = 10 * time.Second

// growRequest is the body of verbGrowVolume.
type growRequest struct {
	Volume string       `json:"volume"`
	UID    string       `json:"uid"`
	Size   schemas.Size `json:"size"`
}

// checkSettled fails unless the volumes of a sandbox at rest may be changed now.
func (a *attempt) checkSettled() error {
	switch s := a.State; {
	case a.held():
		return owner.ErrMoved // it is being started
	case s.Attaching() && s.LastOwner == (sandbox.Owner{}):
		return schemas.Errorf(schemas.CodeConflict, "the creation of sandbox %q was cut short: `sandstate resume %[1]s` finishes it", a.address.Name)
	}
	return nil
}

// settleVolumes finishes or undoes an attach that another command has begun. It
// always returns an error, which is [owner.ErrMoved] if all went well.
func (a *attempt) settleVolumes(ctx context.Context) error {
	err := a.confirmVolumes(ctx, a.cause().Unkeyed())
	if _, refused := errors.AsType[*attach.Refusal](err); refused || err == nil {
		return owner.ErrMoved
	}
	return err
}

// confirmVolumes takes the volumes that the sandbox has asked for. If one cannot
// be had, it withdraws that request and returns the *[attach.Refusal].
func (a *attempt) confirmVolumes(ctx context.Context, cause sandbox.Cause) error {
	if err := a.checkSettled(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
	defer cancel()
	id, err := a.Volumes.Take(ctx, a.address, a.State, cause, tag.Next(a.address, a.Sequence()))
	if refusal, refused := errors.AsType[*attach.Refusal](err); refused {
		if err := a.append(ctx, cause.Unkeyed(), a.State.DetachVolume(refusal.Attachment, "", refusal.Error())); err != nil {
			return err
		}
		a.release(ctx)
		return refusal
	} else if err != nil {
		return a.unlessStale(ctx, err)
	}
	err = a.append(ctx, cause, a.State.ConfirmVolumes(id))
	failpoint.Reach("volume-confirmed")
	return err
}

// unlessStale has the command tried again if the log has moved on, since what
// looks like damage may then be a collection.
func (a *attempt) unlessStale(ctx context.Context, err error) error {
	if v, failed := a.views.fresh(ctx, a.address); failed == nil && v.Sequence() != a.Sequence() {
		return owner.ErrMoved
	}
	return again(err)
}

func (a *attempt) attachVolume(ctx context.Context) (any, error) {
	mount := *a.request.(*schemas.Mount)
	has, found := a.State.Attachment(mount.Volume)
	switch {
	case found && !has.Pending && has.Mount == mount:
		return a.describe(), nil
	case found && !has.Pending:
		return nil, schemas.Errorf(schemas.CodeConflict, "volume %q is attached to sandbox %q already, at %s", mount.Volume, a.address.Name, has.Path)
	}
	if err := cmp.Or(a.State.CheckStopped(a.address.Name), a.checkSettled(), protocol.CheckShared(a.State.Spec, mount)); err != nil {
		return nil, err
	}
	if has.Mount != mount {
		if a.State.Attaching() {
			return nil, a.settleVolumes(ctx)
		}
		uid, err := a.available(ctx, mount.Volume)
		if err != nil {
			return nil, again(err)
		}
		change, err := a.State.RequestVolume(mount, uid, protocol.MaxVolumes)
		if err == nil {
			err = a.append(ctx, a.cause().Unkeyed(), change)
		}
		if err != nil {
			return nil, err
		}
	}
	err := a.confirmVolumes(ctx, a.cause())
	return a.describe(), err
}

// changeStopped commits a change to the manifest of a stopped sandbox. decide
// stores the new one under the tag that it is given.
func (a *attempt) changeStopped(ctx context.Context, decide func(ctx context.Context, owner string) (sandbox.Change, error)) error {
	if err := cmp.Or(a.State.CheckStopped(a.address.Name), a.checkSettled()); err != nil {
		return err
	}
	if a.State.Attaching() {
		return a.settleVolumes(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
	defer cancel()
	change, err := decide(ctx, tag.Next(a.address, a.Sequence()))
	if err != nil {
		return a.unlessStale(ctx, err)
	}
	return a.append(ctx, a.cause(), change)
}

func (a *attempt) detachVolume(ctx context.Context) (any, error) {
	name := a.request.(*schemas.DetachRequest).Volume
	has, found := a.State.Attachment(name)
	if !found {
		return nil, cmp.Or(a.State.CheckExists(a.address.Name), schemas.Errorf(schemas.CodeNotFound, "sandbox %q has no volume %q", a.address.Name, name))
	}
	err := a.changeStopped(ctx, func(ctx context.Context, owner string) (sandbox.Change, error) {
		id, err := a.Volumes.Without(ctx, a.State, has, owner)
		return a.State.DetachVolume(has, id, ""), err
	})
	if err == nil {
		a.release(ctx)
	}
	return a.describe(), err
}

// growVolume is the holder's part in growing a volume. It gives errReleased if
// the sandbox is not that any more.
func (a *attempt) growVolume(ctx context.Context) (any, error) {
	req := a.request.(*growRequest)
	has, _ := a.State.Attachment(req.Volume)
	if has.UID != req.UID {
		return nil, errReleased
	}
	return nil, a.changeStopped(ctx, func(ctx context.Context, owner string) (sandbox.Change, error) {
		id, err := a.Volumes.Grown(ctx, a.State, has, req.Size, owner)
		return a.State.GrowVolume(has, id), err
	})
}

var errReleased = errors.New("the sandbox has given up the volume")

// release hands back the volumes that the sandbox has given up.
func (a *attempt) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, releasePatience)
	defer cancel()
	if err := a.Volumes.Release(ctx, a.address, a.cause()); err != nil && a.ctx.Err() == nil {
		a.Logger.Warn("could not release a volume", "sandbox", a.address.Key(), "error", err)
	}
}
