package schemas

import "time"

// The types of sandbox events. On the wire each follows "sandstate.sandbox.".
const (
	EventCreated       = "created"
	EventClaimed       = "claimed"
	EventReleased      = "released"
	EventStarted       = "started"
	EventResumed       = "resumed"
	EventRecovered     = "recovered"
	EventCheckpointed  = "checkpointed"
	EventPaused        = "paused"
	EventStopped       = "stopped"
	EventDeleted       = "deleted"
	EventExecStarted   = "exec_started"
	EventExecSignalled = "exec_signalled"
	EventExecFinished  = "exec_finished"
	EventFileWritten   = "file_written"
	EventFileChanged   = "file_changed"

	EventConfigured     = "configured"
	EventHeld           = "held"
	EventEgressDenied   = "egress_denied"
	EventPreviewCreated = "preview_created"
	EventPreviewRevoked = "preview_revoked"

	EventCheckpointRemoved = "checkpoint_removed"
	EventRolledBack        = "rolled_back"
	EventVerified          = "verified"
	EventForkStarted       = "fork_started"
	EventForked            = "forked"
	EventPinned            = "pinned"
	EventUnpinned          = "unpinned"
	EventVolumeRequested   = "volume_requested"
	EventVolumeAttached    = "volume_attached"
	EventVolumeDetached    = "volume_detached"
	EventVolumeGrown       = "volume_grown"
)

// EventReset restarts a damaged log of any kind from the state that it embeds.
const EventReset = "reset"

// The reasons that events give.
const (
	ReasonRequested     = "requested"      // a command asked for it
	ReasonWoken         = "woken"          // a command needed the guest
	ReasonStep          = "step"           // a checkpoint acknowledges a detached start
	ReasonPeriodic      = "periodic"       // a checkpoint was due
	ReasonHostShutdown  = "host_shutdown"  // the host was told to stop
	ReasonHostLost      = "host_lost"      // the host's lease ran out
	ReasonVMLost        = "vm_lost"        // the VMM or the guest crashed
	ReasonRecoveryLimit = "recovery_limit" // it kept failing before a checkpoint
	ReasonStartFailed   = "start_failed"   // it could not be booted or restored
	ReasonDamage        = "damage"         // stored data was found damaged
	ReasonRollback      = "rollback"       // it went back to a checkpoint
	ReasonExpired       = "expired"        // whoever made a pin has not come back
	ReasonIdle          = "idle"           // it had been idle for its idle time
	ReasonMoved         = "moved"          // it is going to another host, or has come from one
	ReasonDrained       = "drained"        // its host was drained, and no other could take it
	ReasonRestored      = "restored"       // the installation went back to a backup
	ReasonStandby       = "standby"        // it had been paused for its standby time
)

// The ways in which a guest comes up.
const (
	BootCold   = "cold"
	BootMemory = "memory"
)

// SandboxEvent is the data of every sandbox event. Those that change the
// state carry From, To, Reason, CPUs, Memory and Labels.
type SandboxEvent struct {
	UID    string            `json:"uid"`
	From   State             `json:"from,omitempty"`
	To     State             `json:"to,omitempty"`
	Reason string            `json:"reason,omitempty"`
	Detail string            `json:"detail,omitempty" jsonschema:"what went wrong, in a sentence"`
	CPUs   int               `json:"cpus,omitempty"`
	Memory Size              `json:"memory,omitempty"`
	Labels map[string]string `json:"labels,omitzero"`
	Boot   string            `json:"boot,omitempty" jsonschema:"cold or memory"`

	Host        string `json:"host,omitempty" jsonschema:"the owner that wrote the event"`
	Incarnation string `json:"incarnation,omitempty"`
	Epoch       uint64 `json:"epoch,omitempty" jsonschema:"the sequence of the owner's claim"`

	Destination string `json:"destination,omitempty" jsonschema:"the host that a pause for a move is bound for"`

	Spec     *Spec     `json:"spec,omitempty"`
	Snapshot *Snapshot `json:"snapshot,omitempty" jsonschema:"the sandbox's newest snapshot from this event on"`

	LostHost    string      `json:"lost_host,omitempty" jsonschema:"where it ran when it failed"`
	LastAlive   time.Time   `json:"last_alive,omitzero" jsonschema:"when that host or VM was last known to be alive"`
	Lost        []Operation `json:"lost,omitzero" jsonschema:"the operations that the snapshot does not hold"`
	LostMore    int         `json:"lost_more,omitempty" jsonschema:"at most how many older ones the list has no room for"`
	Interrupted []string    `json:"interrupted,omitempty" jsonschema:"the processes that this event ends"`
	Retried     []string    `json:"retried,omitempty" jsonschema:"the lost processes that will be started again"`

	Settled uint64 `json:"settled,omitempty" jsonschema:"no later event names an upload that the owner began before this sequence"`
	Mapped  string `json:"mapped,omitempty" jsonschema:"a manifest whose memory the claim's VM reads for as long as it lives"`
	Base    uint64 `json:"base,omitempty" jsonschema:"added to sequences to number the guest's epochs and processes"`

	Inherited    []Inherited      `json:"inherited,omitempty"`
	Checkpoint   *CheckpointEvent `json:"checkpoint,omitempty"`
	Undo         string           `json:"undo,omitempty" jsonschema:"the checkpoint of the state that a rollback left"`
	Removed      []string         `json:"removed,omitempty" jsonschema:"the checkpoints that a reset gives up"`
	DisksOnly    []string         `json:"disks_only,omitempty" jsonschema:"the checkpoints whose memory a reset gives up"`
	Verification *Verification    `json:"verification,omitempty"`
	Pin          *Pin             `json:"pin,omitempty"`
	Unpin        uint64           `json:"unpin,omitempty" jsonschema:"the sequence of the event whose pin this ends"`
	Children     []Child          `json:"children,omitempty"`
	Volume       *Mount           `json:"volume,omitempty"`

	Process *ProcessEvent `json:"process,omitempty"`
	File    *WriteReply   `json:"file,omitempty"`
	Key     *Key          `json:"key,omitempty"`

	FileChange *FileOperation `json:"file_change,omitempty"`
	HeldUntil  time.Time      `json:"held_until,omitzero" jsonschema:"absent from held if that ends the hold"`
	Denied     []Denial       `json:"denied,omitempty"`
	DeniedMore int            `json:"denied_more,omitempty" jsonschema:"how many more denials the list has no room for"`
	Preview    *PreviewEvent  `json:"preview,omitempty"`
}

// Spec is what a sandbox is made of.
type Spec struct {
	Image      string            `json:"image"`
	CPUs       int               `json:"cpus"`
	Memory     Size              `json:"memory"`
	Disk       Size              `json:"disk"`
	Durability Durability        `json:"durability"`
	Labels     map[string]string `json:"labels,omitempty"`
	EnvNames   []string          `json:"env_names,omitempty"`
	Env        string            `json:"env,omitempty" jsonschema:"the object that holds the values"`
	Volumes    []Attachment      `json:"volumes,omitempty" jsonschema:"in the order of their disks"`
	Drives     []DriveMount      `json:"drives,omitempty"`
	Stores     []string          `json:"stores,omitempty"`
	Origin     *Origin           `json:"origin,omitempty"`
	Idle       Idle              `json:"idle,omitempty" jsonschema:"never if absent"`
	Standby    Standby           `json:"standby,omitempty" jsonschema:"forever if absent"`
	Egress     Egress            `json:"egress,omitempty" jsonschema:"none if absent"`
}

// Snapshot describes one instant of a sandbox.
type Snapshot struct {
	Manifest string    `json:"manifest" jsonschema:"the object that lists its layers"`
	Memory   bool      `json:"memory" jsonschema:"it resumes from memory; otherwise it boots cold"`
	Platform Platform  `json:"platform"`
	Through  uint64    `json:"through" jsonschema:"it holds what had happened by the event with this sequence"`
	Unsynced bool      `json:"unsynced,omitempty" jsonschema:"the guest did not sync first, so recent writes may be in memory only"`
	TakenAt  time.Time `json:"taken_at"`
}

// Operation points at the event of an exec, a signal or a file write.
type Operation struct {
	Sequence  uint64 `json:"sequence"`
	Type      string `json:"type"`
	Process   string `json:"process,omitempty"`
	RequestID string `json:"requestid,omitempty"`
}

// ProcessEvent is what an exec event says of its process.
type ProcessEvent struct {
	ID       string `json:"id"`
	Detached bool   `json:"detached,omitempty"`
	Retry    bool   `json:"retry,omitempty"`
	Traits
	ExitCode *int   `json:"exit_code,omitempty" jsonschema:"absent from exec_finished if the guest lost the process"`
	Signal   int    `json:"signal,omitempty"`
	TimedOut bool   `json:"timed_out,omitempty"`
	Output   string `json:"output,omitempty" jsonschema:"the object that holds its output"`
}

// Key binds an idempotency key to the command that first used it.
type Key struct {
	Hash   string `json:"hash" jsonschema:"of the key"`
	Verb   string `json:"verb"`
	Digest string `json:"digest,omitempty" jsonschema:"of a request that holds no secrets"`
	Record string `json:"record,omitempty" jsonschema:"the object that describes any other request; its id is a salted digest"`
}

// CheckpointEvent is what an event says of a checkpoint.
type CheckpointEvent struct {
	Name    string `json:"name"`
	Kind    string `json:"kind,omitempty" jsonschema:"named, undo or recalled, if this event makes it"`
	Comment string `json:"comment,omitempty"`

	Snapshot *Snapshot `json:"snapshot,omitempty" jsonschema:"of one that is recalled"`
	Shape    *Shape    `json:"shape,omitempty" jsonschema:"what its memory needs, if the sandbox has another"`
	Base     uint64    `json:"base,omitempty" jsonschema:"above every epoch and process number in its memory"`
}

// Pin keeps a snapshot from collection while something else is made of it.
type Pin struct {
	Snapshot Snapshot     `json:"snapshot"`
	Env      string       `json:"env,omitempty" jsonschema:"the object that holds the environment"`
	Volumes  []Attachment `json:"volumes,omitempty" jsonschema:"the volumes that it releases: the snapshot has their final contents"`
	Discard  bool         `json:"discard,omitempty" jsonschema:"they are clones that were never used"`
	Shape    *Shape       `json:"shape,omitempty" jsonschema:"the snapshot's, if the sandbox has been resized since"`
}

// Inherited is a process that restored memory brings into the sandbox.
type Inherited struct {
	ID        string    `json:"id"`
	Detached  bool      `json:"detached,omitempty"`
	StartedAt time.Time `json:"started_at"`
	Record    string    `json:"record,omitempty" jsonschema:"the object that describes it"`
	Traits
}
