package sandbox_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// tree remembers every checkpoint that was ever made, and what it was made from.
type tree struct {
	*history
	from  map[uint64]uint64
	at    uint64
	named map[string]bool
}

func (m *tree) grow(c sandbox.Change) {
	m.do(c)
	m.from[m.Sequence], m.at = m.at, m.Sequence
}

// retained follows the true ancestry to the nearest checkpoint that is left.
func (m *tree) retained(sequence uint64) uint64 {
	for sequence != 0 && m.CheckpointAt(sequence) == nil {
		sequence = m.from[sequence]
	}
	return sequence
}

func (m *tree) check(t *rapid.T) {
	kinds := map[string]int{}
	for _, c := range m.Checkpoints {
		kinds[c.Kind]++
		require.Equal(t, m.retained(m.from[c.Sequence]), c.Parent, c.Name)
		require.Equal(t, c.Kind == schemas.CheckpointNamed, m.named[c.Name])
		require.Contains(t, m.Snapshots(), c.Snapshot)
	}
	require.Len(t, m.named, kinds[schemas.CheckpointNamed])
	require.LessOrEqual(t, max(kinds[schemas.CheckpointAuto], kinds[schemas.CheckpointUndo]), sandbox.KeepNewest)
	require.Equal(t, m.retained(m.at), m.Head)
	var folded sandbox.State
	require.NoError(t, json.Unmarshal([]byte(marshal(t, m.State)), &folded))
	require.Equal(t, m.State, folded, "a fold is the state")
}

func TestTheLineageIsTheTrueAncestryOfWhatIsRetained(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &tree{history: running(t), from: map[uint64]uint64{2: 1}, at: 2, named: map[string]bool{}}
		pick := func(t *rapid.T) *sandbox.Checkpoint {
			if len(m.Checkpoints) == 0 {
				t.Skip()
			}
			return rapid.SampledFrom(m.Checkpoints).Draw(t, "checkpoint")
		}
		t.Repeat(map[string]func(*rapid.T){
			"":     m.check,
			"step": func(*rapid.T) { m.grow(m.Checkpoint(schemas.ReasonPeriodic, m.snapshot())) },
			"name": func(*rapid.T) {
				c := m.Name(schemas.CheckpointRequest{}, m.snapshot())
				m.named[c.Data.Checkpoint.Name] = true
				m.grow(c)
			},
			"remove": func(t *rapid.T) {
				name := pick(t).Name
				c, err := m.RemoveCheckpoint(name)
				require.NoError(t, err)
				delete(m.named, name)
				m.do(c)
			},
			"rollback": func(t *rapid.T) {
				target, left, frozen := pick(t), m.snapshot(), m.State
				before := marshal(t, frozen)
				m.grow(m.Leave(target.Name, left))
				_, err := m.FindCheckpoint(target.Name)
				require.NoError(t, err, "leaving has pushed out the target")
				d := m.do(m.RollBack(target.Name, sandbox.Start{Snapshot: target.Snapshot}, true))
				m.at = target.Sequence
				undo, err := m.Choose(d.Undo)
				require.NoError(t, err)
				require.Equal(t, []any{left, target.Snapshot.Manifest, m.Sequence}, []any{undo, m.Snapshot.Manifest, m.Owner.Epoch})
				require.Equal(t, before, marshal(t, frozen), "an earlier state has changed")
			},
		})
	})
}

func TestNamedCheckpointsAreLimited(t *testing.T) {
	h := running(t)
	for i := range sandbox.MaxNamed {
		require.NoError(t, h.CheckName(fmt.Sprint("c", i)))
		h.do(h.Name(schemas.CheckpointRequest{Name: fmt.Sprint("c", i)}, h.snapshot()))
	}
	require.Equal(t, schemas.CodeAlreadyExists, schemas.CodeOf(h.CheckName("c0")))
	require.Equal(t, schemas.CodeTooLarge, schemas.CodeOf(h.CheckName("")))
}

func TestARevivedProcessKeepsItsFirstOutcome(t *testing.T) {
	h := running(t)
	id := h.exec("early", false)
	to := sandbox.Start{Snapshot: h.snapshot(), Processes: h.Bequest()}
	h.do(h.Name(schemas.CheckpointRequest{Name: "one"}, to.Snapshot))
	h.do(h.FinishProcess(schemas.ProcessEvent{ID: id, ExitCode: new(3)}))
	late := h.exec("late", true)
	h.do(h.Leave("one", h.snapshot()))
	require.Equal(t, []string{late}, h.do(h.RollBack("one", to, true)).Interrupted)
	require.Equal(t, schemas.ProcessRunning, h.Process(id).State)
	require.Equal(t, 3, *h.ProcessByKey("early").ExitCode)
	require.Empty(t, h.recover().Lost, "the checkpoint's memory holds it")
}

func TestAChildNumbersItsProcessesAboveItsParents(t *testing.T) {
	parent := running(t)
	inherited := parent.exec("key", false)
	child := &history{t: t}
	child.do(child.Create("child", spec, sandbox.Start{Snapshot: parent.snapshot(), Processes: parent.Bequest(), Base: parent.Sequence}, "host", "i"))
	require.Empty(t, child.do(child.Start(schemas.ReasonRequested, false, nil)).Interrupted)
	own := child.exec("key", false)
	require.Equal(t, []string{"p3", "p6"}, []string{inherited, own})
	require.True(t, slices.IsSortedFunc(child.Running, sandbox.ByStart))
}

func TestOnlyPinsOutliveADeletion(t *testing.T) {
	h := running(t)
	h.exec("key", false)
	pinned := h.snapshot()
	h.do(h.StartFork(schemas.ForkRequest{Names: []string{"child"}}, pinned))
	pin := h.Sequence
	h.do(h.Delete(schemas.ReasonRequested, ""))
	require.Empty(t, h.Snapshots())
	require.Empty(t, h.Records())
	h.do(h.Create("next", schemas.Spec{Memory: 1}, image, "host", "i"))
	require.Empty(t, h.Records())
	require.Equal(t, schemas.Pin{Snapshot: pinned, Env: spec.Env}, h.PinAt(pin).Pin)
	h.do(h.FinishFork(pin, nil))
	require.Equal(t, []any{0, "next"}, []any{len(h.Pins), h.UID})
}

// Each event of a history comes a second after the last.
func TestTheMeterLeavesOutTheTimeThatAHostWasDead(t *testing.T) {
	h := running(t) // from second 1
	h.exec("a", false)
	h.exec("b", false)
	h.do(h.Recover(sandbox.Failure{Reason: schemas.ReasonHostLost, Host: "lost", LastAlive: dawn.Add(3 * time.Second)}, "next", "i"))
	h.do(h.Recovered())                                  // second 5
	h.do(h.Pause(schemas.ReasonRequested, h.snapshot())) // second 6
	m := h.Metered(dawn.Add(time.Minute))
	require.Equal(t, []time.Duration{3 * time.Second, 54 * time.Second}, []time.Duration{m.Ran, m.Paused})
	h.do(h.Stop(nil))
	require.Equal(t, time.Second, h.Metered(dawn.Add(time.Hour)).Paused)
}
