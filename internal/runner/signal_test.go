package runner_test

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

// Otherwise a host with many runs would read each one's whole history at each signal.
func TestASignalReadsOnlyWhatIsNewHoweverManyRunsThereAre(t *testing.T) {
	w := newWorld(t)
	const steps = 300
	epoch := w.begin("long", "")
	for i := range steps {
		w.must("long", schemas.VerbFinish, &schemas.FinishRequest{Epoch: epoch, ID: strconv.Itoa(i + 1), Name: "call"})
	}
	w.must("long", schemas.VerbSignal, &schemas.SignalRequest{Name: "first"})
	for i := range 100 {
		name := "other-" + strconv.Itoa(i)
		w.must(name, schemas.VerbStart, &schemas.StartRequest{Workflow: "flow"})
		w.must(name, schemas.VerbSignal, &schemas.SignalRequest{Name: "first"})
	}
	before := w.Conn.Stats().InMsgs
	w.must("long", schemas.VerbSignal, &schemas.SignalRequest{Name: "second"})
	require.Less(t, w.Conn.Stats().InMsgs-before, uint64(steps/4))
}
