package owner

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// Caller is the sandbox that makes a call, as its host knows it.
type Caller struct {
	Address schemas.Address
	UID     string
	Epoch   uint64
	Spec    schemas.Spec
}

// Answerer answers a guest's call, which it must not trust. It may take as long as ctx lasts.
type Answerer func(context.Context, Caller, guestproto.Call) guestproto.Answer

// AnswerWith must be called before any sandbox is started.
func (h *Host) AnswerWith(answer Answerer) { h.answer = answer }

// admit has the guest's calls judged by the newest state.
func (a *actor) admit(r *Run) {
	s := a.view.State
	r.caller.Store(&Caller{Address: a.address, UID: s.UID, Epoch: r.epoch, Spec: s.Spec})
}

// relay answers the guest's calls for as long as r lasts. It begins before the guest's
// Init, which may need a drive. epoch is as in that.
func (r *Run) relay(epoch uint64) {
	for attempt, pause := uint64(0), time.Duration(0); wait.For(r.ctx, pause); attempt, pause = attempt+1, min(2*pause+50*time.Millisecond, 5*time.Second) {
		g, ctx := errgroup.WithContext(r.ctx)
		g.SetLimit(guestproto.MaxCalls)
		var idle atomic.Int32
		var work func() error
		work = func() error {
			for x := (guestproto.Exchange{Epoch: epoch, Attempt: attempt}); ; {
				idle.Add(1)
				call, err := r.vm.Guest.Exchange(ctx, x)
				if err != nil {
					return err
				}
				if idle.Add(-1) == 0 {
					g.TryGo(work)
				}
				// The answer to a call that was cut short would be a failure that the guest must not see.
				answer := r.answer(ctx, call)
				if answer.ID, x.Answer = call.ID, &answer; ctx.Err() != nil {
					return ctx.Err()
				}
			}
		}
		if g.Go(work); schemas.CodeOf(g.Wait()) == schemas.CodeIncompatible {
			return
		}
	}
}

func (r *Run) answer(ctx context.Context, call guestproto.Call) guestproto.Answer {
	ask := func() guestproto.Answer { return r.actor.host.answer(ctx, *r.caller.Load(), call) }
	if call.Drive == nil || call.Drive.Slot == nil {
		return ask()
	}
	return guestproto.Answer{Drive: new(r.vm.Stage(ctx, *call.Drive.Slot, func() guestproto.DriveReply { return *ask().Drive }))}
}

func drivesOf(spec schemas.Spec) (drives []guestproto.Drive) {
	for _, d := range spec.Drives {
		drives = append(drives, guestproto.Drive{Name: d.Drive, Path: d.Path})
	}
	return drives
}
