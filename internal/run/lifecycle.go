package run

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sandstate/sandstate/schemas"
)

// Create makes a run that is ready.
func Create(uid, secret string, req schemas.StartRequest, input *schemas.Payload) Change {
	return Change{schemas.EventCreated, schemas.RunEvent{
		UID: uid, To: schemas.RunReady, Workflow: req.Workflow, Labels: req.Labels, Secret: secret, Input: input,
	}}
}

// Fork makes a run whose history starts with the one that has led to s, which is a
// state of the run that origin names.
//
// The fork's sandbox starts from the last step's snapshot, so the fork does any
// open sandbox step for itself. It has no signal that had not been taken.
func (s State) Fork(uid, secret string, origin schemas.RunOrigin, sandbox string) (Change, error) {
	if len(s.Ancestors) >= MaxAncestors {
		return Change{}, schemas.Errorf(schemas.CodeTooLarge, "the run is the last of a chain of %d forks, which is the limit", MaxAncestors)
	}
	c := Create(uid, secret, schemas.StartRequest{Workflow: s.Workflow, Labels: s.Labels}, s.Input)
	c.Data.Ancestors = append(slices.Clip(s.Ancestors), schemas.Ancestor{RunOrigin: origin, From: s.Born, Through: s.Sequence, Secret: s.Secret})
	progress := s.Progress
	progress.Open = without(s.Open, InSandbox)
	for i := range progress.Open {
		progress.Open[i].Epoch = 0
	}
	if c.Data.Progress = &progress; s.Sandbox != nil {
		c.Data.Sandbox = new(*s.Sandbox)
		c.Data.Sandbox.Name, c.Data.Sandbox.UID, c.Data.Sandbox.Sequence = sandbox, "", 0
	}
	return c, nil
}

// Take gives a run that is ready to a worker.
func (s State) Take(name string, req schemas.ClaimRequest) (Change, error) {
	switch err := s.CheckExists(name); {
	case err != nil:
		return Change{}, err
	case req.Workflow != s.Workflow:
		return Change{}, schemas.Errorf(schemas.CodeInvalid, "run %q is of the workflow %q, not %q", name, s.Workflow, req.Workflow)
	case s.Status != schemas.RunReady:
		return Change{}, schemas.Errorf(schemas.CodeConflict, "run %q is %s, and only one that is ready can be claimed", name, s.Status)
	}
	c := s.transition(schemas.EventClaimed, schemas.RunRunning)
	c.Data.Worker, c.Data.Lease = req.Worker, req.Lease
	return c, nil
}

// Release ends the claim. The run then waits only if its worker has missed nothing.
func (s State) Release(reason string, awaiting []string) Change {
	c := s.transition(schemas.EventReleased, schemas.RunWaiting)
	c.Data.Reason, c.Data.Worker = reason, s.Claim.Worker
	// A call stays due throughout a later attempt, which may be waiting for a step inside it.
	needsWorker := func(step schemas.StepEvent) bool {
		return step.State != schemas.StepWaiting && (step.State != schemas.StepDue ||
			!slices.ContainsFunc(awaiting, func(id string) bool { return id != step.ID && Within(id, step.ID) }))
	}
	if len(awaiting) == 0 || slices.ContainsFunc(awaiting, func(id string) bool { return s.OpenStep(id) == nil }) || slices.ContainsFunc(s.Open, needsWorker) {
		c.Data.To = schemas.RunReady
	}
	return c
}

// Halt blocks the run, which ends any claim.
func (s State) Halt(reason, detail string, block schemas.BlockEvent) Change {
	c := s.transition(schemas.EventBlocked, schemas.RunBlocked)
	c.Data.Reason, c.Data.Detail, c.Data.Block = reason, detail, &block
	return c
}

// Resume lets a blocked run try again, without the conditions named. It returns
// nil if there is nothing to do.
func (s State) Resume(name string, req schemas.RunResumeRequest) (*Change, error) {
	switch err := s.CheckExists(name); {
	case err != nil:
		return nil, err
	case s.Block == nil && (req.Adopt || len(req.Waive) > 0):
		return nil, schemas.Errorf(schemas.CodeConflict, "run %q is %s, and adopt and waive are for one that is blocked", name, s.Status)
	case s.Block == nil:
		return nil, nil
	case s.Block.Reason == schemas.BlockUnknownOutcome:
		return nil, schemas.Errorf(schemas.CodeConflict, "run %q stays blocked: %s", name, s.Block.Detail)
	case req.Adopt && s.Sandbox == nil:
		return nil, schemas.Errorf(schemas.CodeInvalid, "run %q has no sandbox to adopt", name)
	}
	c := s.transition(schemas.EventResumed, schemas.RunReady)
	for _, waived := range req.Waive {
		if !slices.ContainsFunc(s.Conditions, func(c schemas.Declared) bool { return c.Name == waived }) {
			return nil, schemas.Errorf(schemas.CodeNotFound, "run %q has no check or goal named %.200q", name, waived)
		} else if !slices.Contains(c.Data.Waived, waived) {
			c.Data.Waived = append(c.Data.Waived, waived)
		}
	}
	return &c, nil
}

// Checked records that the sandbox and the checks have passed under this claim.
func (s State) Checked(results []schemas.ConditionResult) Change {
	c := s.change(schemas.EventChecked)
	c.Data.Conditions = results
	return c
}

// Restored names the sandbox that has been made from the run's snapshot, with the
// sequence of its first event.
func (s State) Restored(uid string, born uint64) Change {
	b := *s.Sandbox
	b.UID, b.Sequence = uid, born
	return s.Bind(s.change(schemas.EventSandboxRestored), b)
}

// RestoreName marks a sandbox as made from the run's present snapshot.
func (s State) RestoreName() string { return s.UID + "/" + strconv.FormatUint(s.BoundAt, 10) }

// Complete ends the run with a result or a failure.
func (s State) Complete(result, failure *schemas.Payload, goals []schemas.ConditionResult) Change {
	c := s.transition(schemas.EventCompleted, schemas.RunCompleted)
	if failure != nil {
		c = s.transition(schemas.EventFailed, schemas.RunFailed)
	}
	c.Data.Result, c.Data.Failure, c.Data.Conditions = result, failure, goals
	return c
}

// Cancel ends the run where it stands.
func (s State) Cancel() Change { return s.transition(schemas.EventCancelled, schemas.RunCancelled) }

// Delete ends the run and gives up all that it keeps. With damage it also restarts the log.
func (s State) Delete(damage string) Change {
	c := s.transition(schemas.EventDeleted, schemas.RunDeleted)
	if c.Data.UID, c.Data.Detail = cmp.Or(s.UID, "unknown"), damage; damage != "" {
		c.Type = schemas.EventReset
	}
	return c
}
