package runner

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/runlog"
	"github.com/sandstate/sandstate/internal/seal"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// fork copies nothing: the new run's first event names stretches of this one's
// history. The command's key is kept in the new run.
func (j *job) fork(ctx context.Context, req *schemas.RunForkRequest) (schemas.Run, error) {
	child := *j
	child.Address = run.Address(j.Address.Namespace, req.Name)
	child.handle = j.Runner.handle(child.Address)
	key := *j.Cause.Key
	key.Digest += " " + j.Address.Name
	child.Cause.Key = &key
	made, err := child.steer(ctx, func(t *turn) error {
		source, err := j.read(t.ctx)
		if err = cmp.Or(err, source.State.CheckExists(source.name)); err != nil {
			return err
		}
		if t.State.Exists() {
			return schemas.Errorf(schemas.CodeAlreadyExists, "run %q already exists: choose another name", t.name)
		}
		return t.branch(source, req)
	})
	if err != nil || made.Sandbox == "" {
		return made, err
	}
	// A worker would make the sandbox too, and says so if it cannot.
	if _, err := child.ensureSandbox(ctx, made.UID); err != nil {
		j.Logger.Warn("could not make a fork's sandbox yet", "run", child.Address.Key(), "error", err)
	}
	return made, nil
}

func (t *turn) branch(source *turn, req *schemas.RunForkRequest) error {
	at, origin, err := source.cut(req.At)
	if err != nil {
		return err
	}
	sandbox := cmp.Or(req.Sandbox, req.Name)
	if at.Sandbox != nil {
		box, err := t.SandboxLog.Load(t.ctx, t.order(sandbox).Address)
		if err = cmp.Or(err, box.State.CheckFree(sandbox)); err != nil {
			return err
		}
	} else if req.Sandbox != "" {
		return schemas.Errorf(schemas.CodeInvalid, "run %q has no sandbox, so its fork gets none to name", source.name)
	}
	secret, err := t.vault.NewSecret(t.ctx, t.next())
	if err != nil {
		return err
	}
	change, err := at.Fork(uuid.NewString(), secret, origin, sandbox)
	if err != nil {
		return err
	}
	if err := t.conclude(change, seal.Ring{Vault: t.vault, Secrets: []string{secret}}); err != nil {
		return err
	}
	// The command is settled, so a repeat of it would not come this way again.
	for made := t.State.UID; ; {
		err := t.undoIfOrphaned(source, made)
		if !errors.Is(err, events.ErrConflict) && (schemas.CodeOf(err) != schemas.CodeUnavailable || !wait.For(t.ctx, lookAgain)) {
			return err
		}
	}
}

// undoIfOrphaned deletes the fork with a uid if its source may have gone before it
// was made, since a collection may then be erasing what that kept.
func (t *turn) undoIfOrphaned(source *turn, uid string) error {
	now, err := source.look(t.ctx, source.handle)
	if err != nil || (now.State.Exists() && now.State.UID == source.State.UID) {
		return err
	}
	fork, err := t.read(t.ctx)
	if err == nil && fork.State.Exists() && fork.State.UID == uid {
		err = fork.append(fork.State.Delete(""))
	}
	return cmp.Or(err, schemas.Errorf(schemas.CodeInterrupted, "run %q was deleted while it was being forked", source.name))
}

// cut returns the state just before the first event of a step, or the present.
func (t *turn) cut(at string) (run.State, schemas.RunOrigin, error) {
	origin := schemas.RunOrigin{Run: t.name, UID: t.State.UID}
	var first runlog.Place
	var err error
	switch {
	case at != "":
		origin.Step, first, err = t.findStep(at)
	case t.State.Status.Finished():
		first = runlog.Place{Stretch: len(t.State.Ancestors), Sequence: t.Sequence()}
	default:
		return t.State, origin, nil
	}
	if err != nil || failpoint.Planted("fork-keeps-answers") {
		return t.State, origin, err
	}
	stretch := runlog.Stretches(t.View)[first.Stretch]
	origin.Run, origin.UID = stretch.Run, stretch.UID
	v, err := t.Log.LoadAt(t.ctx, run.Address(t.Address().Namespace, stretch.Run), first.Sequence-1)
	return v.State, origin, err
}

// findStep returns the id of the step with an id or a name, and the place of the
// first event of it or inside it.
func (t *turn) findStep(which string) (id string, first runlog.Place, err error) {
	var named []string
	begun := map[string]runlog.Place{}
	for r, err := range runlog.Walk(t.ctx, t.Log, t.View, runlog.Place{}) {
		if err != nil {
			return "", first, err
		}
		step := r.Data.Step
		if step == nil {
			continue
		}
		if step.Name == which && len(named) < 10 && !slices.Contains(named, step.ID) {
			named = append(named, step.ID)
		}
		for id := step.ID; id != ""; id = id[:max(0, strings.LastIndexByte(id, '.'))] {
			if _, seen := begun[id]; !seen {
				begun[id] = r.Place
			}
		}
	}
	switch first, found := begun[which]; {
	case found && protocol.CheckStepID(which) == nil:
		return which, first, nil
	case len(named) == 1:
		return named[0], begun[named[0]], nil
	case len(named) > 1:
		return "", first, schemas.Errorf(schemas.CodeInvalid, "run %q has several steps named %q: give an id, such as %s", t.name, which, strings.Join(named, ", "))
	}
	return "", first, schemas.Errorf(schemas.CodeNotFound, "run %q has no step %q: `sandstate run show %[1]s` lists them", t.name, which)
}
