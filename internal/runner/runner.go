// Package runner answers the commands on runs, so that their rules hold for a
// worker in any language.
//
// A run has no owning host. Every decision is a compare-and-set on its log, and a
// worker's epoch is part of what is compared. Hosts do send a run's commands to one
// of their number, which saves conflicts and reads; no safety rests on that.
package runner

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/runlog"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/seal"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	maxHandles = 4096
	// maxWait bounds how long a reply is held back.
	maxWait = time.Minute
	// lookAgain is how often a wait looks for what other hosts have appended.
	lookAgain = time.Second
)

// Config is what a [Runner] works with.
type Config struct {
	Conn       *nats.Conn
	Log        *runlog.Log
	SandboxLog *events.Log[sandbox.State]
	Store      *objectstore.Store
	Host       Host
	Logger     *slog.Logger
}

// Host is what a runner needs of the host that it is part of.
type Host interface {
	// Fenced returns an error while the host must not append.
	Fenced() error
	// Join runs work to its end, or waits for the run of it that has the same name.
	Join(ctx context.Context, name string, work func(context.Context) (any, error)) (any, error)
	// Send has a command on a sandbox answered, wherever that runs, and decodes the reply.
	Send(ctx context.Context, o Order, reply any) error
	// Pin keeps a snapshot of a sandbox from collection while use runs. It holds all
	// that the sandbox has acknowledged.
	Pin(ctx context.Context, o Order, use func(schemas.RunSandbox) error) error
	// Restore makes a sandbox from a snapshot that a run keeps.
	Restore(ctx context.Context, o Order, from schemas.RunSandbox, origin schemas.Origin) error
}

// Command is a request, decoded and normalised.
type Command struct {
	Address schemas.Address
	Verb    string
	Request any
	// Cause has the key of a keyed command, with the request's plain digest.
	Cause sandbox.Cause
}

// Runner is safe for concurrent use.
type Runner struct {
	Config
	vault   *seal.Vault
	indexes *indexes

	mu      sync.Mutex
	handles *lru.Cache[schemas.Address, *handle]
}

// New returns a runner.
func New(cfg Config) *Runner {
	r := &Runner{Config: cfg, vault: seal.NewVault(cfg.Store), indexes: newIndexes(maxIndexed)}
	r.handles, _ = lru.New[schemas.Address, *handle](maxHandles) // fails only for a size below one
	return r
}

// Handle answers a command.
func (r *Runner) Handle(ctx context.Context, c Command) (any, error) {
	j := &job{Runner: r, Command: c, handle: r.handle(c.Address)}
	switch req := c.Request.(type) {
	case *schemas.StartRequest:
		return j.start(ctx, req)
	case *schemas.RunGetRequest:
		return j.get(ctx, req)
	case *schemas.HistoryRequest:
		return j.history(ctx, req)
	case *schemas.PieceRequest:
		return j.piece(ctx, req)
	case *schemas.SignalRequest:
		return j.signal(ctx, req)
	case *schemas.SettleRequest:
		return j.settle(ctx, req)
	case *schemas.RunResumeRequest:
		return j.resume(ctx, req)
	case *schemas.RunForkRequest:
		return j.fork(ctx, req)
	case *schemas.ClaimRequest:
		return j.claim(ctx, req)
	case *schemas.StepRequest:
		return j.step(ctx, req)
	case *schemas.FinishRequest:
		return j.finish(ctx, req)
	case *schemas.PutRequest:
		return j.put(ctx, req)
	case *schemas.ReleaseRequest:
		return j.release(ctx, req)
	case *schemas.CompleteRequest:
		return j.complete(ctx, req)
	case *TickRequest:
		return schemas.Empty{}, j.tick(ctx, req)
	}
	switch c.Verb {
	case schemas.VerbRenew:
		return schemas.Empty{}, j.renew(ctx, c.Request.(*schemas.EpochRequest).Epoch)
	case schemas.VerbCheck:
		return schemas.Empty{}, j.check(ctx, c.Request.(*schemas.EpochRequest).Epoch)
	case schemas.VerbCancel:
		return j.cancel(ctx)
	case schemas.VerbRemove:
		return j.remove(ctx)
	}
	panic("no handler for the verb " + c.Verb)
}

// handle is what this host knows of one run. Several may exist for a moment, which
// costs only conflicts.
type handle struct {
	address schemas.Address
	// lock is held from a look at the log to the append that follows from it.
	lock chan struct{}
	seen atomic.Pointer[sight]
}

// sight is a view, and a channel that is closed when another replaces it.
type sight struct {
	runlog.View
	replaced chan struct{}
}

func (r *Runner) handle(address schemas.Address) *handle {
	r.mu.Lock()
	defer r.mu.Unlock()
	h, ok := r.handles.Get(address)
	if !ok {
		h = &handle{address: address, lock: make(chan struct{}, 1)}
		h.seen.Store(&sight{r.Log.Start(address), make(chan struct{})})
		r.handles.Add(address, h)
	}
	return h
}

// show replaces the view, unless a later one has since old was seen.
func (h *handle) show(old *sight, v runlog.View) {
	for v.Sequence() != old.Sequence() {
		if h.seen.CompareAndSwap(old, &sight{v, make(chan struct{})}) {
			close(old.replaced)
			return
		}
		if old = h.seen.Load(); old.Sequence() > v.Sequence() {
			return
		}
	}
}

// Look returns a run's newest view.
func (r *Runner) Look(ctx context.Context, address schemas.Address) (runlog.View, error) {
	return r.look(ctx, r.handle(address))
}

func (r *Runner) look(ctx context.Context, h *handle) (runlog.View, error) {
	old := h.seen.Load()
	if old.Sequence() > 0 && failpoint.Planted("trust-old-view") {
		return old.View, nil
	}
	v, err := r.Log.Refresh(ctx, old.View)
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		v, err = r.Log.Load(ctx, h.address) // so that every host gives the same verdict
	}
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		h.show(old, v)
		return v, fmt.Errorf("%w (`sandstate run rm` still works)", err)
	} else if err == nil {
		h.show(old, v)
	}
	return v, err
}

// job is one command on its way.
type job struct {
	*Runner
	Command
	handle *handle
}

// await returns the run once until accepts it, or as it is when wait has passed.
func (j *job) await(ctx context.Context, wait time.Duration, until func(run.State) bool) (runlog.View, error) {
	end, again := time.NewTimer(min(wait, maxWait)), time.NewTicker(lookAgain)
	defer end.Stop()
	defer again.Stop()
	for {
		seen := j.handle.seen.Load()
		if until(seen.State) {
			return seen.View, nil
		}
		select {
		case <-ctx.Done():
			return seen.View, ctx.Err()
		case <-end.C:
			return seen.View, nil
		case <-seen.replaced:
		case <-again.C:
			if v, err := j.look(ctx, j.handle); err != nil {
				return v, err
			}
		}
	}
}
