package schemas

import "time"

// The kinds of checkpoints.
const (
	// CheckpointNamed was asked for, and stays until it is removed.
	CheckpointNamed = "named"
	// CheckpointAuto is any other snapshot. The newest ten stay.
	CheckpointAuto = "auto"
	// CheckpointUndo is the state that a rollback left. The newest ten stay.
	CheckpointUndo = "undo"
	// CheckpointRecalled was kept by a store. The newest ten stay.
	CheckpointRecalled = "recalled"
)

// Checkpoint is a snapshot that a sandbox retains.
type Checkpoint struct {
	Name     string        `json:"name"`
	Kind     string        `json:"kind" jsonschema:"named, auto, undo or recalled"`
	Comment  string        `json:"comment,omitempty"`
	Parent   string        `json:"parent,omitempty" jsonschema:"the nearest retained checkpoint that it descends from"`
	Sequence uint64        `json:"sequence" jsonschema:"of the event that made it"`
	TakenAt  time.Time     `json:"taken_at"`
	Memory   bool          `json:"memory" jsonschema:"it holds memory as well as disks"`
	Head     bool          `json:"head,omitempty" jsonschema:"the sandbox's present state descends from it"`
	Size     Size          `json:"size,omitempty" jsonschema:"in a list: the stored bytes that it needs and its parent does not"`
	Total    Size          `json:"total,omitempty" jsonschema:"in a list: all the stored bytes that it needs, the image's included"`
	Damage   string        `json:"damage,omitempty" jsonschema:"in a list: why it could not be measured"`
	Verified *Verification `json:"verified,omitempty" jsonschema:"the last verify of it"`
	Shape    *Shape        `json:"shape,omitempty" jsonschema:"what its memory needs, if the sandbox has been resized since"`
}

// CheckpointRequest names a sandbox's present state. It wakes nothing.
type CheckpointRequest struct {
	Name    string `json:"name,omitempty" jsonschema:"default cp-SEQUENCE"`
	Comment string `json:"comment,omitempty" jsonschema:"one line of at most 256 bytes; it goes into the log"`
}

// CheckpointList holds all that a sandbox retains, oldest first.
type CheckpointList struct {
	Checkpoints []Checkpoint `json:"checkpoints"`
}

// CheckpointRemoveRequest gives up a checkpoint.
type CheckpointRemoveRequest struct {
	Checkpoint string `json:"checkpoint"`
}

// What a rollback does with volumes.
const (
	VolumesKeep   = "keep"
	VolumesRewind = "rewind"
)

// RollbackRequest takes a sandbox back to a checkpoint.
type RollbackRequest struct {
	Checkpoint string `json:"checkpoint"`
	Volumes    string `json:"volumes,omitempty" jsonschema:"keep (default) leaves their contents as they are; rewind takes them back too"`
}

// Rollback is the sandbox after a rollback, and how that went.
type Rollback struct {
	Sandbox
	Checkpoint string `json:"checkpoint" jsonschema:"where it went; empty, like undo, if a recall has made the sandbox"`
	Undo       string `json:"undo" jsonschema:"the checkpoint of the state that it left"`
	Boot       string `json:"boot" jsonschema:"memory; or cold, which ends every process, and detail says why"`
}

// DiffRequest lists the files that differ between a checkpoint and the present,
// in the root disk and the volumes.
type DiffRequest struct {
	Checkpoint string `json:"checkpoint"`
	After      string `json:"after,omitempty" jsonschema:"the next of the page before; good for ten minutes"`
}

// The values of FileChange.Change.
const (
	FileAdded   = "added"
	FileChanged = "changed"
	FileRemoved = "removed"
)

// FileChange is one line of a diff.
type FileChange struct {
	Path       string `json:"path" jsonschema:"absolute; bytes that are not UTF-8 are replaced"`
	PathBase64 []byte `json:"path_base64,omitempty" jsonschema:"the exact bytes, if any were replaced"`
	Change     string `json:"change" jsonschema:"added, changed or removed"`
	Type       string `json:"type" jsonschema:"file, dir, symlink or other"`
	Size       int64  `json:"size"`
}

// Diff is one page of changes.
type Diff struct {
	Changes []FileChange `json:"changes"`
	Next    string       `json:"next,omitempty" jsonschema:"set if more follow"`
}

// VerifyRequest proves that a snapshot can be resumed.
type VerifyRequest struct {
	Checkpoint string `json:"checkpoint,omitempty" jsonschema:"default the newest snapshot"`
}

// Verification is what a verify found. One that fails is recorded, and the
// reply is then the error corrupt.
type Verification struct {
	OK         bool      `json:"ok"`
	Checkpoint string    `json:"checkpoint,omitempty"`
	Manifest   string    `json:"manifest"`
	Bytes      Size      `json:"bytes" jsonschema:"stored bytes whose hashes were checked"`
	Boot       string    `json:"boot,omitempty" jsonschema:"how the throwaway VM came up: memory or cold"`
	Disks      int       `json:"disks" jsonschema:"how many filesystems were found clean"`
	Problem    string    `json:"problem,omitempty"`
	At         time.Time `json:"at"`
}

// ForkRequest makes new sandboxes that carry on from this one.
type ForkRequest struct {
	Names  []string          `json:"names" jsonschema:"of the children; at most 64"`
	At     string            `json:"at,omitempty" jsonschema:"a checkpoint; default the present"`
	Labels map[string]string `json:"labels,omitempty" jsonschema:"added to the parent's"`
	Hosts  []string          `json:"hosts,omitempty" jsonschema:"where to start them, taken in turn; default wherever there is room"`
}

// Child is how one child of a fork fared.
type Child struct {
	Name  string `json:"name"`
	UID   string `json:"uid,omitempty"`
	State State  `json:"state,omitempty"`
	Host  string `json:"host,omitempty"`
	Error *Error `json:"error,omitempty" jsonschema:"instead of the others, if it could not be made"`
}

// Fork has a result for each name, in the order asked.
type Fork struct {
	Children []Child `json:"children"`
}

// Origin says what a forked sandbox was made from.
type Origin struct {
	Sandbox    string `json:"sandbox"`
	UID        string `json:"uid"`
	Checkpoint string `json:"checkpoint,omitempty"`
	Run        string `json:"run,omitempty" jsonschema:"the run that made it from a step's snapshot"`
	Restore    string `json:"restore,omitempty" jsonschema:"by which that run knows it for its own"`
}
