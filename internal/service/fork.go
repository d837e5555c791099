package service

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// forkWidth is how many children are started at once.
	forkWidth = 8
	// maxChildError bounds what the log keeps of each child's error.
	maxChildError = 1 << 10
	// maxClones bounds the search for a clone's name.
	maxClones = 1000
)

// spawnRequest is the body of verbSpawn, which makes one child.
type spawnRequest struct {
	Parent pinned            `json:"parent"`
	Labels map[string]string `json:"labels,omitempty"`
	Host   string            `json:"host,omitempty"`
}

func (a *attempt) forking() keeping {
	req := *a.request.(*schemas.ForkRequest)
	return keeping{
		at: req.At,
		check: func(s sandbox.State) error {
			return cmp.Or(s.CheckPin(), protocol.CheckLabels(sandbox.Edit(s.Spec.Labels, req.Labels, nil)))
		},
		decide: func(s sandbox.State, snapshot schemas.Snapshot) sandbox.Change { return s.StartFork(req, snapshot) },
	}
}

// driveFork makes the children of the fork that an event began. Each has a key
// made from that event, so any host can carry on where another has stopped.
func (a *attempt) driveFork(ctx context.Context, started uint64) (any, error) {
	n, c := a.Node, *a.command
	return n.once(ctx, &c, n.Lease.Peers.Hosts(), a.State.Owner.Incarnation, func(ctx context.Context) (any, error) {
		failpoint.Reach("fork-started")
		parent, err := n.pinnedAt(ctx, c.address, started)
		if err != nil {
			return nil, again(err)
		}
		req := c.request.(*schemas.ForkRequest)
		children, spread := make([]schemas.Child, len(req.Names)), n.spread(ctx, parent, len(req.Names))
		var g errgroup.Group
		g.SetLimit(forkWidth)
		for i, name := range req.Names {
			spawn := spawnRequest{Parent: parent, Labels: req.Labels}
			if len(req.Hosts) > 0 {
				spawn.Host = req.Hosts[i%len(req.Hosts)]
			}
			g.Go(func() error {
				children[i] = n.makeChild(ctx, &c, name, spawn, spread[i])
				return ctx.Err()
			})
		}
		if err := g.Wait(); err != nil {
			return nil, err
		}
		failpoint.Reach("fork-made")
		_, err = n.conclude(ctx, &c, parent, func(s sandbox.State) sandbox.Change { return s.FinishFork(started, children) })
		return nil, cmp.Or(err, owner.ErrMoved)
	})
}

// spread chooses a host for each child to try first. Leases lag, so children
// that were placed one by one would all find the same host the emptiest.
func (n *Node) spread(ctx context.Context, parent pinned, children int) []sandbox.Owner {
	_ = n.Lease.Peers.Refresh(ctx) // an older picture will do
	hosts, needs := n.Lease.Peers.Hosts(), sandbox.State{Spec: parent.Spec, Snapshot: parent.Snapshot}.Needs(false)
	chosen := make([]sandbox.Owner, children)
	for i := range chosen {
		if fit, err := needs.Place(hosts); err == nil {
			chosen[i] = sandbox.Owner{Host: fit[0].Name, Incarnation: fit[0].Incarnation}
			hosts[slices.Index(hosts, fit[0])].MemoryUsed += needs.Memory
		}
	}
	return chosen
}

func (n *Node) makeChild(ctx context.Context, fork *command, name string, req spawnRequest, prefer sandbox.Owner) schemas.Child {
	address := fork.address
	address.Name = name
	var made schemas.Sandbox
	c, err := fork.follow(address, verbSpawn, fmt.Sprintf("fork %s %d", req.Parent.Origin.UID, req.Parent.Sequence), &req)
	if err == nil {
		c.prefer = prefer
		var reply any
		reply, err = n.route(ctx, c)
		if raw, forwarded := reply.(json.RawMessage); forwarded {
			err = json.Unmarshal(raw, &made)
		} else {
			made, _ = reply.(schemas.Sandbox) // there is none beside an error
		}
	}
	if err == nil {
		return schemas.Child{Name: name, UID: made.UID, State: made.State, Host: made.Host}
	}
	failure := protocol.WireError(err)
	// These may quote the guest's console, which must stay out of the log.
	if failure.Code == schemas.CodeInternal || failure.Code == schemas.CodeUnavailable {
		n.Logger.Warn("could not make a fork's child", "sandbox", address.Key(), "error", err)
		failure.Message = "it did not come up: the log of host " + n.self.Name + " has the cause"
	}
	failure.Message = strings.ToValidUTF8(failure.Message[:min(len(failure.Message), maxChildError)], "")
	return schemas.Child{Name: name, Error: failure}
}

func (a *attempt) planSpawn(context.Context) (any, error) {
	if reply, err := a.planBirth(); reply != nil || err != nil {
		return reply, err
	}
	req := a.request.(*spawnRequest)
	a.needs = new(sandbox.State{Spec: req.Parent.Spec, Snapshot: req.Parent.Snapshot}.Needs(false))
	a.needs.Host, a.needs.Last = req.Host, a.prefer
	return nil, errNeedsHost
}

func (a *attempt) spawn(ctx context.Context) (any, error) {
	return a.spawnFrom(ctx, a.request.(*spawnRequest))
}

func (a *attempt) spawnFrom(ctx context.Context, req *spawnRequest) (any, error) {
	return a.bear(ctx, func(*sandbox.Cause) (owner.Creation, error) {
		parent := req.Parent
		m, err := a.manifestOf(ctx, parent)
		if err != nil {
			return owner.Creation{}, err
		}
		c := owner.Creation{
			Spec: parent.Spec, From: sandbox.Start{Snapshot: parent.Snapshot, Processes: m.Inherited(), Base: parent.Base},
			Confirm: func(ctx context.Context) error { return a.checkPin(ctx, parent) },
		}
		c.Spec.Labels, c.Spec.Origin = sandbox.Edit(parent.Spec.Labels, req.Labels, nil), &parent.Origin
		c.Spec.Volumes, err = a.clones(ctx, parent.Origin.Sandbox, m.Volumes)
		return c, again(err)
	})
}

// clones names a child's copies of volumes CHILD-VOLUME, with a number if that
// is taken.
func (a *attempt) clones(ctx context.Context, parent string, volumes []manifest.Volume) (clones []schemas.Attachment, err error) {
	for _, v := range volumes {
		stem := a.address.Name + "-" + strings.TrimPrefix(v.Name, parent+"-")
		clone := schemas.Attachment{Mount: schemas.Mount{Path: v.Path}, UID: uuid.NewString(), Source: v.Name}
		for n, suffix := 1, ""; clone.Volume == ""; n, suffix = n+1, "-"+strconv.Itoa(n+1) {
			name := stem[:min(len(stem), schemas.MaxName-len(suffix))] + suffix
			found, err := a.Volumes.Volumes.Load(ctx, volume.Address(a.address.Namespace, name))
			switch {
			case err != nil && schemas.CodeOf(err) != schemas.CodeCorrupt:
				return nil, err
			case err == nil && !found.State.Exists() && !slices.ContainsFunc(clones, func(c schemas.Attachment) bool { return c.Volume == name }):
				clone.Volume = name
			case n == maxClones:
				return nil, schemas.Errorf(schemas.CodeAlreadyExists, "%d volumes are named after %q already: remove some", maxClones, stem)
			}
		}
		clones = append(clones, clone)
	}
	return clones, nil
}
