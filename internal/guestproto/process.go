package guestproto

import (
	"fmt"
	"time"
)

// Spec describes a process to start.
type Spec struct {
	// ID is chosen by the host. Starting a known ID again does nothing.
	ID   string            `msgpack:"id"`
	Argv []string          `msgpack:"argv"`
	Env  map[string]string `msgpack:"env,omitempty"`
	Cwd  string            `msgpack:"cwd,omitempty"`
	// Input is the first bytes of stdin, at most MaxPiece.
	Input []byte `msgpack:"input,omitempty"`
	// OpenStdin keeps stdin open after Input.
	OpenStdin bool `msgpack:"open_stdin,omitempty"`
	// Lossless blocks the process rather than drop output that is unread.
	Lossless bool `msgpack:"lossless,omitempty"`
	// Timeout, if positive, kills the process's session once the guest has run
	// for that long.
	Timeout time.Duration `msgpack:"timeout,omitempty"`
	// User is a name or uid, and optionally :group. Empty is root.
	User string `msgpack:"user,omitempty"`
	// Terminal, if set, gives the process a terminal in place of its three pipes.
	Terminal *TerminalSize `msgpack:"terminal,omitempty"`
}

// TerminalSize is in characters.
type TerminalSize struct {
	Rows int `msgpack:"rows"`
	Cols int `msgpack:"cols"`
}

// MaxTerminalSide is the most rows or columns that a terminal has.
const MaxTerminalSide = 1<<16 - 1

// ResizeRequest sets the size of a process's terminal.
type ResizeRequest struct {
	ID   string       `msgpack:"id"`
	Size TerminalSize `msgpack:"size"`
}

// Process is the state of a started [Spec].
type Process struct {
	ID string `msgpack:"id"`
	// PID is zero if the program could not be executed.
	PID    int  `msgpack:"pid"`
	Exited bool `msgpack:"exited,omitempty"`
	// ExitCode is 128+n for a process ended by signal n.
	ExitCode int  `msgpack:"exit_code,omitempty"`
	Signal   int  `msgpack:"signal,omitempty"`
	TimedOut bool `msgpack:"timed_out,omitempty"`
}

// MaxSignal is the highest signal number.
const MaxSignal = 64

// Validate checks that every field is in range.
func (p Process) Validate() error {
	switch {
	case p.ID == "" || len(p.ID) > MaxID:
		return fmt.Errorf("a process id of %d bytes", len(p.ID))
	case p.PID < 0 || p.PID > 1<<22:
		return fmt.Errorf("pid %d is out of range", p.PID)
	case p.ExitCode < 0 || p.ExitCode > 255:
		return fmt.Errorf("exit code %d is out of range", p.ExitCode)
	case p.Signal < 0 || p.Signal > MaxSignal:
		return fmt.Errorf("signal %d is out of range", p.Signal)
	}
	return nil
}

// ProcessList holds every known process, oldest first.
type ProcessList struct {
	Processes []Process `msgpack:"processes"`
}

// Target names a process.
type Target struct {
	ID string `msgpack:"id"`
}

// SignalRequest sends a signal to a process's session.
type SignalRequest struct {
	ID     string `msgpack:"id"`
	Signal int    `msgpack:"signal"`
	// Operation, if set, makes a repeat under the same name do nothing.
	Operation string `msgpack:"operation,omitempty"`
}

// MaxWriters is how many writers a process's stdin remembers.
const MaxWriters = 256

// StdinRequest is a piece of stdin. Offset counts its writer's bytes, from the end
// of Spec.Input.
type StdinRequest struct {
	ID     string `msgpack:"id"`
	Offset int64  `msgpack:"offset"`
	Data   []byte `msgpack:"data,omitempty"`
	EOF    bool   `msgpack:"eof,omitempty"`
	// Writer names a sender with offsets of its own. It needs VersionUsers.
	Writer string `msgpack:"writer,omitempty"`
}
