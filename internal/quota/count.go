package quota

import (
	"context"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// width is how many logs a count reads at once.
const width = 16

// used adds up all of a namespace but one sandbox. The caller holds a.admitting.
func (k *Keeper) used(ctx context.Context, a *account, v events.View[State], except string) (schemas.Amounts, error) {
	// An admission that lapses during the count may belong to a claim that the count has missed.
	began := k.now()
	if err := k.count(ctx, v.Address().Name, a); err != nil {
		return schemas.Amounts{}, err
	}
	return v.State.used(a.names, except, began), nil
}

// count reads into a.names every sandbox whose log has grown. What it has read before
// an error is kept, so that the next count has less to do.
func (k *Keeper) count(ctx context.Context, namespace string, a *account) error {
	counts, err := k.stream.Counts(ctx, schemas.Address{Namespace: namespace, Kind: schemas.KindSandbox, Name: "*"}.LogSubject())
	if err != nil {
		return err
	}
	known := a.names
	a.names = make(map[string]tenancy, len(counts))
	var mu sync.Mutex
	keep := func(name string, t tenancy) {
		mu.Lock()
		defer mu.Unlock()
		a.names[name] = t
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(width)
	for subject, messages := range counts {
		name := subject[strings.LastIndexByte(subject, '.')+1:]
		if t := known[name]; t.messages == messages {
			keep(name, t)
			continue
		}
		g.Go(func() error {
			t, err := k.tenancyOf(ctx, schemas.Address{Namespace: namespace, Kind: schemas.KindSandbox, Name: name}, messages)
			if err == nil {
				keep(name, t)
			}
			return err
		})
	}
	return g.Wait()
}

// tenancyOf takes a log that it cannot read whole for a sandbox, whose VM may well run on.
func (k *Keeper) tenancyOf(ctx context.Context, address schemas.Address, messages uint64) (t tenancy, err error) {
	v, err := k.sandboxes.Load(ctx, address)
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		v, _, err = k.sandboxes.Salvage(ctx, address)
		t.exists = true
	} else if err == nil {
		t = tenancy{messages: messages, sequence: v.Sequence(), exists: v.State.Exists()}
	}
	if schemas.CodeOf(err) == schemas.CodeIncompatible {
		return tenancy{exists: true}, nil
	}
	if v.State.TakesMemory() {
		t.memory = v.State.Spec.Memory
	}
	return t, err
}
