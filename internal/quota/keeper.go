package quota

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const (
	maxAccounts = 1024
	// trusted is how long a namespace that had room is taken to have it still.
	trusted = time.Second
)

// Keeper is one host's access to all quotas. It is safe for concurrent use.
type Keeper struct {
	Log       *events.Log[State]
	stream    streams.Leader
	sandboxes *events.Log[sandbox.State]
	accounts  *lru.Cache[string, *account]
	now       func() time.Time
}

// account saves reading again what has not changed.
type account struct {
	// admitting is held from a count to the append that follows, and guards names.
	admitting sync.Mutex
	names     map[string]tenancy

	mu   sync.Mutex
	view events.View[State]
	read time.Time
}

// known returns the quota as it was last read, and when that was.
func (a *account) known() (events.View[State], time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.view, a.read
}

// NewKeeper returns one that knows nothing yet.
func NewKeeper(js jetstream.JetStream) *Keeper {
	accounts, _ := lru.New[string, *account](maxAccounts) // fails only for a size below one
	return &Keeper{
		Log: events.NewLog(js, Apply), stream: streams.Leader{JS: js, Stream: schemas.LogStream},
		sandboxes: events.NewLog(js, sandbox.Apply), accounts: accounts, now: time.Now,
	}
}

func (k *Keeper) account(namespace string) *account {
	a, ok := k.accounts.Get(namespace)
	if !ok {
		a = &account{view: k.Log.Start(Address(namespace))}
		if earlier, raced, _ := k.accounts.PeekOrAdd(namespace, a); raced {
			a = earlier
		}
	}
	return a
}

func (k *Keeper) fresh(ctx context.Context, a *account) (events.View[State], error) {
	old, _ := a.known()
	asked := time.Now()
	v, err := k.Log.Refresh(ctx, old)
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		if v, err = k.Log.Load(ctx, old.Address()); schemas.CodeOf(err) == schemas.CodeCorrupt {
			err = fmt.Errorf("%w (an operator's `quota set` gets past the damage)", err)
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil && asked.After(a.read) {
		a.view, a.read = v, asked
	}
	return v, err
}

// Append stores e with the data d.
func (k *Keeper) Append(ctx context.Context, v events.View[State], e events.Event, d schemas.QuotaEvent) (err error) {
	if e.Data, err = json.Marshal(d); err == nil {
		_, err = k.Log.Append(ctx, v, e)
	}
	return err
}

// CheckRoom refuses with CodeStorageFull a namespace that has used up its stored bytes.
// A quota that cannot be read refuses nothing.
func (k *Keeper) CheckRoom(ctx context.Context, namespace string) error {
	a := k.account(namespace)
	if v, read := a.known(); time.Since(read) < trusted && !v.State.full() {
		return nil
	}
	if v, err := k.fresh(ctx, a); err == nil && v.State.full() {
		return schemas.Errorf(schemas.CodeStorageFull, "namespace %q stores %v and its quota is %v: remove a sandbox, a checkpoint, a volume or an image",
			namespace, v.State.Stored, v.State.Limits.Stored)
	}
	return nil
}

// Measured logs what a collection has found a namespace to store, if that matters.
func (k *Keeper) Measured(ctx context.Context, namespace string, stored schemas.Size) error {
	for {
		v, err := k.fresh(ctx, k.account(namespace))
		if err == nil && v.State.worthLogging(stored) {
			err = k.Append(ctx, v, events.Event{Type: schemas.EventMeasured}, schemas.QuotaEvent{Stored: &stored})
		}
		if !errors.Is(err, events.ErrConflict) {
			return err
		}
	}
}

// Describe returns a namespace's limits and use.
func (k *Keeper) Describe(ctx context.Context, namespace string) (schemas.Quota, error) {
	a := k.account(namespace)
	a.admitting.Lock()
	defer a.admitting.Unlock()
	v, err := k.fresh(ctx, a)
	if err != nil {
		return schemas.Quota{}, err
	}
	used, err := k.used(ctx, a, v, "")
	return schemas.Quota{Namespace: namespace, Limits: v.State.Limits, Used: used}, err
}
