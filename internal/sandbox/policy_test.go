package sandbox_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

func (h *history) set(req schemas.SetRequest) schemas.SandboxEvent {
	spec, err := h.Configure("web", req)
	require.NoError(h.t, err)
	return h.do(h.Reconfigure(spec))
}

func (h *history) start(traits schemas.Traits) string {
	c, err := h.StartProcess(schemas.ProcessEvent{Detached: true, Traits: traits})
	require.NoError(h.t, err)
	return h.commit(keyed("exec"), c).Process.ID
}

func (h *history) boot() schemas.SandboxEvent {
	h.do(h.Claim("host", "i1"))
	return h.do(h.Start(schemas.ReasonWoken, true, new(h.snapshot())))
}

func TestSetChangesOnlyWhatItNames(t *testing.T) {
	h := running(t)
	h.set(schemas.SetRequest{Idle: schemas.Idle(time.Hour), Egress: "example.org", Labels: map[string]string{"a": "1", "b": "2"}})
	d := h.set(schemas.SetRequest{Standby: schemas.Standby(time.Minute), RemoveLabels: []string{"a", "absent"}})

	want := spec
	want.Idle, want.Standby, want.Egress = schemas.Idle(time.Hour), schemas.Standby(time.Minute), "example.org"
	want.Labels = map[string]string{"team": "<a&b>", "b": "2"}
	require.Equal(t, want, h.Spec)
	require.Equal(t, []any{spec.CPUs, spec.Memory, want.Labels}, []any{d.CPUs, d.Memory, d.Labels}, "enough to bill from")
	require.Len(t, spec.Labels, 1, "the earlier spec is as it was")
}

func TestASandboxFromBeforePoliciesKeepsItsBehaviour(t *testing.T) {
	h := running(t)
	s := h.Describe(web)
	require.Equal(t, []any{schemas.IdleNever, schemas.StandbyForever, schemas.EgressNone}, []any{s.Idle, s.Standby, s.Egress})
	require.False(t, h.MayIdle(dawn.Add(time.Hour)))
}

func TestResizingNeedsAStoppedSandboxAndNeverShrinksTheDisk(t *testing.T) {
	h := running(t)
	refusal := func(req schemas.SetRequest) schemas.Code {
		_, err := h.Configure("web", req)
		return schemas.CodeOf(err)
	}
	resizes := []schemas.SetRequest{{CPUs: 1}, {Memory: 1 << 30}, {Disk: 2 << 30}}
	for _, rest := range []func(){func() {}, func() { h.do(h.Pause(schemas.ReasonIdle, h.snapshot())) }} {
		rest()
		for _, req := range resizes {
			require.Equal(t, schemas.CodeConflict, refusal(req), "%s: %+v", h.Status, req)
		}
		require.Empty(t, refusal(schemas.SetRequest{CPUs: spec.CPUs}), "the size that it has")
	}
	h.do(h.Stop(nil))
	for _, req := range resizes {
		require.Empty(t, refusal(req))
	}
	require.Equal(t, schemas.CodeInvalid, refusal(schemas.SetRequest{Disk: spec.Disk - 1<<20}))
}

func TestACheckpointRemembersTheShapeThatItsMemoryNeeds(t *testing.T) {
	h := running(t)
	h.do(h.Name(schemas.CheckpointRequest{Name: "small"}, h.snapshot()))
	pinned := func() *schemas.Shape { return h.Pin("small", h.Snapshot).Data.Pin.Shape }
	h.do(h.Stop(nil))
	require.Nil(t, pinned())

	first := &schemas.Shape{CPUs: spec.CPUs, Memory: spec.Memory, Disk: spec.Disk}
	for _, memory := range []schemas.Size{1 << 30, 2 << 30} {
		h.set(schemas.SetRequest{Memory: memory})
		require.Equal(t, first, pinned())
	}
	require.Nil(t, h.Pin("", h.Snapshot).Data.Pin.Shape)
	h.set(schemas.SetRequest{Memory: spec.Memory})
	require.Nil(t, pinned(), "it fits again")
}

func TestHoldsKeepASandboxFromIdling(t *testing.T) {
	h := running(t)
	h.set(schemas.SetRequest{Idle: schemas.Idle(time.Minute)})
	at := func(hours time.Duration) time.Time { return dawn.Add(hours * time.Hour) }
	require.True(t, h.MayIdle(at(1)))

	h.do(h.Hold(at(3)))
	h.do(h.Hold(at(2)))
	require.False(t, h.MayIdle(at(3).Add(-time.Second)), "a shorter hold does not cut a longer one")
	require.True(t, h.MayIdle(at(3)))
	h.do(h.Hold(time.Time{}))
	require.True(t, h.MayIdle(at(1)))

	h.start(schemas.Traits{Restart: true})
	require.True(t, h.MayIdle(at(1)))
	id := h.start(schemas.Traits{Hold: true})
	require.False(t, h.MayIdle(at(9)))
	h.do(h.FinishProcess(schemas.ProcessEvent{ID: id, ExitCode: new(0)}))
	require.True(t, h.MayIdle(at(1)))
}

func TestStandbyCountsFromThePauseAndSparesUnsyncedMemory(t *testing.T) {
	h := running(t)
	h.set(schemas.SetRequest{Standby: schemas.Standby(time.Hour)})
	require.Zero(t, h.StopsAt())

	h.do(h.Pause(schemas.ReasonIdle, h.snapshot()))
	end := h.UpdatedAt.Add(time.Hour)
	h.set(schemas.SetRequest{Labels: map[string]string{"a": "1"}})
	require.Equal(t, end, h.StopsAt())
	h.do(h.Hold(end.Add(time.Hour)))
	require.Equal(t, end.Add(time.Hour), h.StopsAt())
	d := h.do(h.Expire())
	require.Equal(t, []any{schemas.StateStopped, schemas.ReasonStandby}, []any{d.To, d.Reason})
	require.Zero(t, h.StopsAt())

	h.boot()
	unsynced := h.snapshot()
	unsynced.Unsynced = true
	h.do(h.Pause(schemas.ReasonRequested, unsynced))
	require.Zero(t, h.StopsAt())
}

func TestAServiceOutlivesEveryKindOfColdBoot(t *testing.T) {
	stop := func(h *history) { h.do(h.Stop(nil)) }
	disks := func(h *history) schemas.Snapshot {
		s := h.Snapshot
		s.Memory = false
		return s
	}
	for name, lose := range map[string]func(*history){
		"a stop":        stop,
		"a cold resume": func(h *history) { h.do(h.Pause(schemas.ReasonIdle, h.snapshot())) },
		"a repair":      func(h *history) { h.do(h.ResetTo(disks(h), "damage")) },
		"a rollback": func(h *history) {
			h.do(h.RollBack("auto", sandbox.Start{Snapshot: disks(h), Processes: h.Bequest()}, false))
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := running(t)
			service, other := h.start(schemas.Traits{Restart: true}), h.start(schemas.Traits{})
			h.do(h.Checkpoint(schemas.ReasonStep, h.snapshot()))
			lose(h)
			require.Equal(t, []string{service}, h.boot().Retried)
			require.Equal(t, schemas.ProcessInterrupted, h.Process(other).State)
			require.Equal(t, []any{schemas.ProcessRunning, 1}, []any{h.Process(service).State, h.Process(service).Retries})
			require.Empty(t, h.recover().Lost, "the boot's snapshot holds it")

			require.Equal(t, []string{service}, h.do(h.Delete(schemas.ReasonRequested, "")).Interrupted)
		})
	}
}

func TestARecoveryStartsAServiceThatNoSnapshotHolds(t *testing.T) {
	h := running(t)
	service := h.start(schemas.Traits{Restart: true})
	d := h.recover()
	require.Equal(t, [][]string{{service}, nil}, [][]string{d.Retried, d.Interrupted})
}

func TestAColdForkInheritsOnlyTheServices(t *testing.T) {
	parent := running(t)
	service := parent.start(schemas.Traits{Restart: true, Hold: true})
	parent.start(schemas.Traits{})
	child := &history{t: t}
	child.do(child.Create("child", spec, sandbox.Start{Snapshot: image.Snapshot, Processes: parent.Bequest(), Base: parent.Sequence}, "host", "i1"))
	require.Equal(t, []string{service}, child.do(child.Start(schemas.ReasonRequested, true, nil)).Retried)
	require.Len(t, child.Running, 1)
	require.True(t, child.Running[0].Hold)
	require.Positive(t, sandbox.ByStart(child.Process(child.start(schemas.Traits{})), child.Running[0]), "ids go on rising")
}

func TestAStoppedSandboxsServiceEndsWithoutABoot(t *testing.T) {
	h := running(t)
	kept, ended := h.start(schemas.Traits{Restart: true}), h.start(schemas.Traits{Restart: true})
	h.do(h.Stop(new(h.snapshot())))
	without := h.snapshot().Manifest
	h.do(h.EndService(ended, without))
	require.Equal(t, []any{schemas.StateStopped, without, false}, []any{h.Status, h.Snapshot.Manifest, h.Snapshot.Memory})
	require.Equal(t, []any{schemas.ProcessInterrupted, schemas.ReasonRequested}, []any{h.Process(ended).State, h.Process(ended).Reason})
	require.Equal(t, []string{kept}, h.boot().Retried)
}

func TestAMoveIsNoStandbyUntilItIsCalledOff(t *testing.T) {
	h := running(t)
	h.set(schemas.SetRequest{Standby: schemas.Standby(time.Second)})
	h.do(h.Depart("b", h.snapshot()))
	require.Zero(t, h.StopsAt())
	require.True(t, h.TakesMemory())

	before := h.State
	h.do(h.Claim("b", "dead"))
	h.do(h.Stay(schemas.ReasonRequested, ""))
	require.NotZero(t, h.StopsAt())
	require.False(t, h.TakesMemory())
	require.Equal(t, []any{before.Snapshot, before.Checkpoints, before.Timeline}, []any{h.Snapshot, h.Checkpoints, h.Timeline})
}

func TestARestoreCallsOffAMove(t *testing.T) {
	h := running(t)
	h.do(h.Depart("b", h.snapshot()))
	h.do(h.Claim("b", "gone"))
	for c := h.Restore(dawn); c.Type != schemas.EventRestored; c = h.Restore(dawn) {
		h.do(c)
	}
	require.Equal(t, []any{schemas.StatePaused, schemas.ReasonRestored, false}, []any{h.Status, h.Reason, h.TakesMemory()})
}
