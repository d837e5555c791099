// Package owner runs the sandboxes that one host incarnation has claimed.
//
// Each has one goroutine, its actor, which alone appends to its log, starts
// and freezes its VM, and orders its snapshots. Whatever only talks to the
// guest, such as moving output and files, goes through a [Run] and bypasses the
// actor. Callers route commands and look up idempotency keys; whenever the
// state turns out not to be what they saw, they get [ErrMoved] and look again.
package owner

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/network"
	"github.com/sandstate/sandstate/internal/quota"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// ErrMoved means that the command has to be looked at afresh: the sandbox has
// another state or owner by now, or the command's key has been used.
var ErrMoved = errors.New("the sandbox has moved on")

// Config is what a [Host] works with.
type Config struct {
	Log      *events.Log[sandbox.State]
	Store    *objectstore.Store
	Volumes  *attach.Logs
	Launcher *vm.Launcher
	Lease    *lease.Lease
	Quotas   *quota.Keeper
	// Interval is the most time between the checkpoints of a running sandbox.
	Interval time.Duration
	// KeepFrozen is how long a paused sandbox's VM waits for a resume, unless its
	// memory is needed or Scarce reports that the machine is short of it.
	KeepFrozen time.Duration
	Scarce     func() bool
	Network    network.Config
	Logger     *slog.Logger
}

// Host holds the actors of one incarnation. They end with its lease.
type Host struct {
	Config
	self   schemas.Host
	answer Answerer

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	freezer freezer

	mu     sync.Mutex
	actors map[schemas.Address]*actor
}

// NewHost returns a host with no sandboxes.
func NewHost(cfg Config) *Host {
	h := &Host{Config: cfg, self: cfg.Lease.Host(), actors: map[schemas.Address]*actor{}}
	h.ctx, h.cancel = context.WithCancel(cfg.Lease.Context())
	h.running.Go(h.relieve)
	return h
}

// Close kills every VM, appending nothing, and waits until they have gone.
func (h *Host) Close() {
	h.mu.Lock()
	h.cancel()
	h.mu.Unlock()
	h.running.Wait()
}

// do runs op on the sandbox's actor. ctx ends only the wait: once op has begun
// it runs to its end, so that no caller can leave a sandbox half way.
func do[T any](ctx context.Context, h *Host, address schemas.Address, op func(*actor) (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	var zero T
	a := h.enter(address)
	if a == nil {
		return zero, ErrMoved
	}
	defer h.leave(a)
	done := make(chan result, 1)
	select {
	case a.inbox <- func() {
		value, err := op(a)
		a.settle()
		done <- result{value, err}
	}:
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	case <-h.ctx.Done():
		return zero, ErrMoved
	}
	select {
	case r := <-done:
		if r.err != nil && h.ctx.Err() != nil {
			return zero, ErrMoved
		}
		return r.value, r.err
	case <-ctx.Done():
		return zero, context.Cause(ctx)
	}
}

// enter finds or starts an actor, and keeps it from retiring until leave.
func (h *Host) enter(address schemas.Address) *actor {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() != nil {
		return nil
	}
	a := h.actors[address]
	if a == nil {
		a = newActor(h, address)
		h.actors[address] = a
		h.running.Go(a.loop)
	}
	a.callers++
	return a
}

func (h *Host) leave(a *actor) {
	h.mu.Lock()
	a.callers--
	h.mu.Unlock()
	a.nudge()
}

// retire removes an idle actor unless someone is about to call it.
func (h *Host) retire(a *actor) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if a.callers == 0 {
		delete(h.actors, a.address)
	}
	return a.callers == 0
}

func (h *Host) find(address schemas.Address) *actor {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.actors[address]
}

// Evict ends the VM, running or frozen, for which s shows that this host has no
// more use. It does not wait behind whatever the actor is doing, so it works
// on a guest that hangs.
func (h *Host) Evict(ctx context.Context, address schemas.Address, s sandbox.State) error {
	a := h.find(address)
	if a == nil {
		return nil
	}
	if r := a.current.Load(); r != nil && s.Sequence >= r.epoch && s.Owner.Epoch != r.epoch {
		r.end(ErrMoved)
	}
	_, err := do(ctx, h, address, func(a *actor) (struct{}, error) { return struct{}{}, a.refresh() })
	return err
}

// PauseAll pauses every sandbox, for a host that is stopping and so takes no
// new ones. Each failure is logged, and tried again while it may pass.
func (h *Host) PauseAll(ctx context.Context) error {
	h.mu.Lock()
	addresses := slices.Collect(maps.Keys(h.actors))
	h.mu.Unlock()
	var g errgroup.Group
	g.SetLimit(8)
	for _, address := range addresses {
		g.Go(func() error {
			for {
				_, err := h.Pause(ctx, address, sandbox.Cause{}, schemas.ReasonHostShutdown)
				if err == nil || errors.Is(err, ErrMoved) {
					return nil
				}
				h.Logger.Error("pause failed", "sandbox", address.Key(), "error", err)
				if schemas.CodeOf(err) != schemas.CodeUnavailable || !wait.For(ctx, time.Second) {
					return err
				}
			}
		})
	}
	return g.Wait()
}
