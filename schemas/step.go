package schemas

import "time"

// KindWorker is what a worker asks for runs. It has no state.
const KindWorker = "worker"

// The verbs with which a worker takes a run on.
const (
	VerbPoll     = "poll"
	VerbClaim    = "claim"
	VerbRenew    = "renew"
	VerbCheck    = "check"
	VerbStep     = "step"
	VerbFinish   = "finish"
	VerbPut      = "put"
	VerbRelease  = "release"
	VerbComplete = "complete"
)

// The kinds of steps. The worker does a call, and the service all the others.
const (
	StepCall  = "call"
	StepSleep = "sleep"
	StepWait  = "wait"
	StepExec  = "exec"
	StepWrite = "write"
	StepRead  = "read"
	StepCheck = "check"
	StepGoal  = "goal"
)

// StepState is where a step stands.
type StepState string

// The states of a step.
const (
	// StepRunning tells a worker to do a call now. Of any other kind it says that
	// the service is doing it.
	StepRunning StepState = "running"
	// StepWaiting waits for a signal or a time, such as that of its next attempt.
	StepWaiting StepState = "waiting"
	// StepDue has an attempt to come that has not begun.
	StepDue StepState = "due"
	// StepUnknown may or may not have happened, and waits to be settled.
	StepUnknown  StepState = "unknown"
	StepDone     StepState = "done"
	StepFailed   StepState = "failed"
	StepTimedOut StepState = "timed_out"
)

// Ended reports whether a step has its outcome.
func (s StepState) Ended() bool { return s == StepDone || s == StepFailed || s == StepTimedOut }

// Call is what a replay compares.
type Call struct {
	Kind        string `json:"kind" jsonschema:"call, sleep, wait, exec, write, read, check or goal"`
	Name        string `json:"name"`
	InputDigest string `json:"input_digest,omitempty"`
	Input       string `json:"input,omitempty" jsonschema:"its JSON, for showing, cut after 200 bytes"`
}

// Step is one step of a run.
type Step struct {
	ID string `json:"id" jsonschema:"its place in the code: 3 is the third step, and 3.1 the first inside that"`
	Call
	State      StepState `json:"state" jsonschema:"running, waiting, due, unknown, done, failed or timed_out"`
	Attempt    int       `json:"attempt,omitempty" jsonschema:"from 1"`
	AtMostOnce bool      `json:"at_most_once,omitempty"`
	Until      time.Time `json:"until,omitzero" jsonschema:"when its timer fires"`
	Outcome
}

// PollRequest asks for runs that need a worker. It claims nothing.
type PollRequest struct {
	Workflows []string `json:"workflows" jsonschema:"those whose code the worker has"`
	Limit     int      `json:"limit,omitempty" jsonschema:"default and at most 500"`
	Wait      Duration `json:"wait,omitempty" jsonschema:"how long to wait for one"`
}

// Offer lists runs that were ready a moment ago.
type Offer struct {
	Runs []Offered `json:"runs"`
}

// Offered is a run to claim.
type Offered struct {
	Name     string `json:"name"`
	Workflow string `json:"workflow"`
}

// ClaimRequest takes a run that is ready. Any other is a conflict.
type ClaimRequest struct {
	Worker   string   `json:"worker" jsonschema:"a name, for showing"`
	Workflow string   `json:"workflow" jsonschema:"the code that the worker is going to run"`
	Lease    Duration `json:"lease,omitempty" jsonschema:"how long it may go without renewing; from 1s to 1h, default 10s"`
}

// Claim is a worker's right to take a run on.
type Claim struct {
	Epoch     uint64   `json:"epoch" jsonschema:"goes with each of the worker's commands"`
	UID       string   `json:"uid" jsonschema:"the run's"`
	Lease     Duration `json:"lease"`
	Input     Value    `json:"input,omitempty"`
	Fresh     bool     `json:"fresh,omitempty" jsonschema:"the history has no step"`
	Unchecked bool     `json:"unchecked,omitempty" jsonschema:"it has a sandbox, so send check before any step"`
}

// EpochRequest is the body of a worker's command that says nothing more. Once an
// epoch has ended, every command with it is interrupted.
type EpochRequest struct {
	Epoch uint64 `json:"epoch"`
}

// StepRequest asks for a step: its recorded outcome, or else its beginning. It may
// be sent any number of times.
type StepRequest struct {
	Epoch uint64 `json:"epoch"`
	ID    string `json:"id" jsonschema:"its place in the code: 3 is the third step, and 3.1 the first inside that"`
	Kind  string `json:"kind,omitempty" jsonschema:"call (default), sleep, wait, exec, write, read, check or goal"`
	Name  string `json:"name" jsonschema:"one line of at most 128 bytes; of a wait, the signal's; it goes into the log"`

	Input       Value  `json:"input,omitempty" jsonschema:"of a call"`
	InputDigest string `json:"input_digest,omitempty" jsonschema:"at most 64 bytes, to compare in place of the input"`
	InputText   string `json:"input_text,omitempty" jsonschema:"with input_digest: what to show in place of the input"`
	AtMostOnce  bool   `json:"at_most_once,omitempty" jsonschema:"of a call: never repeat it after a crash"`

	Duration  Duration      `json:"duration,omitempty" jsonschema:"of a sleep; of a wait, its deadline, default none"`
	Exec      *ExecRequest  `json:"exec,omitempty" jsonschema:"of an exec; without stream"`
	Write     *WriteRequest `json:"write,omitempty" jsonschema:"of a write; in one piece"`
	Path      string        `json:"path,omitempty" jsonschema:"of a read"`
	Condition *Condition    `json:"condition,omitempty" jsonschema:"of a check or a goal; it replaces one of the same name"`

	Wait Duration `json:"wait,omitempty" jsonschema:"how long to wait while it is waiting, or the service is doing it"`
}

// Retry says how often a call that fails is tried.
type Retry struct {
	Attempts   int      `json:"attempts" jsonschema:"in all"`
	Backoff    Duration `json:"backoff,omitempty" jsonschema:"before the second attempt, and doubled for each after it; default 1s"`
	MaxBackoff Duration `json:"max_backoff,omitempty" jsonschema:"default 100 times backoff"`
}

// Report is what a worker says that a call or a run came to.
type Report struct {
	Result  Value    `json:"result,omitempty" jsonschema:"at most 512KiB; default null"`
	Pieces  []string `json:"pieces,omitempty" jsonschema:"instead of result: its JSON, up to 16MiB, as put has stored it in this epoch"`
	Failure *Failure `json:"failure,omitempty" jsonschema:"instead of a result"`
	Steps   int      `json:"steps,omitempty" jsonschema:"how many steps the code began directly inside it"`
}

// FinishRequest records an attempt at a call. One that is not at most once needs
// no step command before it.
type FinishRequest struct {
	Epoch       uint64 `json:"epoch"`
	ID          string `json:"id"`
	Name        string `json:"name"`
	Input       Value  `json:"input,omitempty"`
	InputDigest string `json:"input_digest,omitempty"`
	InputText   string `json:"input_text,omitempty"`
	Attempt     int    `json:"attempt,omitempty" jsonschema:"default 1"`
	Report
	Retry   *Retry `json:"retry,omitempty" jsonschema:"with a failure: have it tried again"`
	Unknown bool   `json:"unknown,omitempty" jsonschema:"instead of an outcome: block the run until someone settles the step"`
}

// PutRequest stores a piece of a large result, for as long as the epoch lasts.
type PutRequest struct {
	Epoch      uint64 `json:"epoch"`
	DataBase64 []byte `json:"data_base64" jsonschema:"at most 512KiB"`
}

// PutReply names a stored piece.
type PutReply struct {
	ID string `json:"id"`
}

// ReleaseRequest ends a claim on a run that has not finished.
type ReleaseRequest struct {
	Epoch    uint64   `json:"epoch"`
	Awaiting []string `json:"awaiting,omitempty" jsonschema:"the steps that the code waits for; unless all still wait, the run is ready"`
	Block    string   `json:"block,omitempty" jsonschema:"instead: block the run, with this message"`
}

// CompleteRequest ends a run. A result is accepted only if the goals hold.
type CompleteRequest struct {
	Epoch uint64 `json:"epoch"`
	Report
}
