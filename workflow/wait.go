package workflow

import (
	"context"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

// inService is a step that the service does.
func inService[Out any](ctx context.Context, req schemas.StepRequest) (out Out, err error) {
	p, leave, err := enter(ctx, req)
	if err != nil {
		return out, err
	}
	defer leave()
	step, _, err := p.replay()
	if err == nil && step == nil {
		step = new(schemas.Step)
		*step, err = p.ask()
	}
	switch {
	case err != nil:
		return out, err
	case step.State == schemas.StepTimedOut:
		return out, fmt.Errorf("wait for %q: %w", step.Name, ErrTimeout)
	}
	return outcome[Out](p, *step)
}

// Sleep returns d after the run first got here, whatever has happened meanwhile. A long
// sleep takes no worker.
func Sleep(ctx context.Context, name string, d time.Duration) error {
	_, err := inService[any](ctx, schemas.StepRequest{Kind: schemas.StepSleep, Name: name, Duration: schemas.Duration(max(d, 0))})
	return err
}

// Wait returns the value of a signal, which may have come already. If timeout is not
// zero and passes first, the error wraps [ErrTimeout]. A long wait takes no worker.
//
// A signal answers the run's first wait for its name, unless it gives the id of a later
// one. So in a loop, give each wait a name of its own.
//
// A signal without a value gives T's zero value. One that does not fit T blocks the run,
// so take a [schemas.Value] from senders who may get it wrong.
func Wait[T any](ctx context.Context, signal string, timeout time.Duration) (T, error) {
	if timeout < 0 {
		timeout = time.Nanosecond
	}
	return inService[T](ctx, schemas.StepRequest{Kind: schemas.StepWait, Name: signal, Duration: schemas.Duration(timeout)})
}
