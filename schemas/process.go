package schemas

import "time"

// MaxPiece is the most bytes of input, output or file content in one message.
const MaxPiece = 512 << 10

// VerbResize sets the size of a process's terminal.
const VerbResize = "resize"

// ExecRequest runs a program in the guest. Unless it sets Stream or Detach,
// the reply comes when the program has ended.
type ExecRequest struct {
	Argv        []string          `json:"argv" jsonschema:"the program and its arguments; no shell is involved"`
	Env         map[string]string `json:"env,omitempty" jsonschema:"added to the sandbox's"`
	Cwd         string            `json:"cwd,omitempty" jsonschema:"default the image's, or else the user's home"`
	Stdin       string            `json:"stdin,omitempty" jsonschema:"at most 512KiB"`
	StdinBase64 []byte            `json:"stdin_base64,omitempty" jsonschema:"instead of stdin, for any bytes"`
	OpenStdin   bool              `json:"open_stdin,omitempty" jsonschema:"more input follows by the stdin verb; needs stream or detach"`
	Stream      bool              `json:"stream,omitempty" jsonschema:"reply early, and make the program wait for the logs verb rather than drop output"`
	Detach      bool              `json:"detach,omitempty" jsonschema:"reply once the start is acknowledged"`
	Timeout     Duration          `json:"timeout,omitempty" jsonschema:"kill it after running this long"`
	Retry       bool              `json:"retry,omitempty" jsonschema:"run it again if a recovery loses it"`
	User        string            `json:"user,omitempty" jsonschema:"a name or uid, and optionally :group; default root"`
	Terminal    *TerminalSize     `json:"terminal,omitempty" jsonschema:"run it on a terminal of this size; all its output is then stdout"`
	Hold        bool              `json:"hold,omitempty" jsonschema:"keep the sandbox from pausing for idleness while it runs"`
	Restart     bool              `json:"restart,omitempty" jsonschema:"run it again after a cold boot; needs detach"`
}

// TerminalSize is in characters.
type TerminalSize struct {
	Rows int `json:"rows,omitempty" jsonschema:"default 24"`
	Cols int `json:"cols,omitempty" jsonschema:"default 80"`
}

// Traits are what stays true of a process through pauses, forks and rollbacks.
type Traits struct {
	Terminal bool `json:"terminal,omitempty" jsonschema:"it runs on a terminal"`
	Hold     bool `json:"hold,omitempty" jsonschema:"the sandbox is not idle while it runs"`
	Restart  bool `json:"restart,omitempty" jsonschema:"it runs again, under the same id, after a cold boot"`
}

// ProcessState is where a process stands, as the log has it.
type ProcessState string

const (
	// ProcessRunning lasts until the exit is acknowledged, through pauses too.
	ProcessRunning ProcessState = "running"
	// ProcessExited means that the exit status is committed.
	ProcessExited ProcessState = "exited"
	// ProcessInterrupted means that it was lost, or its sandbox stopped.
	ProcessInterrupted ProcessState = "interrupted"
)

// Process describes a program started by exec.
type Process struct {
	ID        string       `json:"id"`
	State     ProcessState `json:"state"`
	ExitCode  *int         `json:"exit_code,omitempty" jsonschema:"set once exited; 128+n after signal n"`
	Signal    int          `json:"signal,omitempty"`
	TimedOut  bool         `json:"timed_out,omitempty"`
	Detached  bool         `json:"detached,omitempty"`
	Recovered bool         `json:"recovered,omitempty" jsonschema:"it was picked up from a snapshot after a failure, so some of its work may have run twice"`
	Retries   int          `json:"retries,omitempty" jsonschema:"how often it was started again"`
	Reason    string       `json:"reason,omitempty" jsonschema:"why it was interrupted"`
	Argv      []string     `json:"argv,omitempty" jsonschema:"given by ps alone, cut after 1KiB"`
	StartedAt time.Time    `json:"started_at"`
	EndedAt   time.Time    `json:"ended_at,omitzero"`
	Traits
}

// Output is a process with one piece of its output. Each stream's bytes are
// in its text field or, if they are not plain UTF-8, in its base64 field.
type Output struct {
	Process
	Stdout        string `json:"stdout"`
	Stderr        string `json:"stderr"`
	StdoutBase64  []byte `json:"stdout_base64,omitempty" jsonschema:"instead of stdout, if the bytes are not plain text"`
	StderrBase64  []byte `json:"stderr_base64,omitempty" jsonschema:"instead of stderr, likewise"`
	StdoutSkipped int64  `json:"stdout_skipped,omitempty" jsonschema:"bytes before this piece that are no longer kept"`
	StderrSkipped int64  `json:"stderr_skipped,omitempty"`
	Cursor        Cursor `json:"cursor" jsonschema:"where the next piece starts"`
	More          bool   `json:"more,omitempty" jsonschema:"another piece is ready"`
	Truncated     bool   `json:"truncated,omitempty" jsonschema:"this reply holds only part of the output so far"`
}

// PSRequest lists processes.
type PSRequest struct {
	All bool `json:"all,omitempty" jsonschema:"ended ones too"`
}

// ProcessList lists processes, oldest first.
type ProcessList struct {
	Processes []Process `json:"processes"`
}

// LogsRequest reads one piece of a process's output.
type LogsRequest struct {
	ID      string   `json:"id"`
	Cursor  Cursor   `json:"cursor,omitzero" jsonschema:"from the reply before; default the start"`
	Tail    *int64   `json:"tail,omitempty" jsonschema:"instead of cursor, start this many bytes before the end of each stream"`
	Wait    Duration `json:"wait,omitempty" jsonschema:"how long to wait for output or the end"`
	Passive bool     `json:"passive,omitempty" jsonschema:"do not undo a pause that someone asked for"`
}

// WaitRequest waits for a process to end.
type WaitRequest struct {
	ID      string   `json:"id"`
	Wait    Duration `json:"wait,omitempty" jsonschema:"reply after this long even if it still runs; default no limit"`
	Passive bool     `json:"passive,omitempty" jsonschema:"do not undo a pause that someone asked for"`
}

// KillRequest signals a process and the rest of its session.
type KillRequest struct {
	ID     string `json:"id"`
	Signal string `json:"signal,omitempty" jsonschema:"a name or number, default TERM"`
}

// StdinRequest sends one piece of input to a process started with OpenStdin.
type StdinRequest struct {
	ID         string `json:"id"`
	Offset     int64  `json:"offset,omitempty" jsonschema:"bytes that this writer has sent before; a repeat is harmless"`
	Writer     string `json:"writer,omitempty" jsonschema:"a unique name with offsets of its own, for one of several senders"`
	Data       string `json:"data,omitempty" jsonschema:"at most 512KiB"`
	DataBase64 []byte `json:"data_base64,omitempty" jsonschema:"instead of data, for any bytes"`
	EOF        bool   `json:"eof,omitempty" jsonschema:"close the input after this piece; on a terminal, press Ctrl-D"`
	Passive    bool   `json:"passive,omitempty" jsonschema:"do not undo a pause that someone asked for"`
}

// StdinReply says whether the piece was taken.
type StdinReply struct {
	Accepted bool `json:"accepted" jsonschema:"false if the process is not reading yet: send the piece again"`
}

// ResizeRequest sets the size of a process's terminal, in characters.
type ResizeRequest struct {
	ID      string `json:"id"`
	Rows    int    `json:"rows"`
	Cols    int    `json:"cols"`
	Passive bool   `json:"passive,omitempty" jsonschema:"do not undo a pause that someone asked for"`
}

// ResizeReply says whether the size was taken.
type ResizeReply struct {
	Accepted bool `json:"accepted" jsonschema:"false if it was passive and the sandbox is paused: send it again"`
}
