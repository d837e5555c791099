package service

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/runner"
	"github.com/sandstate/sandstate/schemas"
)

// runHost carries out what runs ask of sandboxes.
type runHost struct{ *Node }

func (h runHost) Fenced() error {
	if !h.Lease.Valid() {
		return errFenced
	}
	return nil
}

func (h runHost) Join(ctx context.Context, name string, work func(context.Context) (any, error)) (any, error) {
	return h.join(ctx, name, work)
}

// Send parses the command as a peer would, so that both take the same digest.
func (h runHost) Send(ctx context.Context, o runner.Order, reply any) error {
	body, err := protocol.Marshal(o.Request)
	if err != nil {
		return err
	}
	c, err := parse(&nats.Msg{Subject: o.Address.CommandSubject(o.Verb), Data: body, Header: nats.Header{
		schemas.HeaderIdempotencyKey: {hashKey(o.Key)}, schemas.HeaderRequestID: {o.RequestID}, schemas.HeaderActor: {o.Actor},
	}}, commandPrefix)
	if err != nil {
		return err
	}
	c.uid, c.sentAt = o.UID, o.Since
	answer, err := h.route(ctx, c)
	if err == nil {
		body, err = protocol.Marshal(answer)
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(body, reply)
}

// hashKey makes any key fit a header.
func hashKey(key string) string {
	if key == "" {
		return ""
	}
	return hash([]byte(key))
}

func (h runHost) Pin(ctx context.Context, o runner.Order, use func(schemas.RunSandbox) error) error {
	v, err := h.views.fresh(ctx, o.Address)
	if err != nil {
		return adviseRepair(err)
	}
	c := &command{requestID: o.RequestID, actor: o.Actor, uid: o.UID}
	_, err = h.withPin(ctx, c, o.Address, pinRequest{Newest: len(v.State.Unsaved) == 0}, func(p pinned) (any, error) {
		if err := h.checkPin(ctx, p); err != nil {
			return nil, schemas.Errorf(schemas.CodeUnavailable, "%v", err)
		}
		return nil, use(schemas.RunSandbox{
			Name: o.Address.Name, UID: p.Origin.UID, Sequence: p.Sequence, Snapshot: p.Snapshot, Spec: &p.Spec, Base: p.Base, Source: p.Origin,
		})
	})
	return err
}

// Restore is a fork whose source is kept by a run, and not by a pin.
func (h runHost) Restore(ctx context.Context, o runner.Order, from schemas.RunSandbox, origin schemas.Origin) error {
	source := pinned{Namespace: o.Address.Namespace, Snapshot: from.Snapshot, Spec: *from.Spec, Origin: origin, Base: from.Base}
	c, err := (&command{requestID: o.RequestID, actor: o.Actor}).follow(o.Address, verbSpawn, hashKey(o.Key), &spawnRequest{Parent: source})
	if err == nil {
		_, err = h.route(ctx, c)
	}
	return err
}

// checkKept is checkPin for a snapshot that a run keeps.
func (n *Node) checkKept(ctx context.Context, p pinned) error {
	v, err := n.runs.Look(ctx, schemas.Address{Namespace: p.Namespace, Kind: schemas.KindRun, Name: p.Origin.Run})
	if err == nil && (!v.State.Exists() || !strings.HasPrefix(p.Origin.Restore, v.State.UID+"/")) {
		return schemas.Errorf(schemas.CodeInterrupted, "run %q was deleted while its sandbox was being made", p.Origin.Run)
	}
	return err
}
