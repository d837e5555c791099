package sandbox_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// followed is a history with a descent from one of its states.
type followed struct {
	*history
	descent *sandbox.Descent
	undone  bool
}

func (f *followed) do(c sandbox.Change) {
	e, err := c.Event(sandbox.Cause{})
	require.NoError(f.t, err)
	e.Sequence = f.Sequence + 1
	require.NoError(f.t, f.descent.Follow(e))
	f.undone = f.undone || sandbox.Undoes(e)
	f.history.do(c)
}

// The model marks a guest's contents, and copies the mark into each checkpoint.
func TestDescentFollowsRollbacksBothWays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := running(t)
		h.do(h.Name(schemas.CheckpointRequest{Name: "before"}, h.snapshot()))
		h.do(h.Checkpoint(schemas.ReasonStep, h.snapshot()))
		f := &followed{history: h, descent: h.Descent()}
		has, marked := true, map[string]bool{h.Snapshot.Manifest: true}
		snapshot := func() schemas.Snapshot {
			marked[h.snapshot().Manifest] = has
			return h.snapshot()
		}
		t.Repeat(map[string]func(*rapid.T){
			"periodic": func(*rapid.T) { f.do(f.Checkpoint(schemas.ReasonPeriodic, snapshot())) },
			"name":     func(*rapid.T) { f.do(f.Name(schemas.CheckpointRequest{Name: fmt.Sprint("n", f.Sequence)}, snapshot())) },
			"recover": func(*rapid.T) {
				f.do(f.Checkpoint(schemas.ReasonPeriodic, snapshot()))
				f.do(f.Recover(crash, "next", "i2"))
				f.do(f.Recovered())
			},
			"rollback": func(t *rapid.T) {
				target := rapid.SampledFrom(f.Checkpoints).Draw(t, "target")
				f.do(f.Leave(target.Name, snapshot()))
				f.do(f.RollBack(target.Name, sandbox.Start{Snapshot: target.Snapshot}, true))
				has = marked[target.Snapshot.Manifest]
				require.True(t, f.undone)
			},
			"": func(t *rapid.T) { require.Equal(t, has, f.descent.Holds()) },
		})
	})
}

func TestDescentEndsWithTheLossOfAnEarlierOperationAlone(t *testing.T) {
	for _, earlier := range []bool{true, false} {
		h := running(t)
		if earlier {
			h.do(h.WriteFile(schemas.WriteReply{}))
		}
		f := &followed{history: h, descent: h.Descent()}
		f.do(f.WriteFile(schemas.WriteReply{}))
		f.do(f.Recover(crash, "next", "i2"))
		f.do(f.Recovered())
		require.Equal(t, !earlier, f.descent.Holds())
		require.True(t, f.undone)
	}
}
