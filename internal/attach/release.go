package attach

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/schemas"
)

// ErrOrphaned is wrapped by the damage that keeps a volume from getting its
// contents back from a holder that has gone.
var ErrOrphaned = errors.New("its newest contents are lost, and `volume rm` gives it up")

// Load returns a volume's newest view, after finishing any release of it. So a
// holder in it does hold the volume, or is about to.
func (l *Logs) Load(ctx context.Context, address schemas.Address, cause sandbox.Cause) (View, error) {
	for {
		v, err := l.Volumes.Load(ctx, address)
		if schemas.CodeOf(err) == schemas.CodeCorrupt {
			return v, fmt.Errorf("%w (`volume repair` gets past the damage, and `volume rm` still works)", err)
		} else if err != nil || !v.State.Attached() {
			return v, err
		}
		change, err := l.decideRelease(ctx, v)
		if schemas.CodeOf(err) == schemas.CodeCorrupt {
			// Someone else may have released it, and a collection taken the rest.
			if now, again := l.Volumes.Refresh(ctx, v); again == nil && now.Sequence() != v.Sequence() {
				continue
			}
		}
		if err != nil || change == nil {
			return v, err
		}
		if v, err = l.Append(ctx, v, cause.Unkeyed(), *change); !errors.Is(err, events.ErrConflict) {
			return v, err
		}
	}
}

// decideRelease returns nil while the holder has the volume.
func (l *Logs) decideRelease(ctx context.Context, v View) (*volume.Change, error) {
	s, name := v.State, v.Address().Name
	holder, err := l.Sandboxes.Load(ctx, schemas.Address{Namespace: v.Address().Namespace, Kind: schemas.KindSandbox, Name: s.Holder.Sandbox})
	if err != nil {
		return nil, fmt.Errorf("volume %q is attached to sandbox %q: %w", name, s.Holder.Sandbox, err)
	}
	a, pin, found := holder.State.Holding(s.Holder, s.UID)
	switch {
	case found && pin == nil:
		return nil, nil
	case !found && (holder.State.LastReset > s.Holder.Since || holder.Sequence() < s.Holder.Since):
		return nil, fmt.Errorf("%w: %w", schemas.Errorf(schemas.CodeCorrupt, "the damaged log of sandbox %q no longer names volume %q", s.Holder.Sandbox, name), ErrOrphaned)
	case s.Fresh && (!found || pin.Discard):
		return new(s.Delete()), nil
	case !found || a.Pending: // the holder gave up before it had the volume
		return new(s.Detach(s.Head)), nil
	}
	m, disk, err := l.diskIn(ctx, pin.Snapshot.Manifest, a)
	if schemas.CodeOf(err) == schemas.CodeCorrupt {
		return nil, fmt.Errorf("%w: %w", err, ErrOrphaned)
	} else if err != nil {
		return nil, err
	}
	return new(s.Detach(Contents(m.Disks[disk]))), nil
}

// Release hands back every volume that a sandbox has given up, and ends the pins
// that kept their contents.
func (l *Logs) Release(ctx context.Context, address schemas.Address, cause sandbox.Cause) error {
	v, err := l.Sandboxes.Load(ctx, address)
	if err != nil {
		return err
	}
	for _, pin := range v.State.Pins {
		if len(pin.Volumes) == 0 {
			continue
		}
		failpoint.Reach("volume-released")
		var failed error
		for _, a := range pin.Volumes {
			_, err := l.Load(ctx, volume.Address(address.Namespace, a.Volume), cause)
			failed = errors.Join(failed, err)
		}
		if failed == nil {
			failpoint.Reach("volume-detached")
			failed = l.Unpin(ctx, address, pin.Sequence, cause, schemas.ReasonRequested)
		}
		err = errors.Join(err, failed)
	}
	return err
}

// Unpin ends a sandbox's pin, unless it has ended.
func (l *Logs) Unpin(ctx context.Context, address schemas.Address, pin uint64, cause sandbox.Cause, reason string) error {
	for v := l.Sandboxes.Start(address); ; {
		var err error
		if v, err = l.Sandboxes.Refresh(ctx, v); err != nil || v.State.PinAt(pin) == nil {
			return err
		}
		e, err := v.State.Unpin(pin, reason).Event(cause.Unkeyed())
		if err == nil {
			_, err = l.Sandboxes.Append(ctx, v, e)
		}
		if !errors.Is(err, events.ErrConflict) {
			return err
		}
	}
}
