package service

import (
	"context"
	"errors"
	"slices"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/quota"
	"github.com/sandstate/sandstate/internal/store"
	"github.com/sandstate/sandstate/schemas"
)

// storing lists, by kind, the verbs that a namespace loses while it stores more than its quota.
var storing = map[string][]string{
	schemas.KindSandbox: {schemas.VerbCreate, schemas.VerbExec, schemas.VerbWrite, schemas.VerbCheckpoint, schemas.VerbFork, schemas.VerbRecall},
	schemas.KindImage:   {schemas.VerbCommit, schemas.VerbImport, schemas.VerbUpload},
	schemas.KindVolume:  {schemas.VerbCreate},
	schemas.KindStore:   {schemas.VerbPut, schemas.VerbAppend, schemas.VerbBatch},
	schemas.KindDrive:   {schemas.VerbCreate, schemas.VerbWrite},
	schemas.KindRun:     {schemas.VerbStart, schemas.VerbFork},
}

// checkRoom lets a retry through, which is owed its first outcome.
func (n *Node) checkRoom(ctx context.Context, c *command) error {
	if c.forwarded || !slices.Contains(storing[c.address.Kind], c.verb) {
		return nil
	} else if batch, ok := c.request.(*schemas.StoreBatchRequest); ok && !slices.ContainsFunc(batch.Writes, store.Adds) {
		return nil
	}
	if err := n.Quotas.CheckRoom(ctx, c.address.Namespace); err != nil && !n.leftEvent(c) && !n.rejoins(ctx, c) {
		return err
	}
	return nil
}

// rejoins reports whether c starts a run that exists, as a restarted program does to go on with it.
func (n *Node) rejoins(ctx context.Context, c *command) bool {
	if c.address.Kind != schemas.KindRun || c.verb != schemas.VerbStart {
		return false
	}
	v, err := n.runs.Look(ctx, c.address)
	return err == nil && v.State.Exists()
}

func overQuota(err error) bool {
	_, over := errors.AsType[quota.Refusal](err)
	return over
}

func (n *Node) tryQuota(ctx context.Context, c *command) (any, error) {
	namespace := c.address.Namespace
	if req, set := c.request.(*schemas.QuotaRequest); set {
		if err := n.setQuota(ctx, c, *req); err != nil {
			return nil, again(err)
		}
		namespace = c.address.Name
	}
	q, err := n.Quotas.Describe(ctx, namespace)
	return q, again(err)
}

func (n *Node) setQuota(ctx context.Context, c *command, req schemas.QuotaRequest) error {
	var damage string
	v, err := n.Quotas.Log.Load(ctx, c.address)
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		v, damage, err = n.Quotas.Log.Salvage(ctx, c.address)
	}
	if err != nil {
		return err
	}
	if _, settled, err := firstUse(ctx, n.Quotas.Log, v.State.Keys, c); settled {
		return err
	}
	e := events.Event{Type: schemas.EventConfigured, RequestID: c.requestID, Actor: c.actor}
	if damage != "" {
		e.Type = schemas.EventReset
	}
	return n.Quotas.Append(ctx, v, e, schemas.QuotaEvent{Limits: v.State.Changed(req), Detail: damage, Key: c.cause().Key})
}
