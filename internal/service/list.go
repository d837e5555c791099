package service

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// maxScan bounds the names that one page looks at, deleted ones included.
	maxScan = 8192
	// scanWidth is how many are read at once.
	scanWidth = 32
	// scanPatience ends a page before its caller asks another host for it.
	scanPatience = 2 * time.Second
)

// names gives the number of events of each aggregate of a kind. Lists take their
// names from the log, so they need no projector and miss nothing acknowledged.
func (n *Node) names(ctx context.Context, namespace, kind string) (map[string]uint64, error) {
	all := schemas.Address{Namespace: namespace, Kind: kind, Name: "*"}.LogSubject()
	counts, err := streams.Leader{JS: n.JS, Stream: schemas.LogStream}.Counts(ctx, all)
	names := make(map[string]uint64, len(counts))
	for subject, count := range counts {
		names[strings.TrimPrefix(subject, strings.TrimSuffix(all, "*"))] = count
	}
	return names, err
}

// page loads one page of names, in order. load returns nil to leave one out.
func page[T any](counts map[string]uint64, req schemas.PageRequest, load func(name string) (*T, error)) (items []T, next string, err error) {
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(counts)), func(name string) bool { return name <= req.After })
	items = []T{}
	size, scanned, began := 0, 0, time.Now()
	for batch := range slices.Chunk(names, scanWidth) {
		found := make([]*T, len(batch))
		var g errgroup.Group
		for i, name := range batch {
			g.Go(func() (err error) {
				found[i], err = load(name)
				return err
			})
		}
		if err := g.Wait(); err != nil {
			return nil, "", err
		}
		for i, item := range found {
			if item != nil {
				data, err := protocol.Marshal(item)
				if err != nil {
					return nil, "", err
				}
				if size += len(data) + 1; size > protocol.MaxBody || len(items) == req.Limit {
					return items, next, nil
				}
				items = append(items, *item)
			}
			next = batch[i]
		}
		if scanned += len(batch); scanned < len(names) && (scanned >= maxScan || time.Since(began) > scanPatience) {
			return items, next, nil
		}
	}
	return items, "", nil
}

func (n *Node) listSandboxes(ctx context.Context, namespace string, req *schemas.ListRequest) (any, error) {
	counts, err := n.names(ctx, namespace, schemas.KindSandbox)
	if err != nil {
		return nil, err
	}
	var list schemas.SandboxList
	list.Sandboxes, list.Next, err = page(counts, schemas.PageRequest{After: req.After, Limit: req.Limit}, func(name string) (*schemas.Sandbox, error) {
		s, err := n.summary(ctx, schemas.Address{Namespace: namespace, Kind: schemas.KindSandbox, Name: name}, counts[name])
		if err != nil || !hasLabels(s.Labels, req.Labels) || (s.State == schemas.StateDeleted && s.Damage == "") {
			return nil, err
		}
		return &s, nil
	})
	return list, err
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, want := range wanted {
		if have, ok := labels[key]; !ok || have != want {
			return false
		}
	}
	return true
}

// projected reads an aggregate's value in a KV bucket. Without it, the log answers.
func (n *Node) projected(ctx context.Context, bucket string, address schemas.Address, into any) bool {
	m, _ := streams.Leader{JS: n.JS, Stream: "KV_" + bucket}.Last(ctx, "$KV."+bucket+"."+address.Key())
	return m != nil && json.Unmarshal(m.Data, into) == nil
}

// summary takes the projector's word if that has seen all count events.
func (n *Node) summary(ctx context.Context, address schemas.Address, count uint64) (schemas.Sandbox, error) {
	var s schemas.Sandbox
	if n.projected(ctx, schemas.SandboxBucket, address, &s) && s.Sequence == count && s.Name == address.Name && s.Damage == "" {
		return s, nil
	}
	v, damage, err := salvage(ctx, n.Log, address)
	s = v.State.Describe(address)
	s.Damage = damage
	return s, err
}

// salvage reads as much of an aggregate as it can, and says why that is not all.
func salvage[S any](ctx context.Context, log *events.Log[S], address schemas.Address) (v events.View[S], damage string, err error) {
	if v, err = log.Load(ctx, address); schemas.CodeOf(err) == schemas.CodeCorrupt {
		v, damage, err = log.Salvage(ctx, address)
	}
	if damaged(err) {
		return v, err.Error(), nil
	}
	return v, damage, err
}

// damaged reports whether err is something for a list to show, and carry on.
func damaged(err error) bool {
	return schemas.CodeOf(err) == schemas.CodeCorrupt || schemas.CodeOf(err) == schemas.CodeIncompatible
}
