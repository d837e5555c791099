package workflow

import (
	"errors"
	"fmt"

	"github.com/sandstate/sandstate/schemas"
)

var (
	// ErrTimeout is wrapped by the error of a wait whose deadline came first.
	ErrTimeout = errors.New("the deadline came before the signal")
	// ErrCancelled is wrapped by the error of a run that was cancelled.
	ErrCancelled = errors.New("it was cancelled")
	// ErrFinal, wrapped in a step's error, keeps the step from being tried again.
	ErrFinal = errors.New("not to be tried again")
	// ErrUnknownOutcome, wrapped in a step's error, blocks the run until someone says
	// whether the step happened.
	ErrUnknownOutcome = errors.New("the outcome is unknown")
)

// Failure is the recorded error of a step or a run. Only its text is kept, so code
// that tells errors apart should return what it needs in the result.
type Failure struct {
	// Step is the step's name, and empty for a run.
	Step string
	schemas.Failure
}

func (f *Failure) Error() string {
	if f.Step == "" {
		return f.Message
	}
	return fmt.Sprintf("step %q: %s", f.Step, f.Message)
}

// Unwrap lets [schemas.CodeOf] find the code of a step that the service refused.
func (f *Failure) Unwrap() error {
	if f.Code == "" {
		return nil
	}
	return &schemas.Error{Code: f.Code, Message: f.Message}
}

// Blocked is the error of a run that needs a person.
type Blocked struct {
	Run string
	schemas.Block
}

func (b *Blocked) Error() string {
	text := fmt.Sprintf("run %q is blocked: %s", b.Run, b.Detail)
	if c := b.Recorded; c != nil {
		text += fmt.Sprintf("\nrecorded: %s %q %s", c.Kind, c.Name, c.Input)
	}
	if c := b.Replayed; c != nil {
		text += fmt.Sprintf("\nreplayed: %s %q %s", c.Kind, c.Name, c.Input)
	}
	if b.Message != "" {
		text += "\n" + b.Message
	}
	return text
}
