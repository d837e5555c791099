package owner

import (
	"context"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// step is something that has happened in the guest and awaits its commit.
type step struct {
	cause sandbox.Cause
	// decide is nil for a detached start, which is in the log already and only
	// needs a snapshot.
	decide func(sandbox.State) sandbox.Change
	// always asks for a snapshot whatever the sandbox's durability.
	always bool
	// ends is the process whose exit it is, if any.
	ends string
	done chan error
}

func fail(steps []*step, err error) {
	for _, s := range steps {
		s.done <- err
	}
}

// acknowledge returns once a step is as durable as the sandbox promises.
func (r *Run) acknowledge(ctx context.Context, cause sandbox.Cause, decide func(sandbox.State) sandbox.Change) error {
	return r.submit(ctx, &step{cause: cause, decide: decide})
}

func (r *Run) submit(ctx context.Context, st *step) error {
	st.done = make(chan error, 1)
	_, err := onActor(ctx, r, func(a *actor) (struct{}, error) {
		switch {
		case st.always || a.view.State.Spec.Durability == schemas.DurabilityStep && !failpoint.Planted("ack-early"):
			r.steps = append(r.steps, st)
		case st.decide == nil:
			st.done <- nil
		default:
			st.done <- a.commit(r, st.cause, st.decide)
		}
		return struct{}{}, nil
	})
	if err != nil {
		return err
	}
	select {
	case err := <-st.done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
