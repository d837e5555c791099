package runner

import (
	"context"
	"fmt"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// Order is something that a run asks of a sandbox.
type Order struct {
	Address          schemas.Address
	RequestID, Actor string
	// UID, if set, is the only sandbox of that name that will do. Any other is CodeNotFound.
	UID     string
	Verb    string
	Request any
	// Key is an idempotency key. Since is a sequence of the sandbox's log before which
	// it was not used: if the sandbox may have forgotten it, the error is CodeInterrupted.
	Key   string
	Since uint64
}

func (j *job) order(name string) Order {
	return Order{
		Address:   schemas.Address{Namespace: j.Address.Namespace, Kind: schemas.KindSandbox, Name: name},
		RequestID: j.Cause.RequestID, Actor: j.Cause.Actor,
	}
}

// follow visits a sandbox's events after one sequence, through another.
func (j *job) follow(ctx context.Context, address schemas.Address, after, through uint64, visit func(events.Event) error) error {
	for after < through {
		page, _, err := j.SandboxLog.Read(ctx, address, after, int(min(through-after, 500)))
		if err != nil {
			return err
		} else if len(page) == 0 {
			return schemas.Errorf(schemas.CodeCorrupt, "the log of sandbox %q ends before event %d", address.Name, through)
		}
		for _, e := range page {
			if err := visit(e); err != nil {
				return err
			}
			after = e.Sequence
		}
	}
	return nil
}

// examine loads the run's sandbox. If the run cannot go on with what has that name,
// it gives the reason to block.
func (j *job) examine(ctx context.Context, s run.State) (box sandbox.State, reason string, err error) {
	b := s.Sandbox
	address := j.order(b.Name).Address
	v, err := j.SandboxLog.Load(ctx, address)
	switch box = v.State; {
	case err != nil || !box.Exists() || isRestored(s, box):
		return box, "", err
	case box.UID != b.UID:
		return box, schemas.BlockReplaced, nil
	case box.Sequence < b.Sequence:
		return box, schemas.BlockRolledBack, nil
	case uint64(box.Timeline) <= b.Sequence:
		return box, "", nil
	}
	then, err := j.SandboxLog.LoadAt(ctx, address, b.Sequence)
	descent := then.State.Descent()
	if err == nil {
		err = j.follow(ctx, address, b.Sequence, box.Sequence, descent.Follow)
	}
	// With damage in between, nothing shows that it descends.
	if schemas.CodeOf(err) == schemas.CodeCorrupt || (err == nil && !descent.Holds()) {
		return box, schemas.BlockRolledBack, nil
	}
	return box, "", err
}

// isRestored reports whether the run has made box, and has yet to log that.
func isRestored(s run.State, box sandbox.State) bool {
	return box.UID != s.Sandbox.UID && box.Spec.Origin != nil && box.Spec.Origin.Restore == s.RestoreName()
}

func explain(reason, name, sandbox string) string {
	what := "has been replaced by another of its name"
	if reason == schemas.BlockRolledBack {
		what = "has gone back to before the run's last step"
	}
	return fmt.Sprintf("sandbox %q %s: remove it and `sandstate run resume %s` to have it made again from that step, or resume with --adopt to go on with it as it is",
		sandbox, what, name)
}

// checkUnchanged fails unless the run's sandbox is there, with all the run's steps.
func (t *turn) checkUnchanged() error {
	box, reason, err := t.examine(t.ctx, t.State)
	switch {
	case err != nil:
		return err
	case reason != "" || !box.Exists():
		return schemas.Errorf(schemas.CodeConflict, "sandbox %q is no longer as the step left it, so only --retry can settle that", t.State.Sandbox.Name)
	}
	return nil
}

// checkBetweenSteps fails if the run's sandbox may hold part of a step that has not been
// committed. One made again from a snapshot of that would do the step twice.
func (t *turn) checkBetweenSteps() error {
	step := t.State.SandboxStep()
	if step == nil || step.State != schemas.StepRunning {
		return nil
	}
	box, reason, err := t.examine(t.ctx, t.State)
	if err != nil || reason != "" || !box.Exists() {
		return err
	}
	return schemas.Errorf(schemas.CodeConflict,
		"step %s, %q, is under way in sandbox %q, which is still the run's: resume without --adopt", step.ID, step.Name, t.State.Sandbox.Name)
}

// ensureSandbox returns the run with the given uid once its sandbox exists and has
// all its steps. It makes one that was deleted again, and blocks the run on any other change.
func (j *job) ensureSandbox(ctx context.Context, uid string) (run.State, error) {
	for {
		s, box, err := j.verifySandbox(ctx, uid)
		if err != nil || box.Exists() {
			return s, err
		}
		origin := s.Sandbox.Source
		origin.Run, origin.Restore = j.Address.Name, s.RestoreName()
		o := j.order(s.Sandbox.Name)
		o.Key = "restore " + origin.Restore + " " + box.UID
		err = j.Host.Restore(ctx, o, *s.Sandbox, origin)
		if code := schemas.CodeOf(err); err != nil && code != schemas.CodeAlreadyExists && code != schemas.CodeInterrupted {
			return s, fmt.Errorf("make sandbox %q again: %w", s.Sandbox.Name, err)
		}
		failpoint.Reach("run-restored")
	}
}

// verifySandbox is ensureSandbox that leaves a deleted sandbox as it is.
func (j *job) verifySandbox(ctx context.Context, uid string) (s run.State, box sandbox.State, err error) {
	for again := true; again && err == nil; {
		var t *turn
		if t, err = j.read(ctx); err != nil {
			break
		}
		if s = t.State; s.UID != uid || s.Status.Finished() {
			return s, box, schemas.Errorf(schemas.CodeInterrupted, "run %q has been ended", t.name)
		}
		var reason string
		box, reason, err = j.examine(ctx, s)
		if again = reason != "" || (box.Exists() && isRestored(s, box)); !again || err != nil {
			break
		}
		err = j.act(ctx, func(t *turn) error {
			switch {
			case t.State.RestoreName() != s.RestoreName() || t.State.Status.Finished():
				return nil
			case reason != "":
				return t.block(t.State.Halt(reason, explain(reason, t.name, s.Sandbox.Name), schemas.BlockEvent{}))
			}
			return t.append(t.State.Restored(box.UID, box.Born))
		})
	}
	return s, box, err
}
