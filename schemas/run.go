package schemas

import (
	"encoding/json"
	"time"
)

// KindRun is a durable workflow's progress.
const KindRun = "run"

// RunBucket holds the current state of runs.
const RunBucket = "sandstate-runs"

// The verbs with which people steer a run, beside get, list, events, resume, fork and rm.
const (
	VerbStart   = "start"
	VerbHistory = "history"
	VerbSignal  = "signal"
	VerbSettle  = "settle"
	VerbCancel  = "cancel"
	VerbPiece   = "piece"
)

// RunState is where a run stands.
type RunState string

// The states of a run.
const (
	// RunReady needs a worker.
	RunReady RunState = "ready"
	// RunRunning has a worker, which may itself be waiting.
	RunRunning RunState = "running"
	// RunWaiting needs no worker until a signal comes or a timer fires.
	RunWaiting RunState = "waiting"
	// RunBlocked needs a person.
	RunBlocked   RunState = "blocked"
	RunCompleted RunState = "completed"
	RunFailed    RunState = "failed"
	RunCancelled RunState = "cancelled"
	RunDeleted   RunState = "deleted"
)

// Finished reports whether nothing more will happen in a run.
func (s RunState) Finished() bool {
	return s == RunCompleted || s == RunFailed || s == RunCancelled || s == RunDeleted
}

// The reasons for which a run is blocked.
const (
	BlockDiverged       = "diverged"        // the code asked for another step than the history has
	BlockUnknownOutcome = "unknown_outcome" // a step that must not repeat may have happened
	BlockRolledBack     = "rolled_back"     // its sandbox no longer descends from the last step's snapshot
	BlockReplaced       = "replaced"        // another sandbox has its sandbox's name
	BlockCheckFailed    = "check_failed"    // a check did not hold at a resume
	BlockGoalFailed     = "goal_failed"     // a goal did not hold at the end
	BlockWorker         = "worker"          // its worker cannot go on, as after a panic
)

// Value is any JSON value. An empty one is absent.
type Value json.RawMessage

// MarshalJSON implements [json.Marshaler].
func (v Value) MarshalJSON() ([]byte, error) { return json.RawMessage(v).MarshalJSON() }

// UnmarshalJSON implements [json.Unmarshaler].
func (v *Value) UnmarshalJSON(data []byte) error { return (*json.RawMessage)(v).UnmarshalJSON(data) }

// Outcome is what a step or a run came to.
type Outcome struct {
	Result       Value    `json:"result,omitempty"`
	ResultPieces int      `json:"result_pieces,omitempty" jsonschema:"instead of a large result: how many pieces of it the piece verb gives"`
	Failure      *Failure `json:"failure,omitempty" jsonschema:"instead of a result"`
}

// Failure is the error of a step or a run.
type Failure struct {
	Message string `json:"message" jsonschema:"cut after 4KiB"`
	Code    Code   `json:"code,omitempty" jsonschema:"set if the service refused the step or its result"`
}

// Run is a run's current state. Only get gives its input, its outcome, and the
// calls and the message of a block.
type Run struct {
	Namespace string            `json:"namespace"`
	Name      string            `json:"name"`
	UID       string            `json:"uid" jsonschema:"new each time the name is started afresh"`
	Workflow  string            `json:"workflow"`
	State     RunState          `json:"state" jsonschema:"ready, running, waiting, blocked, completed, failed, cancelled or deleted"`
	Sequence  uint64            `json:"sequence" jsonschema:"of the last event applied"`
	Labels    map[string]string `json:"labels"`
	Sandbox   string            `json:"sandbox,omitempty"`
	Worker    string            `json:"worker,omitempty" jsonschema:"empty unless it is running"`
	Steps     int               `json:"steps" jsonschema:"how many have ended"`
	Open      []Step            `json:"open,omitempty" jsonschema:"the first 64 of the steps that it waits for, without their inputs"`
	Block     *Block            `json:"block,omitempty" jsonschema:"set if it is blocked"`
	Origin    *RunOrigin        `json:"origin,omitempty" jsonschema:"set if it is a fork"`
	Input     Value             `json:"input,omitempty"`
	Outcome
	CreatedAt time.Time `json:"created_at"`
	UpdatedAt time.Time `json:"updated_at"`
	Damage    string    `json:"damage,omitempty" jsonschema:"set in a list if the log is damaged; the other fields may then be stale"`
}

// RunOrigin says what a forked run was made from.
type RunOrigin struct {
	Run  string `json:"run"`
	UID  string `json:"uid"`
	Step string `json:"step,omitempty" jsonschema:"the first step that the fork does for itself"`
}

// Block says why a run cannot go on.
type Block struct {
	Reason   string `json:"reason" jsonschema:"diverged, unknown_outcome, rolled_back, replaced, check_failed, goal_failed or worker"`
	Detail   string `json:"detail" jsonschema:"the reason in a sentence, with what to do"`
	Step     string `json:"step,omitempty"`
	Recorded *Call  `json:"recorded,omitempty" jsonschema:"of a divergence: what the history has"`
	Replayed *Call  `json:"replayed,omitempty" jsonschema:"of a divergence: what the code asked for, if anything"`
	Message  string `json:"message,omitempty" jsonschema:"the worker's own words, or what the failed conditions printed"`
}

// Condition is something that must hold in a run's sandbox: a command succeeds,
// or a file has a digest.
type Condition struct {
	Argv    []string `json:"argv,omitempty" jsonschema:"a command that must exit with 0"`
	Cwd     string   `json:"cwd,omitempty"`
	Timeout Duration `json:"timeout,omitempty" jsonschema:"of the command; default 10m"`
	Path    string   `json:"path,omitempty" jsonschema:"instead of argv: a file"`
	SHA256  string   `json:"sha256,omitempty" jsonschema:"the digest that the file must have, in hex"`
}

// ConditionResult says whether a check or a goal held.
type ConditionResult struct {
	Kind string `json:"kind" jsonschema:"check or goal"`
	Name string `json:"name"`
	OK   bool   `json:"ok"`
}

// StartRequest starts a run, or finds the one that has the name.
type StartRequest struct {
	Workflow      string            `json:"workflow" jsonschema:"the name under which workers know its code"`
	Input         Value             `json:"input,omitempty" jsonschema:"at most 512KiB; if given for a known name, it must be the same"`
	Sandbox       string            `json:"sandbox,omitempty" jsonschema:"where its sandbox steps and conditions run"`
	CreateSandbox *CreateRequest    `json:"create_sandbox,omitempty" jsonschema:"how to create that sandbox, if the run is new and it does not exist"`
	Labels        map[string]string `json:"labels,omitempty"`
}

// RunGetRequest reads a run. It claims nothing.
type RunGetRequest struct {
	While RunState `json:"while,omitempty" jsonschema:"with wait: the state that the caller has seen"`
	Wait  Duration `json:"wait,omitempty" jsonschema:"how long to wait for another state"`
}

// RunListRequest lists a namespace's runs, in order of name.
type RunListRequest struct {
	State  RunState          `json:"state,omitempty" jsonschema:"only those in this state"`
	Labels map[string]string `json:"labels,omitempty" jsonschema:"only those that have all these"`
	After  string            `json:"after,omitempty" jsonschema:"the next of the page before"`
	Limit  int               `json:"limit,omitempty" jsonschema:"default and at most 500"`
}

// RunList is one page of runs.
type RunList struct {
	Runs []Run  `json:"runs"`
	Next string `json:"next,omitempty" jsonschema:"set if more may follow"`
}

// HistoryRequest reads a page of a run's history.
type HistoryRequest struct {
	After string `json:"after,omitempty" jsonschema:"the next of the page before"`
}

// History is a page of what has happened in a run, in order. A fork's starts
// with what it has from its origin.
type History struct {
	Entries []Entry `json:"entries"`
	Next    string  `json:"next,omitempty" jsonschema:"set if more follow"`
}

// Entry is one event of a run, with its contents unsealed.
type Entry struct {
	Run        string            `json:"run" jsonschema:"whose event it is"`
	Sequence   uint64            `json:"sequence"`
	Time       time.Time         `json:"time"`
	Type       string            `json:"type"`
	Actor      string            `json:"actor,omitempty"`
	To         RunState          `json:"to,omitempty"`
	Reason     string            `json:"reason,omitempty"`
	Worker     string            `json:"worker,omitempty"`
	Step       *Step             `json:"step,omitempty" jsonschema:"the step as this event left it"`
	Signal     string            `json:"signal,omitempty"`
	Snapshot   string            `json:"snapshot,omitempty" jsonschema:"the manifest of the sandbox's snapshot that this event commits"`
	Conditions []ConditionResult `json:"conditions,omitempty"`
	Waived     []string          `json:"waived,omitempty"`
	Block      *Block            `json:"block,omitempty"`
}

// SignalRequest answers a wait, or the first wait for the signal that is to come.
type SignalRequest struct {
	Name  string `json:"name"`
	Value Value  `json:"value,omitempty" jsonschema:"at most 512KiB; default null"`
	Step  string `json:"step,omitempty" jsonschema:"the id of the wait; default the run's first wait for this signal"`
}

// SettleRequest says what became of a step whose outcome is unknown. It has one
// of result, failure and retry.
type SettleRequest struct {
	Step    string `json:"step" jsonschema:"its id or its name"`
	Result  Value  `json:"result,omitempty" jsonschema:"it happened, and this is its result"`
	Failure string `json:"failure,omitempty" jsonschema:"it failed, with this message"`
	Retry   bool   `json:"retry,omitempty" jsonschema:"run it again"`
}

// RunResumeRequest lets a blocked run try again. Any other is left as it is.
type RunResumeRequest struct {
	Adopt bool     `json:"adopt,omitempty" jsonschema:"go on with the sandbox as it is now, although it was rolled back or replaced"`
	Waive []string `json:"waive,omitempty" jsonschema:"the names of checks and goals to give up"`
}

// RunForkRequest branches a run and its sandbox.
type RunForkRequest struct {
	Name    string `json:"name" jsonschema:"of the new run"`
	At      string `json:"at,omitempty" jsonschema:"the id or name of the first step that the fork does for itself; default the present"`
	Sandbox string `json:"sandbox,omitempty" jsonschema:"the name for its sandbox; default that of the new run"`
}

// PieceRequest reads a piece of a large result.
type PieceRequest struct {
	Step  string `json:"step,omitempty" jsonschema:"an id; default the run's own result"`
	Index int    `json:"index,omitempty" jsonschema:"from 0"`
}

// Piece is part of a result's JSON.
type Piece struct {
	DataBase64 []byte `json:"data_base64"`
}
