package service

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

func (a *attempt) planCreate(ctx context.Context) (any, error) {
	req := a.request.(*schemas.CreateRequest)
	// This very command has logged the sandbox, and not yet started it.
	if a.State.CommandByKey(a.keyHash()) != nil {
		if a.State.LastOwner != (sandbox.Owner{}) {
			return a.describe(), nil
		}
		return nil, errNeedsHost
	}
	if err := a.State.CheckFree(a.address.Name); err != nil {
		return nil, err
	}
	found, err := image.Find(ctx, a.JS, req.Image)
	if err != nil {
		return nil, again(err)
	}
	for _, contents := range found {
		if req.Disk < contents.Size {
			return nil, schemas.Errorf(schemas.CodeInvalid, "a disk of %v is smaller than image %q, which is %v", req.Disk, req.Image, contents.Size)
		}
	}
	a.needs = &sandbox.Needs{CPUs: req.CPUs, Memory: req.Memory, Archs: found.Archs(), Host: req.Host}
	return nil, errNeedsHost
}

func (a *attempt) create(ctx context.Context) (any, error) {
	req, cause := a.request.(*schemas.CreateRequest), a.cause()
	if pending := a.State.CommandByKey(a.keyHash()); pending != nil {
		cause.Key = &pending.Key
		r, err := a.start(ctx, cause, schemas.ReasonRequested, true)
		if err != nil {
			return nil, err
		}
		return r.State().Describe(a.address), nil
	}
	found, err := image.Find(ctx, a.JS, req.Image)
	if err != nil {
		return nil, again(err)
	}
	arch := a.self.Platform.Arch
	if found[arch].Manifest == "" {
		return nil, schemas.Errorf(schemas.CodeIncompatible, "image %q does not exist for %s", req.Image, arch)
	}
	creation := owner.Creation{
		UID: uuid.NewString(),
		Spec: schemas.Spec{
			Image: req.Image, CPUs: req.CPUs, Memory: req.Memory, Disk: req.Disk, Durability: req.Durability,
			Labels: req.Labels, EnvNames: slices.Sorted(maps.Keys(req.Env)),
		},
		Image: schemas.Snapshot{
			Manifest: found[arch].Manifest, Platform: schemas.Platform{Arch: arch}, Through: a.Sequence(), TakenAt: time.Now().UTC(),
		},
	}
	if len(req.Env) > 0 {
		id, err := record.PutRequest(ctx, a.Store, record.Owner(creation.UID, a.Sequence()+1), record.Request{Digest: a.digest, Env: req.Env})
		if err != nil {
			return nil, err
		}
		creation.Spec.Env, cause.Key.Record = id, id
	}
	s, err := a.Owner.Create(ctx, a.address, cause, creation)
	return s.Describe(a.address), err
}
