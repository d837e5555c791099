package process

import (
	"cmp"
	"context"
	"errors"
)

// ErrHungUp means that the VMM's control socket has closed, so the VMM has
// exited or is of no more use.
var ErrHungUp = errors.New("the VMM hung up")

// Do runs op once the operation before it has ended. If ctx ends first, an op
// that has begun still runs to its end, so the VMM is never left between states.
// An op that fails with ErrHungUp ends the process, and Do then returns Err.
func (p *Process) Do(ctx context.Context, op func() error) error {
	if err := cmp.Or(ctx.Err(), p.Err()); err != nil {
		return err
	}
	select {
	case p.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	result := make(chan error, 1)
	go func() {
		defer func() { <-p.turn }()
		err := op()
		if errors.Is(err, ErrHungUp) {
			p.Kill() // a process that is exiting keeps its own status
			<-p.Done()
			err = p.Err()
		}
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
