package runner_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

// A run that stayed ready would be claimed and released for as long as it waits.
func TestARunRestsOnAWaitInsideARetriedStep(t *testing.T) {
	w := newWorld(t)
	epoch := w.begin("run", "")
	w.retry("run", epoch, "1", 1)
	w.retry("run", epoch, "1.1", 1)
	w.must("run", schemas.VerbStep, &schemas.StepRequest{Epoch: epoch, ID: "1.1.1", Kind: schemas.StepWait, Name: "go"})
	release := func() schemas.RunState {
		return w.must("run", schemas.VerbRelease, &schemas.ReleaseRequest{Epoch: epoch, Awaiting: []string{"1.1.1"}}).(schemas.Run).State
	}
	require.Equal(t, schemas.RunWaiting, release())
	require.Equal(t, schemas.RunReady, w.must("run", schemas.VerbSignal, &schemas.SignalRequest{Name: "go"}).(schemas.Run).State)

	epoch = w.claim("run")
	w.must("run", schemas.VerbStep, &schemas.StepRequest{Epoch: epoch, ID: "1.1.2", Kind: schemas.StepWait, Name: "again"})
	w.retry("run", epoch, "2", 1)
	beside := w.must("run", schemas.VerbRelease, &schemas.ReleaseRequest{Epoch: epoch, Awaiting: []string{"1.1.2"}})
	require.Equal(t, schemas.RunReady, beside.(schemas.Run).State, "an attempt that is due elsewhere needs a worker")
}
