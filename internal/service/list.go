package service

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// maxScan bounds the names that one page looks at, deleted ones included.
	maxScan = 8192
	// scanWidth is how many are read at once.
	scanWidth = 32
)

// list takes its names from the log, so it needs no projector and misses
// nothing that has been acknowledged.
func (n *Node) list(ctx context.Context, namespace string, req *schemas.ListRequest) (any, error) {
	all := schemas.Address{Namespace: namespace, Kind: schemas.KindSandbox, Name: "*"}
	counts, err := streams.Leader{JS: n.JS, Stream: schemas.LogStream}.Counts(ctx, all.LogSubject())
	if err != nil {
		return nil, err
	}
	prefix := strings.TrimSuffix(all.LogSubject(), "*")
	subjects := slices.DeleteFunc(slices.Sorted(maps.Keys(counts)), func(subject string) bool { return subject <= prefix+req.After })
	page := schemas.SandboxList{Sandboxes: []schemas.Sandbox{}}
	size, scanned := 0, 0
	for batch := range slices.Chunk(subjects, scanWidth) {
		found := make([]schemas.Sandbox, len(batch))
		var g errgroup.Group
		for i, subject := range batch {
			address := all
			address.Name = strings.TrimPrefix(subject, prefix)
			g.Go(func() (err error) {
				found[i], err = n.summary(ctx, address, counts[subject])
				return err
			})
		}
		if err := g.Wait(); err != nil {
			return nil, err
		}
		for _, s := range found {
			if matches(s, req.Labels) {
				data, err := protocol.Marshal(s)
				if err != nil {
					return nil, err
				}
				if size += len(data) + 1; size > protocol.MaxBody || len(page.Sandboxes) == req.Limit {
					return page, nil
				}
				page.Sandboxes = append(page.Sandboxes, s)
			}
			page.Next = s.Name
		}
		if scanned += len(batch); scanned >= maxScan && scanned < len(subjects) {
			return page, nil
		}
	}
	page.Next = ""
	return page, nil
}

func matches(s schemas.Sandbox, labels map[string]string) bool {
	for key, want := range labels {
		if have, ok := s.Labels[key]; !ok || have != want {
			return false
		}
	}
	return s.State != schemas.StateDeleted || s.Damage != ""
}

// summary takes the projector's word if that has seen all count events.
func (n *Node) summary(ctx context.Context, address schemas.Address, count uint64) (schemas.Sandbox, error) {
	var s schemas.Sandbox
	bucket := streams.Leader{JS: n.JS, Stream: "KV_" + schemas.SandboxBucket}
	m, _ := bucket.Last(ctx, "$KV."+schemas.SandboxBucket+"."+address.Key()) // without it, the log answers
	if m != nil && json.Unmarshal(m.Data, &s) == nil && s.Sequence == count && s.Name == address.Name && s.Damage == "" {
		return s, nil
	}
	v, err := n.Log.Load(ctx, address)
	var damage string
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		v, damage, err = n.Log.Salvage(ctx, address)
	}
	if schemas.CodeOf(err) == schemas.CodeIncompatible {
		damage, err = err.Error(), nil
	}
	s = v.State.Describe(address)
	s.Damage = damage
	return s, err
}
