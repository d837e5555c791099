package service

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/record"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/schemas"
)

// imageHeadroom is what a default disk has beyond the whole GiB of a large image.
const imageHeadroom = 5 << 30

var errImageChanged = schemas.Errorf(schemas.CodeConflict, "the image was replaced or removed meanwhile")

// planBirth is the first part of the log's half of a create or a spawn. It
// returns nothing if the sandbox has yet to be logged.
func (a *attempt) planBirth() (any, error) {
	switch {
	case a.State.CommandByKey(a.keyHash()) == nil:
		return nil, a.State.CheckFree(a.address.Name)
	case a.State.LastOwner != (sandbox.Owner{}):
		return a.describe(), nil
	}
	return nil, errNeedsHost // this very command has logged it, and not yet started it
}

// bear logs the sandbox that plan describes, unless this command has, and starts it.
func (a *attempt) bear(ctx context.Context, plan func(*sandbox.Cause) (owner.Creation, error)) (_ any, err error) {
	defer func() {
		if err != nil && !errors.Is(err, owner.ErrMoved) {
			a.release(ctx)
		}
	}()
	cause := a.cause()
	if pending := a.State.CommandByKey(a.keyHash()); pending != nil {
		cause.Key = &pending.Key
		r, err := a.start(ctx, cause, schemas.ReasonRequested, false)
		if err != nil {
			return nil, err
		}
		return r.State().Describe(a.address), nil
	}
	creation, err := plan(&cause)
	if err != nil {
		return nil, err
	}
	creation.After, creation.UID = a.Sequence(), uuid.NewString()
	s, err := a.Owner.Create(ctx, a.address, cause, creation)
	if errors.Is(err, errImageChanged) {
		return nil, owner.ErrMoved
	}
	return s.Describe(a.address), err
}

func (a *attempt) planCreate(ctx context.Context) (any, error) {
	if reply, err := a.planBirth(); reply != nil || err != nil {
		return reply, err
	}
	spec, found, err := a.specify(ctx)
	if err != nil {
		return nil, again(err)
	}
	a.needs = &sandbox.Needs{CPUs: spec.CPUs, Memory: spec.Memory, Archs: found.State.Archs(), Host: a.asked.Host}
	for _, contents := range found.State.Contents {
		if restores(spec, contents) {
			a.needs.Welcome = contents.Platform
		}
	}
	return nil, errNeedsHost
}

// specify finds a create's image and volumes, and what it is to be made of.
func (a *attempt) specify(ctx context.Context) (schemas.Spec, imageView, error) {
	req := a.request.(*schemas.CreateRequest)
	spec := schemas.Spec{
		Image: req.Image, CPUs: req.CPUs, Memory: req.Memory, Disk: req.Disk, Durability: req.Durability,
		Labels: req.Labels, EnvNames: slices.Sorted(maps.Keys(req.Env)), Idle: req.Idle, Standby: req.Standby, Egress: req.Egress,
		Drives: req.Drives, Stores: req.Stores,
	}
	found, err := image.Find(ctx, a.Images, a.address.Namespace, req.Image)
	if err != nil {
		return spec, found, err
	}
	for _, contents := range found.State.Contents {
		if contents.Origin != nil {
			spec.CPUs = orImage(a.asked.CPUs, spec.CPUs, contents.CPUs)
			spec.Memory = orImage(a.asked.Memory, spec.Memory, contents.Memory)
			spec.Disk = orImage(a.asked.Disk, spec.Disk, contents.Size)
		} else if a.asked.Disk == 0 {
			spec.Disk = max(spec.Disk, contents.Size&^(1<<30-1)+imageHeadroom)
		}
		if spec.Disk < contents.Size {
			return spec, found, schemas.Errorf(schemas.CodeInvalid, "a disk of %v is smaller than image %q, which is %v", spec.Disk, req.Image, contents.Size)
		}
	}
	for _, mount := range req.Volumes {
		uid, err := a.available(ctx, mount.Volume)
		if err != nil {
			return spec, found, err
		}
		spec.Volumes = append(spec.Volumes, schemas.Attachment{Mount: mount, UID: uid})
	}
	return spec, found, a.checkDrives(ctx, a.address.Namespace, req.Drives)
}

func orImage[T int | schemas.Size](asked, normalized, images T) T {
	if asked == 0 {
		return images
	}
	return normalized
}

// available returns the uid of a volume that no sandbox has at this moment.
func (a *attempt) available(ctx context.Context, name string) (string, error) {
	v, err := a.Volumes.Load(ctx, volume.Address(a.address.Namespace, name), a.cause())
	if err != nil {
		return "", err
	}
	if v.State.Holder.Sandbox == a.address.Name && v.State.Holder.Since > a.Sequence() {
		return "", owner.ErrMoved // it may be a copy of this command that has it
	}
	return v.State.UID, v.State.CheckAvailable(name)
}

// restores reports whether an image's memory suits a sandbox.
func restores(spec schemas.Spec, c schemas.ImageEvent) bool {
	return c.Platform != nil && spec.CPUs == c.CPUs && spec.Memory == c.Memory && spec.Disk == c.Size && len(spec.Volumes) == 0
}

func (a *attempt) create(ctx context.Context) (any, error) {
	return a.bear(ctx, func(cause *sandbox.Cause) (c owner.Creation, err error) {
		var found imageView
		if c.Spec, found, err = a.specify(ctx); err != nil {
			return c, again(err)
		}
		arch := a.self.Platform.Arch
		contents, ok := found.State.Contents[arch]
		if !ok {
			return c, schemas.Errorf(schemas.CodeIncompatible, "image %q does not exist for %s", c.Spec.Image, arch)
		}
		c.Confirm = func(ctx context.Context) error {
			now, err := a.Images.Refresh(ctx, found)
			if err == nil && now.State.Contents[arch].Manifest != contents.Manifest {
				err = errImageChanged
			}
			return err
		}
		c.From.Snapshot = schemas.Snapshot{Manifest: contents.Manifest, Platform: schemas.Platform{Arch: arch}, TakenAt: time.Now().UTC()}
		if restores(c.Spec, contents) && sandbox.Loads(a.self.Platform, *contents.Platform) {
			m, err := manifest.Get(ctx, a.Store, contents.Manifest)
			if err != nil {
				if errors.Is(c.Confirm(ctx), errImageChanged) {
					return c, owner.ErrMoved
				}
				return c, again(err)
			}
			c.From.Snapshot.Memory, c.From.Snapshot.Platform = true, *contents.Platform
			c.From.Processes, c.From.Base = m.Inherited(), contents.Base
		}
		if env := a.asked.Env; len(env) > 0 {
			c.Spec.Env, err = record.PutRequest(ctx, a.Store, tag.Next(a.address, a.Sequence()), record.Request{Digest: a.digest, Env: env})
			cause.Key.Record = c.Spec.Env
		}
		return c, err
	})
}
