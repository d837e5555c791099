package runner_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

// A sandbox that was made from such a snapshot would do the step a second time.
func TestNoSnapshotIsAdoptedInTheMiddleOfASandboxStep(t *testing.T) {
	w := newWorld(t)
	epoch := w.begin("run", "box")
	exec := func() *schemas.StepRequest {
		return &schemas.StepRequest{
			Epoch: epoch, ID: "1", Kind: schemas.StepExec, Name: "exec", Exec: &schemas.ExecRequest{Argv: []string{"true"}}, Wait: schemas.Duration(time.Minute),
		}
	}
	w.sandboxDown = true
	w.refuses(schemas.CodeUnavailable, "run", schemas.VerbStep, exec())
	w.must("run", schemas.VerbRelease, &schemas.ReleaseRequest{Epoch: epoch, Block: "panic"})
	w.refuses(schemas.CodeConflict, "run", schemas.VerbResume, &schemas.RunResumeRequest{Adopt: true})

	w.sandboxDown = false
	w.must("run", schemas.VerbResume, &schemas.RunResumeRequest{})
	epoch = w.claim("run")
	require.Equal(t, schemas.StepDone, w.must("run", schemas.VerbStep, exec()).(schemas.Step).State)
}
