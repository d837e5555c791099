package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// maxRead bounds a file that a step reads, so that its base64 fits a result.
	maxRead = 8 << 20
	// removalGrace is how long after a stop its sandbox may turn out to be on its way out.
	removalGrace = 5 * time.Second
)

// errAnew has a step in a sandbox looked at again, since that was deleted or replaced.
var errAnew = errors.New("the sandbox is another")

// beginInSandbox notes where the sandbox's log stands, since a rollback from here
// on could take the step's effect and leave its key.
func (t *turn) beginInSandbox(step schemas.StepEvent) (run.Change, error) {
	box, err := t.SandboxLog.Load(t.ctx, t.order(t.State.Sandbox.Name).Address)
	if err != nil {
		return run.Change{}, err
	}
	step.After = box.Sequence()
	return t.State.Begin(step)
}

// drive does a step that has begun, and commits it, whatever becomes of its worker.
// It reports false if that takes longer than patience.
func (j *job) drive(ctx context.Context, uid string, step schemas.StepEvent, req *schemas.StepRequest, patience time.Duration) (bool, error) {
	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := j.Host.Join(patient, fmt.Sprintf("step %s %s %d", uid, step.ID, step.Attempt), func(ctx context.Context) (any, error) {
		for {
			if err := j.attempt(ctx, uid, step, req); !errors.Is(err, errAnew) {
				return nil, err
			}
		}
	})
	if err != nil && patient.Err() != nil {
		return false, ctx.Err()
	}
	return true, err
}

// attempt is safe to make any number of times, at once too. The sandbox does the
// step once under its key, and one made again from the last snapshot has neither
// the step nor the key.
func (j *job) attempt(ctx context.Context, uid string, step schemas.StepEvent, req *schemas.StepRequest) error {
	s, err := j.ensureSandbox(ctx, uid)
	if err != nil || !isOpen(s, uid, step) {
		return err
	}
	o := j.order(s.Sandbox.Name)
	o.UID, o.Key = s.Sandbox.UID, fmt.Sprintf("step %s %s %d %s", uid, step.ID, step.Attempt, s.Sandbox.UID)
	if failpoint.Planted("sandbox-step-unkeyed") {
		o.Key = ""
	}
	before, err := j.SandboxLog.Load(ctx, o.Address)
	if err != nil {
		return err
	}
	o.Since = max(step.After, before.State.Born)
	result, err := j.perform(ctx, o, req)
	failpoint.Reach("run-performed")

	box, stale := j.aftermath(ctx, o.Address, err)
	var failure *schemas.Failure
	switch code := schemas.CodeOf(err); {
	case stale != nil:
		return stale
	case !box.Exists() || box.UID != o.UID:
		return errAnew
	case code == schemas.CodeInterrupted && box.Status != schemas.StateRunning && box.Detail != "":
		return schemas.Errorf(schemas.CodeConflict, "%v", err) // it is parked, and the step goes on when it runs again
	case code == schemas.CodeInterrupted && req.Kind == schemas.StepRead:
		return schemas.Errorf(schemas.CodeUnavailable, "%v", err)
	case code == schemas.CodeInterrupted:
		return j.doubtInSandbox(ctx, uid, step, "it was interrupted in the sandbox", err)
	case code == schemas.CodeInvalid, code == schemas.CodeNotFound, code == schemas.CodeTooLarge, code == schemas.CodeConflict, code == schemas.CodeAlreadyExists:
		failure = &schemas.Failure{Code: code, Message: protocol.Cut(err.Error(), protocol.MaxFailure)}
	case err != nil:
		return err
	}
	pinned := false
	err = j.Host.Pin(ctx, o, func(b schemas.RunSandbox) error {
		pinned = true
		failpoint.Reach("run-pinned")
		return j.commit(ctx, uid, step, o, b, result, failure)
	})
	if !pinned && schemas.CodeOf(err) == schemas.CodeNotFound {
		return errAnew
	}
	return err
}

// aftermath loads a sandbox after a command has ended with err. An rm stops one that has
// volumes first, and that stop must not be taken for the last word.
func (j *job) aftermath(ctx context.Context, address schemas.Address, err error) (sandbox.State, error) {
	for began := time.Now(); ; wait.For(ctx, removalGrace/100) {
		v, stale := j.SandboxLog.Load(ctx, address)
		s := v.State
		if stale != nil || schemas.CodeOf(err) != schemas.CodeInterrupted || s.Status != schemas.StateStopped || len(s.Spec.Volumes) == 0 ||
			time.Since(began) > removalGrace {
			return s, stale
		}
	}
}

func isOpen(s run.State, uid string, step schemas.StepEvent) bool {
	open := s.OpenStep(step.ID)
	return s.UID == uid && open != nil && open.State == schemas.StepRunning && open.Attempt == step.Attempt
}

func (j *job) perform(ctx context.Context, o Order, req *schemas.StepRequest) (any, error) {
	switch req.Kind {
	case schemas.StepExec:
		o.Verb, o.Request = schemas.VerbExec, req.Exec
		for { // a long pause ends the wait, and not the process
			var out schemas.Output
			if err := j.Host.Send(ctx, o, &out); err != nil || req.Exec.Detach || out.State != schemas.ProcessRunning {
				return out, err
			}
		}
	case schemas.StepWrite:
		var out schemas.WriteReply
		o.Verb, o.Request = schemas.VerbWrite, req.Write
		err := j.Host.Send(ctx, o, &out)
		return out, err
	}
	data := []byte{}
	err := j.readFile(ctx, o, req.Path, maxRead, func(piece []byte) { data = append(data, piece...) })
	return data, err
}

// readFile gives take the pieces of a file of at most limit bytes.
func (j *job) readFile(ctx context.Context, o Order, path string, limit int64, take func([]byte)) error {
	o.Verb, o.Key, o.Since = schemas.VerbRead, "", 0
	for piece := (schemas.ReadReply{More: true}); piece.More; {
		o.Request, piece = &schemas.ReadRequest{Path: path, Offset: piece.Next}, schemas.ReadReply{}
		switch err := j.Host.Send(ctx, o, &piece); {
		case err != nil:
			return err
		case piece.Dir:
			return schemas.Errorf(schemas.CodeInvalid, "%.200q is a folder", path)
		case max(piece.Size, piece.Next) > limit:
			return schemas.Errorf(schemas.CodeTooLarge, "%.200q is over the limit of %v", path, schemas.Size(limit))
		}
		take(protocol.Join(piece.Data, piece.DataBase64))
	}
	return nil
}

// commit appends the step's outcome and the snapshot b as one event, unless b might
// not hold the step.
func (j *job) commit(ctx context.Context, uid string, step schemas.StepEvent, o Order, b schemas.RunSandbox, result any, failure *schemas.Failure) error {
	// A rollback since the step's own look at the sandbox may have taken earlier steps.
	s, box, err := j.verifySandbox(ctx, uid)
	if err != nil || s.Sandbox.UID != b.UID {
		return cmp.Or(err, errAnew)
	}
	undone := false
	if uint64(box.Timeline) > o.Since {
		err = j.follow(ctx, o.Address, o.Since, b.Sequence, func(e events.Event) error {
			undone = undone || sandbox.Undoes(e)
			return nil
		})
	}
	if undone || schemas.CodeOf(err) == schemas.CodeCorrupt {
		return j.doubtInSandbox(ctx, uid, step, "the sandbox went back before the step was committed", nil)
	} else if err != nil {
		return err
	}
	return j.act(ctx, func(t *turn) error {
		switch {
		case !isOpen(t.State, uid, step):
			return nil
		case t.State.RestoreName() != s.RestoreName():
			return errAnew
		}
		var done, failed *schemas.Payload
		var err error
		if failure != nil {
			failed, err = t.seal(failure)
		} else {
			done, err = t.seal(result)
		}
		if err != nil {
			return err
		}
		return t.append(t.State.Bind(t.State.End(step, done, failed), b))
	})
}

func (j *job) doubtInSandbox(ctx context.Context, uid string, step schemas.StepEvent, why string, cause error) error {
	// If earlier steps have gone too, that is the thing to say.
	if _, _, err := j.verifySandbox(ctx, uid); err != nil {
		return err
	}
	return j.act(ctx, func(t *turn) (err error) {
		if !isOpen(t.State, uid, step) {
			return nil
		}
		var private *schemas.Payload
		if cause != nil {
			if private, err = t.seal(sealedBlock{Message: protocol.Cut(cause.Error(), protocol.MaxFailure)}); err != nil {
				return err
			}
		}
		return t.block(t.State.Doubt(t.name, step, why, private))
	})
}
