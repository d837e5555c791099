package sandbox

import (
	"slices"
	"strconv"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// MaxNamed is how many named checkpoints one sandbox may have.
	MaxNamed = 256
	// KeepNewest is how many automatic checkpoints stay, and how many of the
	// states that rollbacks left.
	KeepNewest = 10
)

// Checkpoint is a retained snapshot, and its place in the lineage.
type Checkpoint struct {
	Sequence uint64 `json:"sequence"`
	Name     string `json:"name"`
	Kind     string `json:"kind"`
	Comment  string `json:"comment,omitempty"`
	// Parent is the Sequence of its nearest retained ancestor, or zero.
	Parent   uint64                `json:"parent,omitempty"`
	Snapshot schemas.Snapshot      `json:"snapshot"`
	Verified *schemas.Verification `json:"verified,omitempty"`
	// Shape is what its memory needs, if the sandbox has been resized since.
	Shape *schemas.Shape `json:"shape,omitempty"`
	// Base is above every number in its memory, if that may be another sandbox's.
	Base uint64 `json:"base,omitempty"`
}

func (s State) findCheckpoint(match func(*Checkpoint) bool) *Checkpoint {
	if i := slices.IndexFunc(s.Checkpoints, match); i >= 0 {
		return s.Checkpoints[i]
	}
	return nil
}

func (s State) named(name string) *Checkpoint {
	return s.findCheckpoint(func(c *Checkpoint) bool { return c.Name == name })
}

// CheckpointAt returns the retained checkpoint that an event made, or nil.
func (s State) CheckpointAt(sequence uint64) *Checkpoint {
	return s.findCheckpoint(func(c *Checkpoint) bool { return c.Sequence == sequence })
}

// FindCheckpoint returns a retained checkpoint, or CodeNotFound.
func (s State) FindCheckpoint(name string) (*Checkpoint, error) {
	if c := s.named(name); c != nil {
		return c, nil
	}
	return nil, schemas.Errorf(schemas.CodeNotFound,
		"there is no checkpoint %q: `checkpoint ls` lists the named ones and the newest %d automatic ones", name, KeepNewest)
}

// Choose returns the snapshot of a checkpoint or, if name is empty, the newest.
func (s State) Choose(name string) (schemas.Snapshot, error) {
	if name == "" {
		return s.Snapshot, nil
	}
	c, err := s.FindCheckpoint(name)
	if err != nil {
		return schemas.Snapshot{}, err
	}
	return c.Snapshot, nil
}

// DescribeCheckpoint returns c as users see it, without its sizes.
func (s State) DescribeCheckpoint(c *Checkpoint) schemas.Checkpoint {
	out := schemas.Checkpoint{
		Name: c.Name, Kind: c.Kind, Comment: c.Comment, Sequence: c.Sequence, TakenAt: c.Snapshot.TakenAt,
		Memory: c.Snapshot.Memory, Head: c.Sequence == s.Head, Verified: c.Verified, Shape: c.Shape,
	}
	if parent := s.CheckpointAt(c.Parent); parent != nil {
		out.Parent = parent.Name
	}
	return out
}

// CheckName returns why a new checkpoint cannot have the name, which may be empty.
func (s State) CheckName(name string) error {
	switch {
	case s.named(name) != nil:
		return schemas.Errorf(schemas.CodeAlreadyExists, "checkpoint %q already exists: choose another name, or remove it first", name)
	case len(s.ofKind(schemas.CheckpointNamed)) >= MaxNamed:
		return schemas.Errorf(schemas.CodeTooLarge, "the sandbox has %d named checkpoints, which is the limit: remove some", MaxNamed)
	}
	return nil
}

func (s State) ofKind(kind string) []*Checkpoint {
	return without(s.Checkpoints, func(c *Checkpoint) bool { return c.Kind != kind })
}

// Name commits snapshot, which may be the newest already, as a named checkpoint.
func (s State) Name(req schemas.CheckpointRequest, snapshot schemas.Snapshot) Change {
	for n := s.Sequence + 1; req.Name == ""; n++ {
		if name := numbered("cp", n); s.named(name) == nil {
			req.Name = name
		}
	}
	c := s.Checkpoint(schemas.ReasonRequested, snapshot)
	c.Data.Checkpoint = &schemas.CheckpointEvent{Name: req.Name, Kind: schemas.CheckpointNamed, Comment: req.Comment}
	return c
}

func numbered(prefix string, n uint64) string { return prefix + "-" + strconv.FormatUint(n, 10) }

// RemoveCheckpoint gives one up. Its children become its parent's.
func (s State) RemoveCheckpoint(name string) (Change, error) {
	c := s.change(schemas.EventCheckpointRemoved)
	c.Data.Checkpoint = &schemas.CheckpointEvent{Name: name}
	_, err := s.FindCheckpoint(name)
	return c, err
}

// Verify records what became of a verify, and ends its pin.
func (s State) Verify(pin uint64, result schemas.Verification) Change {
	c := s.change(schemas.EventVerified)
	c.Data.Unpin, c.Data.Verification = pin, &result
	return c
}

// applyLineage follows applySnapshot. fresh says that the event brought a new one.
func (s State) applyLineage(e events.Event, d schemas.SandboxEvent, fresh bool) State {
	undos := KeepNewest + 1 // the oldest may be where the rollback is going
	switch c := d.Checkpoint; {
	case e.Type == schemas.EventRolledBack && c != nil:
		if target := s.named(c.Name); target != nil {
			s.Head = target.Sequence
		}
		undos = KeepNewest
	case e.Type == schemas.EventCheckpointRemoved && c != nil:
		s = s.drop(s.named(c.Name))
	case e.Type == schemas.EventCheckpointRecalled && c != nil && c.Snapshot != nil:
		s.Checkpoints = append(slices.Clip(s.Checkpoints), &Checkpoint{
			Sequence: e.Sequence, Name: c.Name, Kind: c.Kind, Snapshot: *c.Snapshot, Shape: c.Shape, Base: c.Base,
		})
		s = s.prune(schemas.CheckpointRecalled, KeepNewest, false)
	case e.Type == schemas.EventReset:
		s = s.applyRepair(d, fresh)
	case d.Verification != nil:
		s = s.amend(func(c *Checkpoint) {
			if v := d.Verification; c.Snapshot.Manifest == v.Manifest && (!c.Snapshot.Memory || v.Boot != schemas.BootCold) {
				c.Verified = v
			}
		})
	case c != nil && c.Kind != "":
		s = s.grow(Checkpoint{Sequence: e.Sequence, Name: c.Name, Kind: c.Kind, Comment: c.Comment})
	case fresh && !s.Attaching():
		s = s.grow(Checkpoint{Sequence: e.Sequence, Name: numbered(schemas.CheckpointAuto, e.Sequence), Kind: schemas.CheckpointAuto})
	}
	return s.prune(schemas.CheckpointUndo, undos, true).prune(schemas.CheckpointAuto, KeepNewest, false)
}

func (s State) applyRepair(d schemas.SandboxEvent, older bool) State {
	if c := s.findCheckpoint(func(c *Checkpoint) bool { return c.Snapshot.Manifest == s.Snapshot.Manifest }); older && c != nil {
		s.Head = c.Sequence
	}
	for _, name := range d.Removed {
		s = s.drop(s.named(name))
	}
	return s.amend(func(c *Checkpoint) {
		c.Snapshot.Memory = c.Snapshot.Memory && !slices.Contains(d.DisksOnly, c.Name)
	})
}

// grow adds the newest snapshot to the lineage.
func (s State) grow(c Checkpoint) State {
	c.Parent, c.Snapshot = s.Head, s.Snapshot
	s.Checkpoints, s.Head = append(slices.Clip(s.Checkpoints), &c), c.Sequence
	return s
}

func (s State) prune(kind string, keep int, spareHead bool) State {
	all := s.ofKind(kind)
	for i, excess := 0, len(all)-keep; excess > 0; i++ {
		if !spareHead || all[i].Sequence != s.Head {
			s, excess = s.drop(all[i]), excess-1
		}
	}
	return s
}

func (s State) drop(old *Checkpoint) State {
	if old == nil {
		return s
	}
	old = s.CheckpointAt(old.Sequence) // its parent may have been dropped since
	if s.Head == old.Sequence {
		s.Head = old.Parent
	}
	s.Checkpoints = without(s.Checkpoints, func(c *Checkpoint) bool { return c == old })
	return s.amend(func(c *Checkpoint) {
		if c.Parent == old.Sequence {
			c.Parent = old.Parent
		}
	})
}

// amend replaces the checkpoints that change alters with altered copies.
func (s State) amend(change func(*Checkpoint)) State {
	s.Checkpoints = slices.Clone(s.Checkpoints)
	for i, old := range s.Checkpoints {
		c := *old
		if change(&c); c != *old {
			s.Checkpoints[i] = new(c)
		}
	}
	return s
}
