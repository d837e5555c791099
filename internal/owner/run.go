package owner

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sandstate/sandstate/internal/quota"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/schemas"
)

// guestPatience bounds a call that a healthy guest answers at once.
const guestPatience = 30 * time.Second

// Run is a sandbox running under one claim. Its methods are safe for
// concurrent use, and give [ErrMoved] once it is over.
type Run struct {
	actor   *actor
	epoch   uint64
	ticket  quota.Ticket
	uploads *uploads
	ctx     context.Context
	end     context.CancelCauseFunc
	// vm is set before state is first published.
	vm    *vm.VM
	state atomic.Pointer[sandbox.State]
	// fetching bounds the memory that exited processes' output takes.
	fetching *semaphore.Weighted

	// network is set before state is first published.
	network *runNetwork

	// caller is set before the guest can make a call.
	caller atomic.Pointer[Caller]

	// initializing guards env and drives, which are those of the spec that the guest has.
	initializing *semaphore.Weighted
	env          string
	drives       []schemas.DriveMount
	// checkpointing rises as a checkpoint begins to occupy the guest, and as it ends.
	checkpointing atomic.Uint64

	mu      sync.Mutex
	watches map[string]*watch

	// The rest belongs to the actor.
	steps        []*step
	upload       *upload
	checkpointAt time.Time
	merger       *vm.Merger
	trimmedAt    time.Time
	// startedServices says that its cold boot got as far as that.
	startedServices bool
	// egress is the policy that the network enforces.
	egress schemas.Egress
	// stored is the last snapshot uploaded, for the event that commits it.
	stored *upload
}

// newRun follows this host's claim.
func (a *actor) newRun() *Run {
	s := a.view.State
	r := &Run{
		actor: a, epoch: s.Owner.Epoch, uploads: newUploads(a.address, s.Owner.Epoch),
		fetching: semaphore.NewWeighted(2), initializing: semaphore.NewWeighted(1), watches: map[string]*watch{},
	}
	r.ctx, r.end = context.WithCancelCause(a.host.ctx)
	a.current.Store(r)
	return r
}

// Running returns the run of the given epoch if it serves commands, or nil.
func (h *Host) Running(address schemas.Address, epoch uint64) *Run {
	if a := h.find(address); a != nil {
		if r := a.current.Load(); r != nil && r.epoch == epoch && r.state.Load() != nil && !r.over() {
			return r
		}
	}
	return nil
}

// State returns the newest state that this run has seen committed.
func (r *Run) State() sandbox.State { return *r.state.Load() }

// publish shows s to other goroutines, with a watch on each running process.
func (r *Run) publish(s sandbox.State) {
	for _, p := range s.Running {
		r.watch(p.ID, nil)
	}
	r.state.Store(&s)
}

func (r *Run) over() bool { return r.cause() != nil }

// cause returns why the run is over, or nil.
func (r *Run) cause() error {
	if err := context.Cause(r.ctx); err != nil || r.vm == nil {
		return err
	}
	return context.Cause(r.vm.Context())
}

// endRun ends the current run and its VM, if any.
func (a *actor) endRun() {
	if v := a.detachRun(); v != nil {
		v.Close()
	}
}

// detachRun ends the current run, if any, and returns its VM.
func (a *actor) detachRun() *vm.VM {
	r := a.current.Swap(nil)
	if r == nil {
		return nil
	}
	r.end(ErrMoved)
	if r.upload != nil {
		<-r.upload.done
		r.steps = append(r.steps, r.upload.steps...)
	}
	fail(r.steps, ErrMoved)
	r.steps, r.upload = nil, nil
	return r.vm
}

// call makes a call to the guest that ends with ctx, with the run, or when the
// guest has had patience more than wait to answer.
func call[T any](ctx context.Context, r *Run, wait time.Duration, f func(context.Context) (T, error)) (T, error) {
	ctx, cancel := r.actor.host.Lease.WithTimeout(ctx, wait+guestPatience, vm.ErrHung)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	value, err := f(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return value, r.translate(err)
}

// tell is call for what has no result.
func tell(ctx context.Context, r *Run, f func(context.Context) error) error {
	_, err := call(ctx, r, 0, func(ctx context.Context) (struct{}, error) { return struct{}{}, f(ctx) })
	return err
}

// translate hides the errors that are only symptoms of the run's end.
func (r *Run) translate(err error) error {
	if err != nil && r.over() {
		return ErrMoved
	}
	return err
}

// onActor runs op on the actor if r is still its run.
func onActor[T any](ctx context.Context, r *Run, op func(*actor) (T, error)) (T, error) {
	return do(ctx, r.actor.host, r.actor.address, func(a *actor) (value T, err error) {
		if a.current.Load() != r || r.over() {
			return value, ErrMoved
		}
		return op(a)
	})
}
