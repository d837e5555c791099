package service

import (
	"cmp"
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// evictPatience is how long a reply waits for an old owner to free its VM.
	evictPatience = 5 * time.Second
	// flushPatience is how long an rm waits for the volumes to be saved.
	flushPatience = 5 * time.Minute
)

func (a *attempt) planPause(ctx context.Context) (any, error) {
	err := a.State.CheckExists(a.address.Name)
	switch {
	case err != nil:
	case a.orphaned():
		err = a.park(ctx, a.cause(), schemas.ReasonRequested, "")
	case a.State.Status == schemas.StateRunning, a.State.Destination != "" && a.held():
		err = errNeedsHost
	case a.State.Destination != "":
		err = a.append(ctx, a.cause(), a.State.Stay(schemas.ReasonRequested, ""))
	}
	return a.describe(), err
}

func (a *attempt) pause(ctx context.Context) (any, error) {
	if _, err := a.run(ctx); err != nil {
		return nil, err
	}
	s, err := a.Owner.Pause(ctx, a.address, a.cause(), schemas.ReasonRequested)
	return s.Describe(a.address), err
}

func (a *attempt) planStop(ctx context.Context) (any, error) {
	before := a.State
	err := before.CheckExists(a.address.Name)
	switch {
	case err != nil:
	case a.orphaned():
		err = cmp.Or(a.park(ctx, a.cause().Unkeyed(), schemas.ReasonHostLost, ""), owner.ErrMoved)
	case before.Status == schemas.StateRunning:
		err = errNeedsHost
	case before.Status == schemas.StatePaused:
		if err = a.append(ctx, a.cause(), before.Stop(nil)); err == nil {
			a.evict(ctx, before)
		}
	}
	return a.describe(), err
}

func (a *attempt) stop(ctx context.Context) (any, error) {
	if _, err := a.run(ctx); err != nil {
		return nil, err
	}
	s, err := a.Owner.Stop(ctx, a.address, a.cause())
	return s.Describe(a.address), err
}

func (a *attempt) planResume(ctx context.Context) (any, error) {
	req := a.request.(*schemas.ResumeRequest)
	if a.orphaned() && req.Cold {
		return nil, cmp.Or(a.park(ctx, a.cause().Unkeyed(), schemas.ReasonHostLost, ""), owner.ErrMoved)
	}
	needs := a.State.Needs(req.Cold)
	needs.Host, a.needs = req.Host, &needs
	return a.needGuest(ctx)
}

func (a *attempt) resume(ctx context.Context) (any, error) {
	r, err := a.start(ctx, a.cause(), schemas.ReasonRequested, a.request.(*schemas.ResumeRequest).Cold)
	if err != nil {
		return nil, err
	}
	return r.State().Describe(a.address), nil
}

// remove depends on nothing but the log, so it always works. It does first try to
// stop a sandbox that has volumes, which would lose their latest writes.
func (a *attempt) remove(ctx context.Context) (any, error) {
	before, detail := a.State, ""
	if before.Status == schemas.StateRunning && len(before.Spec.Volumes) > 0 && a.damage == "" {
		if !a.flushed {
			a.flushed = true
			return nil, cmp.Or(a.flush(ctx), owner.ErrMoved)
		}
		detail = "it could not be stopped first, so its volumes are as in its last snapshot"
	} else if len(before.Spec.Volumes) > 0 && before.Snapshot.Unsynced {
		detail = "its guest did not sync for its last snapshot, so its volumes may lack their latest writes"
	}
	change := before.Delete(schemas.ReasonRequested, detail)
	if a.damage != "" {
		change = before.ResetDeleted(a.damage)
	} else if err := before.CheckExists(a.address.Name); err != nil {
		return nil, err
	}
	if err := a.append(ctx, a.cause(), change); err != nil {
		return nil, err
	}
	a.evict(ctx, before)
	if len(before.Spec.Volumes) > 0 {
		a.release(ctx)
	}
	return a.describe(), nil
}

// flush stops the sandbox if it can. Every copy of an rm joins the same stop.
func (a *attempt) flush(ctx context.Context) error {
	stop, err := a.follow(a.address, schemas.VerbStop, "before rm "+a.keyHash(), &schemas.Empty{})
	if err != nil {
		return err
	}
	patient, cancel := context.WithTimeout(ctx, flushPatience)
	defer cancel()
	if _, err := a.route(patient, stop); err != nil {
		a.Logger.Warn("could not stop a sandbox before removing it", "sandbox", a.address.Key(), "error", err)
	}
	return ctx.Err()
}

// evict tells the hosts that may have a VM of s that the log has moved on. One
// that does not hear it finds out at its next checkpoint.
func (a *attempt) evict(ctx context.Context, s sandbox.State) {
	ctx, cancel := context.WithTimeout(ctx, evictPatience)
	defer cancel()
	for o := range map[sandbox.Owner]bool{s.Owner: true, s.LastOwner: true} {
		switch o.Incarnation {
		case "":
		case a.self.Incarnation:
			_ = a.evictHere(ctx, a.address)
		default:
			_, _ = a.forward(ctx, schemas.Host{Name: o.Host, Incarnation: o.Incarnation}, &command{address: a.address, verb: verbEvict})
		}
	}
}

func (n *Node) evictHere(ctx context.Context, address schemas.Address) error {
	v, err := n.views.fresh(ctx, address)
	if err != nil {
		return err
	}
	return n.Owner.Evict(ctx, address, v.State)
}
