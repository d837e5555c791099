package owner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// ownFailure describes the loss of a VM under this host.
func (a *actor) ownFailure() sandbox.Failure {
	return sandbox.Failure{Reason: schemas.ReasonVMLost, Host: a.host.self.Name, LastAlive: cmp.Or(a.lostAt, time.Now().UTC())}
}

// recover carries on a running sandbox whose VM is gone, from its newest
// snapshot. One that cannot be restored is parked, never served older state.
func (a *actor) recover(cause sandbox.Cause, failure sandbox.Failure) (*Run, error) {
	s, self, loss := a.view.State, a.host.Lease.Host(), a.loss
	a.loss = nil
	change := s.Recover(failure, self.Name, self.Incarnation)
	switch {
	case a.mine() && schemas.CodeOf(loss) == schemas.CodeCorrupt:
		change = s.Park(failure, schemas.ReasonDamage, loss.Error())
	case a.mine() && self.State != schemas.HostAlive:
		change = s.Park(failure, schemas.ReasonHostShutdown, "")
	}
	if change.Type != schemas.EventClaimed {
		return nil, cmp.Or(a.append(cause, change), ErrMoved)
	}
	r, err := a.claim(s.Needs(false), cause, change)
	if err != nil {
		return nil, err
	}
	if err = a.bringUp(r, !s.Snapshot.Memory); err == nil {
		err = a.commit(r, cause, sandbox.State.Recovered)
	}
	if err != nil {
		reason, detail := failureOf(err)
		a.undo(r, cause, func(s sandbox.State) sandbox.Change { return s.Park(failure, reason, detail) })
		return nil, err
	}
	a.serve(r)
	return r, nil
}

// reconcile makes the restored guest's processes agree with the log.
func (a *actor) reconcile(r *Run) {
	s := a.view.State
	for _, p := range s.Running {
		if (p.Retry || p.Restart) && !s.Holds(p) {
			if spec, ok := a.specOf(r, p); ok {
				r.launch(p.ID, spec)
			}
		}
	}
	// The log may have ended a process since the snapshot. If it still runs
	// there, its end has been reported as lost, and nothing could reach it.
	if !s.Snapshot.Memory || (len(s.Ended) == 0 && s.Base == 0) {
		return
	}
	known, err := call(r.ctx, r, 0, r.vm.Guest.Processes)
	for _, p := range known {
		logged := s.Process(p.ID)
		// One that the log neither has nor can have forgotten was lost to damage, and runs on.
		if spared := logged == nil && !p.Exited && len(s.Ended) < sandbox.MaxEnded; !spared && !slices.Contains(s.Running, logged) {
			err = errors.Join(err, r.forget(p.ID))
		}
	}
	if err != nil && !r.over() {
		a.logger.Warn("could not clear ended processes from the guest", "error", err)
	}
}

// specOf loads what it takes to start a process again. If that fails, its watch
// finds it missing and ends it as interrupted.
func (a *actor) specOf(r *Run, p *sandbox.Process) (guestproto.Spec, bool) {
	ctx, cancel := a.host.Lease.WithTimeout(r.ctx, loadPatience, nil)
	defer cancel()
	var request record.Request
	err := persist(ctx, func() (err error) {
		request, err = record.GetRequest(ctx, a.host.Store, p.Key.Record)
		return err
	})
	if err != nil || request.Exec == nil {
		a.logger.Error("could not start a lost process again", "process", p.ID, "error", err)
		return guestproto.Spec{}, false
	}
	request.Exec.ID = p.ID
	return *request.Exec, true
}

// launch starts a logged process in the guest. It runs on the actor, so every
// snapshot holds all the processes that were logged before it.
func (r *Run) launch(id string, spec guestproto.Spec) {
	spec.ID = id
	start := func(ctx context.Context) error { return r.vm.Guest.Start(ctx, spec) }
	if tell(r.ctx, r, start) == nil {
		start = nil
	}
	r.watch(id, start)
}

func (r *Run) forget(id string) error {
	return tell(r.ctx, r, func(ctx context.Context) error { return r.vm.Guest.Forget(ctx, id) })
}
