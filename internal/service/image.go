package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/schemas"
)

type imageView = events.View[image.State]

// tryImage returns [owner.ErrMoved] or a conflict to be tried again.
func (n *Node) tryImage(ctx context.Context, c *command) (any, error) {
	switch req := c.request.(type) {
	case *schemas.ImportRequest:
		return n.tryImport(ctx, c, req)
	case *schemas.UploadRequest:
		return n.receivePiece(ctx, c, req)
	}
	namespace, name := c.address.Namespace, c.address.Name
	own, damage, err := n.Images.Salvage(ctx, c.address)
	if err != nil {
		return nil, again(err)
	}
	if then, settled, err := firstUse(ctx, n.Images, own.State.Keys, c); settled {
		return then.State.Describe(c.address), err
	}
	if damage != "" && c.verb == schemas.VerbRemove {
		own, err = n.appendImage(ctx, own, c.cause(), schemas.EventReset, schemas.ImageEvent{Detail: damage})
		return own.State.Describe(c.address), err
	}
	// A second look at its own log could show what a copy of this command has done.
	found, shared := own, !own.State.Exists()
	if damage != "" {
		err = schemas.Errorf(schemas.CodeCorrupt, "%s: `image rm` still works", damage)
	} else if shared {
		found, err = image.Find(ctx, n.Images, image.Shared, name)
	}
	switch req, commits := c.request.(*schemas.CommitRequest); {
	case commits && (schemas.CodeOf(err) == schemas.CodeNotFound || (err == nil && req.Replace)):
		return n.once(ctx, c, n.Lease.Peers.Hosts(), "", func(ctx context.Context) (any, error) {
			source := schemas.Address{Namespace: namespace, Kind: schemas.KindSandbox, Name: req.Sandbox}
			return n.withPin(ctx, c, source, pinRequest{At: req.At}, func(p pinned) (any, error) { return n.commit(ctx, c, own, p) })
		})
	case err != nil:
		return nil, again(err)
	case c.verb == schemas.VerbGet:
		return found.State.Describe(found.Address()), nil
	case commits:
		return nil, imageExists(name)
	case shared:
		return nil, schemas.Errorf(schemas.CodeConflict, "image %q is shared by every namespace, and cannot be removed", name)
	}
	own, err = n.appendImage(ctx, own, c.cause(), schemas.EventDeleted, schemas.ImageEvent{})
	return own.State.Describe(c.address), err
}

func imageExists(name string) error {
	return schemas.Errorf(schemas.CodeAlreadyExists, "image %q already exists: choose another name, or give --replace", name)
}

func (n *Node) appendImage(ctx context.Context, v imageView, cause sandbox.Cause, eventType string, d schemas.ImageEvent) (imageView, error) {
	if !n.Lease.Valid() {
		return v, again(errFenced)
	}
	e := events.Event{Type: eventType, RequestID: cause.RequestID, Actor: cause.Actor}
	if d.Key = cause.Key; d.Manifest != "" {
		e.Refs = []string{d.Manifest}
	}
	var err error
	if e.Data, err = json.Marshal(d); err != nil {
		return v, err
	}
	return n.Images.Append(ctx, v, e)
}

// commit makes an image of a pinned snapshot. Memory that has had volumes mounted
// is no use without them.
func (n *Node) commit(ctx context.Context, c *command, v imageView, p pinned) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
	defer cancel()
	m, err := n.manifestOf(ctx, p)
	if err != nil {
		return nil, err
	}
	d := schemas.ImageEvent{
		Arch: p.Snapshot.Platform.Arch, Size: max(p.Spec.Disk, schemas.Size(m.Disks[0].Size)),
		Origin: &p.Origin, CPUs: p.Spec.CPUs, Memory: p.Spec.Memory,
	}
	if p.Snapshot.Memory && len(m.Volumes) == 0 {
		d.Platform, d.Base = &p.Snapshot.Platform, p.Base
	} else {
		m = manifest.Manifest{Kernel: m.Kernel, Initrd: m.Initrd, Disks: m.Disks[:1]}
	}
	d.Manifest, err = manifest.Put(ctx, n.Store, tag.Next(c.address, v.Sequence()), m)
	if err = cmp.Or(err, n.checkPin(ctx, p)); err != nil {
		return nil, again(err)
	}
	if v, err = n.appendImage(ctx, v, c.cause(), schemas.EventCommitted, d); err != nil {
		return nil, err
	}
	// If the pin ended before the append, a collection may be erasing the layers.
	if errors.Is(n.checkPin(ctx, p), errPinExpired) {
		_, _ = n.appendImage(ctx, v, c.cause().Unkeyed(), schemas.EventDeleted, schemas.ImageEvent{Detail: errPinExpired.Error()}) // or it is replaced already
		return nil, errPinExpired
	}
	return v.State.Describe(c.address), nil
}

func (n *Node) listImages(ctx context.Context, namespace string, req *schemas.PageRequest) (any, error) {
	counts, err := n.names(ctx, namespace, schemas.KindImage)
	if err != nil {
		return nil, err
	}
	shared, err := n.names(ctx, image.Shared, schemas.KindImage)
	if err != nil {
		return nil, err
	}
	maps.Copy(counts, shared)
	var list schemas.ImageList
	list.Images, list.Next, err = page(counts, *req, func(name string) (*schemas.Image, error) {
		v, err := image.Find(ctx, n.Images, namespace, name)
		out := v.State.Describe(v.Address())
		switch {
		case damaged(err):
			out.Damage = err.Error()
		case schemas.CodeOf(err) == schemas.CodeNotFound:
			return nil, nil
		case err != nil:
			return nil, err
		}
		return &out, nil
	})
	return list, err
}
