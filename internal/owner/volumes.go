package owner

import (
	"errors"

	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/sandbox"
)

// takeVolumes settles the volumes that a claimed sandbox has asked for. One that
// cannot be had fails a first start. Later it belongs to an attach that was never
// acknowledged, which is undone.
func (a *actor) takeVolumes(r *Run, cause sandbox.Cause) error {
	if !a.view.State.Attaching() {
		return nil
	}
	ctx, cancel := a.host.Lease.WithTimeout(r.ctx, loadPatience, nil)
	defer cancel()
	owner, done := r.uploads.begin()
	defer done()
	for cause = cause.Unkeyed(); a.view.State.Attaching(); {
		var id string
		err := persist(ctx, func() (err error) {
			id, err = a.host.Volumes.Take(ctx, a.address, a.view.State, cause, owner)
			return err
		})
		refusal, refused := errors.AsType[*attach.Refusal](err)
		switch {
		case err == nil:
			err = a.commit(r, cause, func(s sandbox.State) sandbox.Change { return s.ConfirmVolumes(id) })
			failpoint.Reach("volume-confirmed")
		case refused && !firstStart(a.view.State):
			err = a.commit(r, cause, func(s sandbox.State) sandbox.Change { return s.DetachVolume(refusal.Attachment, "", refusal.Error()) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func firstStart(s sandbox.State) bool { return s.LastOwner == sandbox.Owner{} }
