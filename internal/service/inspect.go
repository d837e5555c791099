package service

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

func (n *Node) get(ctx context.Context, address schemas.Address) (any, error) {
	v, err := n.views.load(ctx, address)
	if err != nil {
		return nil, adviseRepair(err)
	}
	return v.State.Describe(address), v.State.CheckExists(address.Name)
}

func (n *Node) listHosts(ctx context.Context) (any, error) {
	err := n.Lease.Peers.Refresh(ctx)
	return schemas.HostList{Hosts: n.Lease.Peers.Hosts()}, err
}

// events also serves what is deleted, whose history stays.
func (n *Node) events(ctx context.Context, address schemas.Address, req *schemas.EventsRequest) (any, error) {
	list, err := n.eventPage(ctx, address, req)
	if err != nil || len(list.Events) > 0 {
		return list, err
	}
	switch last, err := n.lastSequence(ctx, address); {
	case err != nil:
		return nil, err
	case last == 0:
		return nil, schemas.Errorf(schemas.CodeNotFound, "%s %q does not exist", address.Kind, address.Name)
	case last > req.After || n.awaitEvent(ctx, address, req.After, time.Now().Add(min(time.Duration(req.Wait), maxPoll))):
		return n.eventPage(ctx, address, req)
	default:
		return list, nil
	}
}

// lastSequence is that of an aggregate's newest event.
func (n *Node) lastSequence(ctx context.Context, address schemas.Address) (uint64, error) {
	if address.Kind == schemas.KindRun {
		v, err := n.runs.Look(ctx, address)
		return v.Sequence(), err
	} else if isTable(address.Kind) {
		s, err := n.tables.State(ctx, address)
		return s.Sequence, err
	}
	v, err := n.views.fresh(ctx, address)
	return v.Sequence(), adviseRepair(err)
}

func (n *Node) eventPage(ctx context.Context, address schemas.Address, req *schemas.EventsRequest) (schemas.EventList, error) {
	page, more, err := n.Log.Read(ctx, address, req.After, req.Limit)
	list := schemas.EventList{Events: []json.RawMessage{}, Next: req.After, More: more}
	size := 0
	for _, e := range page {
		if size += len(e.JSON()) + 1; size > protocol.MaxBody && len(list.Events) > 0 {
			list.More = true
			break
		}
		list.Events, list.Next = append(list.Events, e.JSON()), e.Sequence
	}
	if address.Kind != schemas.KindSandbox {
		return list, err
	}
	return list, adviseRepair(err)
}
