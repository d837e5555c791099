package service

import (
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/collect"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

func (n *Node) listUsage(ctx context.Context, namespace string, req *schemas.PageRequest) (any, error) {
	counts, err := n.names(ctx, namespace, schemas.KindSandbox)
	if err != nil {
		return nil, err
	}
	var list schemas.UsageList
	list.Sandboxes, list.Next, err = page(counts, *req, func(name string) (*schemas.Usage, error) {
		address := schemas.Address{Namespace: namespace, Kind: schemas.KindSandbox, Name: name}
		usage, err := n.usage(ctx, address)
		if err == nil && usage.Damage != "" { // a collection may have taken what the state named a moment ago
			return n.usage(ctx, address)
		}
		return usage, err
	})
	return list, err
}

func (n *Node) usage(ctx context.Context, address schemas.Address) (*schemas.Usage, error) {
	v, damage, err := salvage(ctx, n.Log, address)
	if err != nil {
		return nil, err
	}
	reach := collect.Reach{Store: n.Store}
	if err := reach.Sandbox(ctx, v.State); damaged(err) {
		damage = err.Error()
	} else if err != nil {
		return nil, err
	}
	s, meter := v.State, v.State.Metered(time.Now())
	usage := &schemas.Usage{
		Name: address.Name, UID: s.UID, State: s.Describe(address).State, CPUs: s.Spec.CPUs, Memory: s.Spec.Memory,
		RunningSeconds: meter.Ran.Seconds(), PausedSeconds: meter.Paused.Seconds(), CreatedAt: s.CreatedAt, Damage: damage,
	}
	objects, err := n.catalog.Describe(ctx, reach.IDs())
	own := tag.Of(address)
	for _, o := range objects {
		if t, _ := tag.Parse(o.Owner); t.Aggregate == own && t.Sequence+1 >= s.Born {
			usage.StoredBytes += schemas.Size(o.Bytes)
		} else {
			usage.SharedBytes += schemas.Size(o.Bytes)
		}
	}
	return usage, err
}
