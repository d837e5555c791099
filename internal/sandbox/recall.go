package sandbox

import "github.com/sandstate/sandstate/schemas"

// Recall makes a checkpoint of a snapshot that a store has kept, which may be of another
// sandbox. spec is that sandbox's, and base is above every number in its memory.
func (s State) Recall(snapshot schemas.Snapshot, spec schemas.Spec, base uint64) (Change, error) {
	switch arch := snapshot.Platform.Arch; {
	case arch != s.Snapshot.Platform.Arch:
		return Change{}, schemas.Errorf(schemas.CodeIncompatible, "the snapshot is for %s and the sandbox is not: remove the sandbox, and recall makes it anew", arch)
	case spec.Disk > s.Spec.Disk:
		return Change{}, schemas.Errorf(schemas.CodeConflict,
			"the snapshot's disk of %v is larger than the sandbox's: remove the sandbox, and recall makes it anew", spec.Disk)
	}
	c := s.change(schemas.EventCheckpointRecalled)
	c.Data.Checkpoint = &schemas.CheckpointEvent{
		Name: numbered(schemas.CheckpointRecalled, s.Sequence+1), Kind: schemas.CheckpointRecalled, Snapshot: &snapshot, Base: base,
	}
	if shape := shapeOf(spec); snapshot.Memory && shape != shapeOf(s.Spec) {
		c.Data.Checkpoint.Shape = &shape
	}
	return c, nil
}

// Recalled returns the checkpoint that Recall has made of a snapshot, or nil.
func (s State) Recalled(snapshot schemas.Snapshot) *Checkpoint {
	return s.findCheckpoint(func(c *Checkpoint) bool {
		return c.Kind == schemas.CheckpointRecalled && c.Snapshot.Manifest == snapshot.Manifest && c.Snapshot.Memory == snapshot.Memory
	})
}
