package display

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sandstate/sandstate/schemas"
)

// A step carries its last failure through the events of its next attempt.
func TestATimelineTellsOfAFailedAttemptOnce(t *testing.T) {
	step := schemas.Step{Call: schemas.Call{Kind: schemas.StepCall, Input: "7"}, Attempt: 2, Outcome: schemas.Outcome{Failure: &schemas.Failure{Message: "no"}}}
	detail := func(state schemas.StepState, until time.Time) string {
		step.State, step.Until = state, until
		return stepDetail(schemas.Entry{Step: &step})
	}
	next := time.Now()
	assert.Equal(t, "attempt 1 failed: no; next at "+stamp(next), detail(schemas.StepWaiting, next))
	assert.Equal(t, "attempt 2 is due", detail(schemas.StepDue, time.Time{}))
	assert.Equal(t, "began 7", detail(schemas.StepRunning, time.Time{}))
	assert.Equal(t, "failed: no", detail(schemas.StepFailed, time.Time{}))
}
