package schemas

import "time"

// The types of run events, beside created, claimed, released, resumed, deleted and
// reset. On the wire each follows "sandstate.run.".
const (
	EventStepStarted     = "step_started"
	EventStepFinished    = "step_finished"
	EventStepRetrying    = "step_retrying"
	EventTimerFired      = "timer_fired"
	EventSignalled       = "signalled"
	EventSettled         = "settled"
	EventChecked         = "checked"
	EventSandboxRestored = "sandbox_restored"
	EventBlocked         = "blocked"
	EventCompleted       = "completed"
	EventFailed          = "failed"
	EventCancelled       = "cancelled"
)

// RunEvent is the data of every run event.
type RunEvent struct {
	UID    string   `json:"uid"`
	To     RunState `json:"to" jsonschema:"the run's state after the event"`
	Reason string   `json:"reason,omitempty"`
	Detail string   `json:"detail,omitempty" jsonschema:"what went wrong, in a sentence"`

	Workflow  string            `json:"workflow,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Secret    string            `json:"secret,omitempty" jsonschema:"the object with the key that seals the run's payloads"`
	Input     *Payload          `json:"input,omitempty"`
	Ancestors []Ancestor        `json:"ancestors,omitempty" jsonschema:"of a fork: the stretches of other runs that its history starts with"`
	Progress  *Progress         `json:"progress,omitempty" jsonschema:"of a fork: where those have got to"`

	Worker string   `json:"worker,omitempty"`
	Lease  Duration `json:"lease,omitempty"`

	Step       *StepEvent        `json:"step,omitempty" jsonschema:"the step as this event leaves it"`
	Signal     *Signal           `json:"signal,omitempty"`
	Sandbox    *RunSandbox       `json:"sandbox,omitempty" jsonschema:"the run's sandbox and its snapshot from this event on"`
	Conditions []ConditionResult `json:"conditions,omitempty"`
	Waived     []string          `json:"waived,omitempty"`
	Block      *BlockEvent       `json:"block,omitempty"`
	Result     *Payload          `json:"result,omitempty"`
	Failure    *Payload          `json:"failure,omitempty"`
	Key        *Key              `json:"key,omitempty"`
}

// Payload is JSON that the log must not show. The history verb gives it plain.
type Payload struct {
	Sealed  []byte   `json:"sealed,omitempty" jsonschema:"up to 1KiB, encrypted with a key that is erased with the run"`
	Objects []string `json:"objects,omitempty" jsonschema:"instead, if it is larger: the objects that hold its pieces"`
}

// StepEvent is a [Step] as the log has it.
type StepEvent struct {
	ID         string    `json:"id"`
	Kind       string    `json:"kind"`
	Name       string    `json:"name"`
	State      StepState `json:"state"`
	Attempt    int       `json:"attempt"`
	AtMostOnce bool      `json:"at_most_once,omitempty"`
	Until      time.Time `json:"until,omitzero"`
	Epoch      uint64    `json:"epoch,omitempty" jsonschema:"the claim under which the attempt began"`
	After      uint64    `json:"after,omitempty" jsonschema:"the sequence of the sandbox's log when the attempt began"`
	Input      Payload   `json:"input" jsonschema:"its digest and its beginning"`
	Result     *Payload  `json:"result,omitempty" jsonschema:"of a check or a goal, the condition"`
	Failure    *Payload  `json:"failure,omitempty"`
}

// Signal is an answer.
type Signal struct {
	Name  string   `json:"name"`
	Value *Payload `json:"value,omitempty" jsonschema:"set if no wait has taken it yet; otherwise it is the step's result"`
}

// RunSandbox is all that making a run's sandbox again takes.
type RunSandbox struct {
	Name     string   `json:"name"`
	UID      string   `json:"uid,omitempty" jsonschema:"empty while a fork's sandbox has not been made"`
	Sequence uint64   `json:"sequence,omitempty" jsonschema:"of the sandbox's event as of which it has the snapshot"`
	Snapshot Snapshot `json:"snapshot"`
	Spec     *Spec    `json:"spec,omitempty" jsonschema:"absent if it is as before"`
	Base     uint64   `json:"base"`
	Source   Origin   `json:"source" jsonschema:"the sandbox of which the snapshot was taken"`
}

// BlockEvent is a [Block] as the log has it.
type BlockEvent struct {
	Step    string   `json:"step,omitempty"`
	Private *Payload `json:"private,omitempty" jsonschema:"both sides of a divergence, or a message"`
}

// Ancestor is a stretch of another run's log.
type Ancestor struct {
	RunOrigin
	From    uint64 `json:"from"`
	Through uint64 `json:"through"`
	Secret  string `json:"secret"`
}

// Progress is how far a run has come, in bounded room.
type Progress struct {
	Steps      int         `json:"steps,omitempty" jsonschema:"how many have ended"`
	Ended      []Span      `json:"ended,omitempty" jsonschema:"those that have, except inside one that has"`
	Open       []StepEvent `json:"open,omitempty"`
	Conditions []Declared  `json:"conditions,omitempty"`
}

// Span is consecutive steps, both ends included.
type Span struct {
	In   string `json:"in,omitempty" jsonschema:"the id of the step that they are inside"`
	From int    `json:"from"`
	To   int    `json:"to"`
}

// Declared is a condition that is in force.
type Declared struct {
	Kind      string  `json:"kind"`
	Name      string  `json:"name"`
	Condition Payload `json:"condition"`
}
