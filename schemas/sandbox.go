package schemas

import (
	"encoding/json"
	"time"
)

// The verbs.
const (
	VerbList   = "list"
	VerbCreate = "create"
	VerbGet    = "get"
	VerbEvents = "events"
	VerbPause  = "pause"
	VerbResume = "resume"
	VerbStop   = "stop"
	VerbRemove = "rm"
	VerbRepair = "repair"
	VerbExec   = "exec"
	VerbPS     = "ps"
	VerbLogs   = "logs"
	VerbWait   = "wait"
	VerbKill   = "kill"
	VerbStdin  = "stdin"
	VerbWrite  = "write"
	VerbRead   = "read"
	VerbSet    = "set"
	VerbHold   = "hold"

	VerbCheckpoint       = "checkpoint"
	VerbCheckpoints      = "checkpoints"
	VerbRemoveCheckpoint = "rm_checkpoint"
	VerbRollback         = "rollback"
	VerbDiff             = "diff"
	VerbVerify           = "verify"
	VerbFork             = "fork"
	VerbAttachVolume     = "attach_volume"
	VerbDetachVolume     = "detach_volume"
	VerbGrow             = "grow"
	VerbCommit           = "commit"
	VerbCollect          = "gc"
)

// State is where a sandbox or a volume stands in its life.
type State string

// The states. None appears only as the from of a created event.
const (
	StateNone    State = "none"
	StateRunning State = "running"
	StatePaused  State = "paused"
	StateStopped State = "stopped"
	StateDeleted State = "deleted"
)

// Durability says when a step is acknowledged.
type Durability string

const (
	// DurabilityStep acknowledges a step once a snapshot holding it is committed.
	DurabilityStep Durability = "step"
	// DurabilityInterval acknowledges at once, and relies on periodic checkpoints.
	DurabilityInterval Durability = "interval"
)

// Sandbox is a sandbox's current state, as replies and the KV bucket give it.
type Sandbox struct {
	Namespace  string            `json:"namespace"`
	Name       string            `json:"name"`
	UID        string            `json:"uid" jsonschema:"new each time the name is created"`
	State      State             `json:"state" jsonschema:"running, paused, stopped or deleted"`
	Reason     string            `json:"reason,omitempty" jsonschema:"why it entered this state"`
	Detail     string            `json:"detail,omitempty" jsonschema:"the reason in a sentence, when something went wrong"`
	Host       string            `json:"host" jsonschema:"empty unless it is running"`
	Sequence   uint64            `json:"sequence" jsonschema:"of the last event applied"`
	Labels     map[string]string `json:"labels"`
	Image      string            `json:"image"`
	CPUs       int               `json:"cpus"`
	Memory     Size              `json:"memory"`
	Disk       Size              `json:"disk"`
	Durability Durability        `json:"durability"`
	Idle       Idle              `json:"idle,omitempty" jsonschema:"how long it may be idle before it pauses, or never"`
	Standby    Standby           `json:"standby,omitempty" jsonschema:"how long it stays paused before it is stopped, or forever"`
	Egress     Egress            `json:"egress,omitempty" jsonschema:"none, open, or a list joined by commas"`
	HeldUntil  time.Time         `json:"held_until,omitzero" jsonschema:"when its last hold ends, which may have passed"`
	StopsAt    time.Time         `json:"stops_at,omitzero" jsonschema:"when its standby ends, if it is paused"`
	EnvNames   []string          `json:"env_names,omitempty" jsonschema:"the values are never shown"`
	Volumes    []Mount           `json:"volumes,omitempty"`
	Drives     []DriveMount      `json:"drives,omitempty"`
	Stores     []string          `json:"stores,omitempty" jsonschema:"those that it can reach from inside"`
	Origin     *Origin           `json:"origin,omitempty" jsonschema:"set if it is a fork"`
	Snapshot   *Snapshot         `json:"snapshot,omitempty" jsonschema:"the newest committed snapshot"`
	CreatedAt  time.Time         `json:"created_at"`
	UpdatedAt  time.Time         `json:"updated_at"`
	Damage     string            `json:"damage,omitempty" jsonschema:"set in a list if the log is damaged; the other fields may then be stale"`
}

// Empty is the body of a command that takes nothing.
type Empty struct{}

// CreateRequest creates a sandbox and starts it.
type CreateRequest struct {
	Image      string            `json:"image,omitempty" jsonschema:"default base"`
	CPUs       int               `json:"cpus,omitempty" jsonschema:"default 1, or a committed image's"`
	Memory     Size              `json:"memory,omitempty" jsonschema:"at least 128MiB; default 1GiB, or a committed image's"`
	Disk       Size              `json:"disk,omitempty" jsonschema:"at least the image's size; default 10GiB, more for a large image, or a committed image's"`
	Host       string            `json:"host,omitempty" jsonschema:"where to start it; it is not pinned there"`
	Env        map[string]string `json:"env,omitempty" jsonschema:"for every command"`
	Labels     map[string]string `json:"labels,omitempty" jsonschema:"at most 64, with keys and values of up to 256 bytes"`
	Durability Durability        `json:"durability,omitempty" jsonschema:"step (default) or interval"`
	Volumes    []Mount           `json:"volumes,omitempty" jsonschema:"at most 8"`
	Drives     []DriveMount      `json:"drives,omitempty" jsonschema:"at most 16"`
	Stores     []string          `json:"stores,omitempty" jsonschema:"those that it can reach from inside; at most 64"`
	Idle       Idle              `json:"idle,omitempty" jsonschema:"pause it once it has been idle this long, or never; default 5m"`
	Standby    Standby           `json:"standby,omitempty" jsonschema:"stop it once it has been paused this long; default forever"`
	Egress     Egress            `json:"egress,omitempty" jsonschema:"none, open (default), or a list of names, *.domains and CIDRs"`
}

// ResumeRequest starts a paused or stopped sandbox.
type ResumeRequest struct {
	Host string `json:"host,omitempty" jsonschema:"where to start it"`
	Cold bool   `json:"cold,omitempty" jsonschema:"boot from the disks and give up saved memory"`
}

// ListRequest asks for one page of sandboxes, in order of name.
type ListRequest struct {
	Labels map[string]string `json:"labels,omitempty" jsonschema:"only those with all these labels"`
	After  string            `json:"after,omitempty" jsonschema:"the next of the page before"`
	Limit  int               `json:"limit,omitempty" jsonschema:"default and at most 500"`
}

// SandboxList is one page of sandboxes.
type SandboxList struct {
	Sandboxes []Sandbox `json:"sandboxes"`
	Next      string    `json:"next,omitempty" jsonschema:"set if more may follow"`
}

// EventsRequest asks for one page of a sandbox's history.
type EventsRequest struct {
	After uint64   `json:"after,omitempty" jsonschema:"only events with a higher sequence"`
	Limit int      `json:"limit,omitempty" jsonschema:"default and at most 500"`
	Wait  Duration `json:"wait,omitempty" jsonschema:"how long to wait for an event if there is none yet"`
}

// EventList is one page of events.
type EventList struct {
	Events []json.RawMessage `json:"events" jsonschema:"CloudEvents, byte for byte as stored"`
	Next   uint64            `json:"next" jsonschema:"the after of the next page"`
	More   bool              `json:"more"`
}
