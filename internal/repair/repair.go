// Package repair finds the damage to a sandbox's snapshots, and works out the
// least that it has to give up.
package repair

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Checker reads each object once, however many snapshots and attempts share it.
// Its methods report damage as CodeCorrupt.
type Checker struct {
	store    *objectstore.Store
	verdicts map[string]error
}

// NewChecker returns one that has read nothing yet.
func NewChecker(store *objectstore.Store) *Checker {
	return &Checker{store: store, verdicts: map[string]error{}}
}

// Failed reports whether err says that a check could not be made.
func Failed(err error) bool { return err != nil && schemas.CodeOf(err) != schemas.CodeCorrupt }

func (c *Checker) verify(ctx context.Context, ids ...string) error {
	for _, id := range ids {
		err, done := c.verdicts[id]
		if !done {
			if err = c.store.Verify(ctx, id); !Failed(err) {
				c.verdicts[id] = err
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Usable returns as much of a snapshot as is whole, which may be its disks alone
// or nil, and the damage to the rest.
func (c *Checker) Usable(ctx context.Context, snapshot schemas.Snapshot) (*schemas.Snapshot, error) {
	m, err := manifest.Get(ctx, c.store, snapshot.Manifest)
	if err == nil {
		err = c.verify(ctx, append(m.ColdLayers(), snapshot.Manifest)...) // a cache may have supplied the manifest
	}
	if err != nil {
		return nil, err
	}
	if snapshot.Memory {
		if err = c.verify(ctx, m.Memory.Layers...); Failed(err) {
			return nil, err
		}
		snapshot.Memory = err == nil
	}
	return &snapshot, err
}

// Loss is a damaged checkpoint.
type Loss struct {
	Sequence uint64
	// Disks says that only its memory is damaged.
	Disks  bool
	Damage error
}

// Losses lists damaged checkpoints.
type Losses []Loss

// Checkpoints reads all that s retains.
func (c *Checker) Checkpoints(ctx context.Context, s sandbox.State) (found Losses, err error) {
	for _, checkpoint := range s.Checkpoints {
		if left, err := c.Usable(ctx, checkpoint.Snapshot); Failed(err) {
			return nil, err
		} else if err != nil {
			found = append(found, Loss{checkpoint.Sequence, left != nil, fmt.Errorf("checkpoint %q: %w", checkpoint.Name, err)})
		}
	}
	return found, nil
}

// In names those that s still retains, and returns the first one's damage. What a
// sandbox has given up since the check may simply have been collected.
func (l Losses) In(s sandbox.State) (removed, disksOnly []string, damage error) {
	for _, loss := range l {
		switch c := s.CheckpointAt(loss.Sequence); {
		case c == nil, loss.Disks && !c.Snapshot.Memory:
			continue
		case loss.Disks:
			disksOnly = append(disksOnly, c.Name)
		default:
			removed = append(removed, c.Name)
		}
		damage = cmp.Or(damage, loss.Damage)
	}
	return removed, disksOnly, damage
}

// ancestors lists the checkpoints that s descends from, nearest first, as far back
// as the given sequence.
func ancestors(s sandbox.State, since uint64) (line []*sandbox.Checkpoint) {
	for at := s.CheckpointAt(s.Head); at != nil && at.Sequence >= since; at = s.CheckpointAt(at.Parent) {
		line = append(line, at)
	}
	return line
}

// Ancestor returns the nearest usable checkpoint that s descends from and that
// has the volumes which it has now, or nil.
func (c *Checker) Ancestor(ctx context.Context, s sandbox.State) (*schemas.Snapshot, error) {
	var since uint64 // before an attach, another sandbox may have had the volume
	for _, a := range s.Spec.Volumes {
		since = max(since, a.Since)
	}
	for _, at := range ancestors(s, since) {
		usable, err := c.Usable(ctx, at.Snapshot)
		if Failed(err) {
			return nil, err
		} else if usable == nil {
			continue
		}
		m, err := manifest.Get(ctx, c.store, usable.Manifest)
		if err != nil {
			return nil, err
		}
		if slices.EqualFunc(m.Volumes, s.Spec.Volumes, func(v manifest.Volume, a schemas.Attachment) bool { return v.UID == a.UID }) {
			usable.Memory = usable.Memory && at.Shape == nil
			return usable, nil
		}
	}
	return nil, nil
}

// Patch stores a manifest in which only the damaged disks of the newest snapshot
// have gone back, and says which did. It returns no snapshot if the manifest is
// unreadable, and CodeCorrupt if a disk has nothing to go back to.
func (c *Checker) Patch(ctx context.Context, s sandbox.State, owner string) (patched *schemas.Snapshot, report string, err error) {
	m, err := manifest.Get(ctx, c.store, s.Snapshot.Manifest)
	if err != nil {
		if Failed(err) {
			return nil, "", err
		}
		return nil, "", nil
	}
	m = m.Cold()
	if err := c.verify(ctx, slices.Concat(m.Kernel.Layers, m.Initrd.Layers)...); err != nil {
		return nil, "", err
	}
	var notes []string
	for i := range m.Disks {
		if err := c.verify(ctx, m.Disks[i].Layers...); Failed(err) {
			return nil, "", err
		} else if err != nil {
			note, err := c.takeBack(ctx, s, m, i)
			if err != nil {
				return nil, "", err
			}
			notes = append(notes, note)
		}
	}
	snapshot := s.Snapshot
	snapshot.Memory = false
	snapshot.Manifest, err = manifest.Put(ctx, c.store, owner, m)
	return &snapshot, strings.Join(append(notes, "every other disk is as it was"), "; "), err
}

// takeBack replaces disk i of m with the newest whole version that s retains.
func (c *Checker) takeBack(ctx context.Context, s sandbox.State, m manifest.Manifest, i int) (note string, err error) {
	name, line := "the root disk", ancestors(s, 0)
	if i > 0 {
		// A rollback keeps volumes, so their history is that of the log.
		a, _ := s.Attachment(m.Volumes[i-1].Name)
		name, line = fmt.Sprintf("volume %q", m.Volumes[i-1].Name), slices.Clone(s.Checkpoints)
		line = slices.DeleteFunc(line, func(c *sandbox.Checkpoint) bool { return c.Sequence < a.Since })
		slices.Reverse(line)
	}
	for _, at := range line {
		old, err := manifest.Get(ctx, c.store, at.Snapshot.Manifest)
		j := 0
		if err == nil && i > 0 {
			if j = old.DiskOf(m.Volumes[i-1].UID); j == 0 {
				continue
			}
		}
		if err == nil {
			err = c.verify(ctx, old.Disks[j].Layers...)
		}
		if Failed(err) {
			return "", err
		} else if err == nil {
			m.Disks[i].Layers, m.Disks[i].Content = old.Disks[j].Layers, old.Disks[j].Content
			return fmt.Sprintf("%s went back to checkpoint %q, so what it got after event %d is lost", name, at.Name, at.Snapshot.Through), nil
		}
	}
	return "", schemas.Errorf(schemas.CodeCorrupt, "no checkpoint has %s whole", name)
}
