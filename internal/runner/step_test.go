package runner_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

// Settling the outer step would drop the inner one, with no outcome in the history.
func TestAStepCannotBeInDoubtWhileOneInsideItIsOpen(t *testing.T) {
	w := newWorld(t)
	epoch := w.begin("run", "")
	w.must("run", schemas.VerbStep, &schemas.StepRequest{Epoch: epoch, ID: "1.1", Name: "pay", AtMostOnce: true})
	w.refuses(schemas.CodeConflict, "run", schemas.VerbFinish, &schemas.FinishRequest{Epoch: epoch, ID: "1", Name: "outer", Unknown: true, Report: schemas.Report{Steps: 1}})

	w.must("run", schemas.VerbFinish, &schemas.FinishRequest{Epoch: epoch, ID: "1.1", Name: "pay"})
	w.refuses(schemas.CodeInterrupted, "run", schemas.VerbFinish, &schemas.FinishRequest{Epoch: epoch, ID: "1", Name: "outer", Unknown: true})
	require.Equal(t, schemas.BlockUnknownOutcome, w.get("run").Block.Reason)
}
