package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/mkfs"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/schemas"
)

const defaultVolume = 10 << 30

// volumeAttempt is one try at a command, on one view of its volume.
type volumeAttempt struct {
	*Node
	*command
	attach.View
}

// tryVolume returns [owner.ErrMoved] or a conflict to be tried again.
func (n *Node) tryVolume(ctx context.Context, c *command) (any, error) {
	a := &volumeAttempt{Node: n, command: c}
	var damage string
	var err error
	if c.verb == schemas.VerbRemove || c.verb == schemas.VerbRepair {
		a.View, damage, err = n.Volumes.Volumes.Salvage(ctx, c.address)
	}
	if err == nil && damage == "" {
		a.View, err = n.Volumes.Load(ctx, c.address, c.cause())
	}
	orphaned := errors.Is(err, attach.ErrOrphaned) && c.verb == schemas.VerbRemove
	if err != nil && !orphaned {
		return nil, again(err)
	}
	if then, settled, err := firstUse(ctx, n.Volumes.Volumes, a.State.Keys, c); settled {
		return then.State.Describe(c.address), err
	}
	switch s, name := a.State, c.address.Name; {
	case damage != "":
		err = a.append(ctx, s.Reset(damage, c.verb == schemas.VerbRemove))
	case orphaned:
		err = a.append(ctx, s.Delete())
	case c.verb == schemas.VerbCreate:
		if err := s.CheckFree(name); err != nil {
			return nil, err
		}
		return n.once(ctx, c, n.Lease.Peers.Hosts(), "", a.create)
	case !s.Exists():
		err = s.CheckExists(name)
	case c.verb == schemas.VerbGrow:
		err = a.grow(ctx)
	case c.verb == schemas.VerbRemove:
		if err = s.CheckAvailable(name); err == nil {
			err = a.append(ctx, s.Delete())
		}
	}
	if err == nil && c.verb == schemas.VerbRepair && !a.State.Attached() {
		if err = n.Store.Verify(ctx, a.State.Head.Layers...); schemas.CodeOf(err) == schemas.CodeCorrupt {
			err = fmt.Errorf("%w; a volume keeps no older contents, so only `volume rm` is left", err)
		}
	}
	return a.State.Describe(c.address), err
}

func (a *volumeAttempt) append(ctx context.Context, change volume.Change) (err error) {
	if !a.Lease.Valid() {
		return again(errFenced)
	}
	a.View, err = a.Volumes.Append(ctx, a.View, a.cause(), change)
	return err
}

func (a *volumeAttempt) create(ctx context.Context) (any, error) {
	ctx, cancel := context.WithTimeout(ctx, tag.NextPatience)
	defer cancel()
	size := cmp.Or(a.request.(*schemas.VolumeRequest).Size, defaultVolume)
	blob, err := mkfs.Volume(ctx, a.Store, tag.Next(a.address, a.Sequence()), int64(size))
	if err != nil {
		return nil, again(err)
	}
	err = a.append(ctx, volume.Create(uuid.NewString(), attach.Contents(blob)))
	return a.State.Describe(a.address), err
}

// grow tells the holder first, so the log never claims room that a guest lacks.
func (a *volumeAttempt) grow(ctx context.Context) error {
	s, size := a.State, a.request.(*schemas.VolumeRequest).Size
	switch {
	case size == 0:
		return schemas.Errorf(schemas.CodeInvalid, "size is missing: the volume has %v now", s.Head.Size)
	case size < s.Head.Size:
		return schemas.Errorf(schemas.CodeInvalid, "volume %q has %v and cannot shrink to %v", a.address.Name, s.Head.Size, size)
	case size == s.Head.Size:
		return nil
	case s.Attached():
		holder := schemas.Address{Namespace: a.address.Namespace, Kind: schemas.KindSandbox, Name: s.Holder.Sandbox}
		c, err := a.follow(holder, verbGrowVolume, "", &growRequest{Volume: a.address.Name, UID: s.UID, Size: size})
		if err == nil {
			_, err = a.route(ctx, c)
		}
		if errors.Is(err, errReleased) {
			return owner.ErrMoved
		} else if err != nil {
			return err
		}
	}
	return a.append(ctx, s.Grow(size))
}

func (n *Node) listVolumes(ctx context.Context, namespace string, req *schemas.PageRequest) (any, error) {
	counts, err := n.names(ctx, namespace, schemas.KindVolume)
	if err != nil {
		return nil, err
	}
	var list schemas.VolumeList
	list.Volumes, list.Next, err = page(counts, *req, func(name string) (*schemas.Volume, error) {
		address := volume.Address(namespace, name)
		v, err := n.Volumes.Load(ctx, address, sandbox.Cause{})
		if damaged(err) && v.Sequence() == 0 {
			v, _, _ = n.Volumes.Volumes.Salvage(ctx, address) // whatever can be read is shown
		}
		out := v.State.Describe(address)
		if damaged(err) {
			out.Damage = err.Error()
		} else if err != nil || !v.State.Exists() {
			return nil, err
		}
		return &out, nil
	})
	return list, err
}
