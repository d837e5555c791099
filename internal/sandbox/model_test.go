package sandbox_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// guest is what a VM or a snapshot really holds. The model works losses out
// from these sets, where the rules work them out from sequences.
type guest struct {
	memory, disk []uint64 // the sequences of the operations in each
	processes    []string
}

type capture struct {
	schemas.Snapshot
	guest
}

// model drives the rules as hosts would, and checks every event.
type model struct {
	history
	vm, saved guest
	upload    *capture
	captures  int
	epochs    map[uint64]bool
	// crashes counts the recoveries begun since the last new snapshot.
	crashes int
	// crowded is set once more operations have been unsaved than can be listed.
	crowded bool
}

func TestAnyLifeKeepsTheInvariants(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{history: history{t: t}, epochs: map[uint64]bool{}}
		t.Repeat(map[string]func(*rapid.T){
			"": m.check,
			"next": func(t *rapid.T) {
				moves := []func(*rapid.T){m.create}
				switch {
				case !m.Exists():
				case m.Failure != sandbox.Failure{}:
					moves = []func(*rapid.T){m.recovered, m.recovered, m.crash, m.crash, m.park, m.reset}
				case m.Status == schemas.StateRunning:
					moves = []func(*rapid.T){m.operate, m.operate, m.operate, m.exec, m.exec, m.capture, m.checkpoint, m.crash, m.rest, m.other}
				case m.Claimed():
					moves = []func(*rapid.T){m.start, m.start, m.start, m.release, m.claim, m.other}
				default:
					moves = []func(*rapid.T){m.claim, m.claim, m.claim, m.stopPaused, m.other}
				}
				moves[rapid.Uint32().Draw(t, "move")%uint32(len(moves))](t)
			},
		})
	})
}

func (m *model) other(t *rapid.T) {
	rapid.SampledFrom([]func(*rapid.T){m.reset, m.remove, m.flood, m.park}).Draw(t, "other")(t)
}

func marshal(t require.TestingT, s sandbox.State) string {
	data, err := json.Marshal(s)
	require.NoError(t, err)
	return string(data)
}

func (m *model) check(t *rapid.T) {
	var folded sandbox.State
	require.NoError(t, json.Unmarshal([]byte(marshal(t, m.State)), &folded))
	require.Equal(t, m.State, folded, "a fold is the state")
	require.LessOrEqual(t, max(len(m.Unsaved), len(m.Commands)), sandbox.Window)
	require.LessOrEqual(t, len(m.Ended), sandbox.MaxEnded)
	require.Equal(t, m.Status == schemas.StateRunning, m.Describe(web).Host != "")
	if m.Status == schemas.StateStopped || m.Status == schemas.StateDeleted {
		require.Empty(t, m.Running)
		require.False(t, m.Snapshot.Memory)
	}
	if m.Status == schemas.StatePaused {
		require.True(t, m.Snapshot.Memory)
	}
}

// log commits c, and checks what holds of every event.
func (m *model) log(c sandbox.Change) schemas.SandboxEvent {
	before, frozen, cause := m.State, marshal(m.t, m.State), keyed(fmt.Sprint(m.Sequence))
	d := m.commit(cause, c)
	after := marshal(m.t, m.State)
	// A host whose append is refused applies another event to the same state.
	rival := history{before, m.t}
	rival.commit(keyed("rival"), c)
	require.Equal(m.t, frozen, marshal(m.t, before), "%s changed its input", c.Type)
	require.Equal(m.t, after, marshal(m.t, m.State), "%s shares memory with a rival", c.Type)

	if m.Status != before.Status || d.To != "" {
		from := before.Status
		if c.Type == schemas.EventCreated {
			from = schemas.StateNone
		}
		require.Equal(m.t, []any{m.UID, from, m.Status, spec.CPUs, spec.Memory, spec.Labels}, []any{d.UID, d.From, d.To, d.CPUs, d.Memory, d.Labels})
		require.NotEmpty(m.t, d.Reason)
		require.Equal(m.t, m.Status == schemas.StateRunning, m.Claimed() && c.Type != schemas.EventCreated)
	}
	if claims := c.Type == schemas.EventCreated || c.Type == schemas.EventClaimed; claims {
		require.False(m.t, m.epochs[m.Owner.Epoch], "epoch %d again", m.Owner.Epoch)
		require.Equal(m.t, m.Sequence, m.Owner.Epoch)
		m.epochs[m.Owner.Epoch] = true
	} else if m.Claimed() {
		require.Equal(m.t, before.Owner, m.Owner)
	}
	if m.Status != schemas.StateRunning {
		m.crashes, m.upload = 0, nil
	}
	return d
}

// fallBack requires d to name exactly what the saved snapshot lacks.
func (m *model) fallBack(d schemas.SandboxEvent, memory bool) {
	kept := m.saved
	if !memory {
		kept = guest{memory: kept.disk, disk: kept.disk}
	}
	var lost, listed []uint64
	for _, op := range m.vm.memory {
		if !slices.Contains(kept.memory, op) {
			lost = append(lost, op)
		}
	}
	for _, op := range d.Lost {
		if op.Type != schemas.EventExecStarted {
			listed = append(listed, op.Sequence)
		}
	}
	if m.crowded {
		require.Subset(m.t, lost, listed)
		require.GreaterOrEqual(m.t, len(listed)+d.LostMore, len(lost))
	} else {
		require.Equal(m.t, lost, listed)
		require.Zero(m.t, d.LostMore)
	}
	m.vm, m.saved, m.upload = kept, kept, nil
}

// report is fallBack for a failure, which must also account for each process.
func (m *model) report(c sandbox.Change) {
	var gone, retried, interrupted, listed []string
	memory := m.Snapshot.Memory
	for _, p := range m.Running {
		if memory && slices.Contains(m.saved.processes, p.ID) {
			continue
		}
		if gone = append(gone, p.ID); p.Retry && c.Data.To != schemas.StateStopped {
			retried = append(retried, p.ID)
		} else {
			interrupted = append(interrupted, p.ID)
		}
	}
	d := m.log(c)
	for _, op := range d.Lost {
		if op.Type == schemas.EventExecStarted {
			listed = append(listed, op.Process)
		}
	}
	require.ElementsMatch(m.t, gone, listed)
	require.Equal(m.t, [][]string{retried, interrupted}, [][]string{d.Retried, d.Interrupted})
	require.NotNil(m.t, d.Lost, "an empty list says that nothing was lost")
	require.Equal(m.t, []any{crash.Host, crash.LastAlive}, []any{d.LostHost, d.LastAlive})
	for _, id := range interrupted {
		require.Equal(m.t, schemas.ProcessInterrupted, m.Process(id).State)
	}
	m.fallBack(d, memory)
}

func (m *model) take(synced bool) *capture {
	// Only a sync that a committed snapshot vouches for counts.
	c := &capture{m.snapshot(), guest{memory: m.vm.memory, disk: m.saved.disk}}
	if synced {
		c.disk = c.memory
	}
	for _, p := range m.Running {
		c.processes = append(c.processes, p.ID)
	}
	m.captures++
	c.Manifest, c.Unsynced, m.upload = fmt.Sprint("c", m.captures), !synced, nil
	return c
}

func (m *model) create(*rapid.T) {
	m.log(m.Create(fmt.Sprint("uid", m.Sequence), spec, image, "host", "i"))
	m.vm, m.saved, m.crowded = guest{}, guest{}, false
}

func (m *model) claim(t *rapid.T) {
	m.log(m.Claim(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "host"), "i"))
}

func (m *model) release(*rapid.T) { m.log(m.Release(schemas.ReasonStartFailed, "no")) }
func (m *model) remove(*rapid.T)  { m.log(m.Delete(schemas.ReasonRequested, "")) }

func (m *model) start(t *rapid.T) {
	cold := !m.Snapshot.Memory || rapid.Bool().Draw(t, "cold")
	var booted *schemas.Snapshot
	if cold && rapid.Bool().Draw(t, "booted") {
		booted = new(m.snapshot())
	}
	d := m.log(m.Start(schemas.ReasonWoken, cold, booted))
	m.fallBack(d, !cold)
	require.Equal(t, map[bool]string{true: schemas.BootCold, false: schemas.BootMemory}[cold], d.Boot)
	require.False(t, cold && len(m.Running) > 0, "a process survived a cold boot")
}

func (m *model) exec(t *rapid.T) {
	c, err := m.StartProcess(schemas.ProcessEvent{Detached: false, Retry: rapid.Bool().Draw(t, "retry")})
	require.NoError(t, err)
	require.Nil(t, m.Process(c.Data.Process.ID), "a process id came again")
	m.log(c)
}

func (m *model) operate(t *rapid.T) {
	c := m.WriteFile(schemas.WriteReply{Path: "/f"})
	if len(m.Running) > 0 {
		id := rapid.SampledFrom(m.Running).Draw(t, "process").ID
		c = rapid.SampledFrom([]sandbox.Change{
			c, m.SignalProcess(id, 15), m.FinishProcess(schemas.ProcessEvent{ID: id, ExitCode: new(0), Output: "out"}),
		}).Draw(t, "operation")
	}
	m.happen()
	if rapid.Bool().Draw(t, "durable") {
		taken := m.take(true)
		c, m.saved, m.crashes = c.SavedBy(&taken.Snapshot), taken.guest, 0
	}
	m.log(c)
}

// happen puts the operation that is about to be logged into the guest.
func (m *model) happen() {
	m.vm.memory = append(slices.Clip(m.vm.memory), m.Sequence+1)
	m.crowded = m.crowded || len(m.vm.memory)-len(m.saved.disk) > sandbox.Window
}

func (m *model) flood(t *rapid.T) {
	if m.Status != schemas.StateRunning {
		return
	}
	for range rapid.SampledFrom([]int{sandbox.Window - 2, sandbox.Window + 2}).Draw(t, "writes") {
		m.happen()
		m.commit(keyed(fmt.Sprint(m.Sequence)), m.WriteFile(schemas.WriteReply{Path: "/f"}))
	}
}

func (m *model) capture(t *rapid.T) { m.upload = m.take(rapid.Bool().Draw(t, "synced")) }

func (m *model) checkpoint(t *rapid.T) {
	if m.upload == nil {
		m.capture(t)
	}
	m.log(m.Checkpoint(schemas.ReasonPeriodic, m.upload.Snapshot))
	m.saved, m.upload, m.crashes = m.upload.guest, nil, 0
}

func (m *model) rest(t *rapid.T) {
	last := m.take(rapid.Bool().Draw(t, "synced"))
	if m.saved, last.Memory = last.guest, rapid.Bool().Draw(t, "memory"); last.Memory {
		m.fallBack(m.log(m.Pause(schemas.ReasonRequested, last.Snapshot)), true)
	} else {
		m.fallBack(m.log(m.Stop(&last.Snapshot)), false)
	}
}

func (m *model) stopPaused(*rapid.T) {
	if m.Status == schemas.StatePaused {
		m.fallBack(m.log(m.Stop(nil)), false)
	}
}

func (m *model) crash(t *rapid.T) {
	c := m.Recover(crash, "next", "i")
	if m.crashes < sandbox.MaxRecoveries {
		require.Equal(t, schemas.EventClaimed, c.Type)
		m.log(c)
		m.crashes++
		return
	}
	m.report(c)
	require.NotEqual(t, schemas.StateRunning, m.Status)
	require.Equal(t, schemas.ReasonRecoveryLimit, m.Reason)
}

func (m *model) recovered(*rapid.T) { m.report(m.Recovered()) }

func (m *model) park(*rapid.T) {
	if m.Status == schemas.StateRunning {
		m.report(m.Park(crash, schemas.ReasonStartFailed, "no"))
	}
}

func (m *model) reset(t *rapid.T) {
	before := m.State
	m.log(m.Reset("damage"))
	require.Equal(t, []any{before.Status, before.Snapshot, before.Spec, before.Failure}, []any{m.Status, m.Snapshot, m.Spec, m.Failure})
}
