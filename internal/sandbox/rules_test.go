package sandbox_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

var file = schemas.WriteReply{Path: "/f", Size: 1}

func TestARecoveryAccountsForEveryProcessAndWrite(t *testing.T) {
	h := running(t)
	held := h.exec("held", false)
	h.do(h.WriteFile(file))
	h.do(h.Checkpoint(schemas.ReasonPeriodic, h.snapshot()))
	lost, again := h.exec("lost", false), h.exec("again", true)
	h.commit(keyed("write"), h.WriteFile(file))

	d := h.recover()
	require.Equal(t, []schemas.Operation{
		{Sequence: 6, Type: schemas.EventExecStarted, Process: lost, RequestID: "request-lost"},
		{Sequence: 7, Type: schemas.EventExecStarted, Process: again, RequestID: "request-again"},
		{Sequence: 8, Type: schemas.EventFileWritten, RequestID: "request-write"},
	}, d.Lost)
	require.Equal(t, []string{"m4", schemas.BootMemory, "next"}, []string{d.Snapshot.Manifest, d.Boot, d.Host})
	require.True(t, h.Process(held).Recovered)
	require.Equal(t, schemas.ReasonHostLost, h.Process(lost).Reason)
	require.Equal(t, 1, h.Process(again).Retries)

	d = h.recover()
	require.Len(t, d.Lost, 1, "only the retry is lost a second time")
	require.Equal(t, 2, h.Process(again).Retries)
}

func TestLossesBeyondTheListAreCounted(t *testing.T) {
	h := running(t)
	write := func(n int) {
		for range n {
			h.do(h.WriteFile(file))
		}
	}
	write(20)
	slow := h.snapshot()
	write(sandbox.Window + 7)
	h.do(h.Checkpoint(schemas.ReasonPeriodic, slow))
	d := h.recover()
	require.Len(t, d.Lost, sandbox.Window)
	require.Equal(t, 7, d.LostMore)
	d = h.recover()
	require.Empty(t, d.Lost)
	require.Zero(t, d.LostMore)
}

func TestOnlyANewSnapshotLiftsTheRecoveryLimit(t *testing.T) {
	h := running(t)
	for range 2 {
		h.do(h.Checkpoint(schemas.ReasonPeriodic, h.snapshot()))
		for range sandbox.MaxRecoveries {
			h.recover()
			require.Equal(t, schemas.StateRunning, h.Status)
		}
	}
	h.do(h.Recover(crash, "next", "i"))
	require.Equal(t, schemas.StatePaused, h.Status)
	require.Equal(t, schemas.ReasonRecoveryLimit, h.Reason)
	require.False(t, h.Claimed())
}

func TestAnInterruptedRecoveryStillNamesTheFirstFailure(t *testing.T) {
	h := running(t)
	h.do(h.Recover(crash, "second", "i"))
	h.do(h.Recover(sandbox.Failure{Reason: schemas.ReasonVMLost, Host: "second"}, "third", "i"))
	d := h.do(h.Recovered())
	require.Equal(t, crash, sandbox.Failure{Reason: d.Reason, Host: d.LostHost, LastAlive: d.LastAlive})
}

func TestKeysOutliveDeletionButNotTheirWindow(t *testing.T) {
	h := running(t)
	id := h.exec("exec", false)
	h.commit(keyed("rm"), h.Delete(schemas.ReasonRequested, ""))
	require.ErrorContains(t, h.CheckExists("web"), "was deleted")
	require.NoError(t, h.CheckFree("web"))
	require.Empty(t, h.Snapshot.Manifest+h.Spec.Env, "nothing pins its contents")

	h.commit(keyed("failed"), h.Create("second", spec, image, "host", "i"))
	require.True(t, h.CommandByKey("failed").Pending)
	h.do(h.Delete(schemas.ReasonStartFailed, "no"))
	h.do(h.Create("third", spec, image, "host", "i"))
	require.Equal(t, schemas.CodeAlreadyExists, schemas.CodeOf(h.CheckFree("web")))
	require.Nil(t, h.Process(id), "it belongs to the earlier sandbox")
	known := func() (keys []string) {
		for _, key := range []string{"create", "exec", "rm", "failed"} {
			if _, ok := h.Key(key); ok {
				keys = append(keys, key)
			}
		}
		return keys
	}
	require.Equal(t, []string{"create", "exec", "rm"}, known())

	h.do(h.Start(schemas.ReasonRequested, true, nil))
	for i := range sandbox.Window - 1 {
		h.commit(keyed(fmt.Sprint("write", i)), h.WriteFile(file))
	}
	for i := range sandbox.MaxEnded - 1 {
		h.do(h.LoseProcess(h.exec(fmt.Sprint("exec", i), false)))
	}
	require.Equal(t, []string{"exec", "rm"}, known())
	h.do(h.LoseProcess(h.exec("last", false)))
	require.Equal(t, []string{"rm"}, known())
	for _, verb := range []string{schemas.VerbExec, schemas.VerbCreate} {
		require.True(t, h.MayHaveForgotten(verb, 0), verb)
		require.False(t, h.MayHaveForgotten(verb, h.Sequence-sandbox.Window), verb)
	}
}

func TestOneEventCannotEndAProcessAndForgetIt(t *testing.T) {
	h := running(t)
	for i := range sandbox.MaxRunning {
		h.exec(fmt.Sprint(i), false)
	}
	h.do(h.Stop(nil))
	require.Equal(t, schemas.ProcessInterrupted, h.ProcessByKey("0").State)
}

func TestRemovalSettlesACreateThatHasNotStarted(t *testing.T) {
	h := running(t)
	h.do(h.Delete(schemas.ReasonRequested, ""))
	h.commit(keyed("again"), h.Create("second", spec, image, "host", "i"))
	h.do(h.Delete(schemas.ReasonRequested, ""))
	require.Equal(t, &sandbox.Command{Key: *keyed("again").Key, Sequence: h.Sequence}, h.CommandByKey("again"))
}

func TestRunningProcessesAreLimitedAndNeverForgotten(t *testing.T) {
	h := running(t)
	for i := range sandbox.MaxRunning {
		h.exec(fmt.Sprint(i), false)
	}
	_, err := h.StartProcess(schemas.ProcessEvent{Detached: false, Retry: false})
	require.Equal(t, schemas.CodeNoCapacity, schemas.CodeOf(err))
	h.do(h.FinishProcess(schemas.ProcessEvent{ID: h.ProcessByKey("0").ID, ExitCode: new(3)}))
	require.Equal(t, 3, *h.ProcessByKey("0").ExitCode)
	h.exec("room", false)
}

func TestGoingBackToAnOlderSnapshotSaysSo(t *testing.T) {
	h := running(t)
	older := h.Snapshot
	id := h.exec("later", false)
	h.do(h.Pause(schemas.ReasonRequested, h.snapshot()))
	d := h.do(h.ResetTo(older, "a layer is damaged"))
	require.Contains(t, d.Detail, "everything after event 1 is lost")
	require.Equal(t, []string{id}, d.Interrupted)
	require.Equal(t, older, h.Snapshot)
}

func TestAnySalvagedStateCanBeResetAndRemoved(t *testing.T) {
	h := &history{t: t}
	var log []events.Event
	for _, decide := range []func() sandbox.Change{
		func() sandbox.Change { return h.Create("uid", spec, image, "host", "i") },
		func() sandbox.Change { return h.Start(schemas.ReasonRequested, true, nil) },
		func() sandbox.Change {
			c, _ := h.StartProcess(schemas.ProcessEvent{Detached: false, Retry: true})
			return c
		},
		func() sandbox.Change { return h.Recover(crash, "next", "i") },
		func() sandbox.Change { return h.Recovered() },
		func() sandbox.Change { return h.Pause(schemas.ReasonRequested, h.snapshot()) },
		func() sandbox.Change { return h.Claim("host", "i") },
		func() sandbox.Change { return h.Start(schemas.ReasonWoken, false, nil) },
		func() sandbox.Change { return h.Stop(new(h.snapshot())) },
	} {
		c := decide()
		e, err := c.Event(keyed("k"))
		require.NoError(t, err)
		h.commit(keyed("k"), c)
		e.Sequence = h.Sequence
		log = append(log, e)
	}
	for kept := range 1 << len(log) {
		salvaged := history{t: t}
		for i, e := range log {
			if kept>>i&1 == 1 {
				var err error
				salvaged.State, err = sandbox.Apply(salvaged.State, e)
				require.NoError(t, err)
			}
		}
		removed := salvaged
		removed.do(removed.ResetDeleted("damage"))
		require.NoError(t, removed.CheckFree("web"))
		require.Empty(t, removed.Running)

		salvaged.do(salvaged.Reset("damage"))
		if salvaged.Exists() {
			require.Equal(t, spec, salvaged.Spec, "events %b", kept)
			require.NotEmpty(t, salvaged.Snapshot.Manifest, "events %b", kept)
			require.Equal(t, salvaged.Status == schemas.StateRunning, salvaged.Claimed(), "events %b", kept)
		}
	}
}

func TestANewerEventTypeIsRefusedByName(t *testing.T) {
	_, err := sandbox.Apply(running(t).State, events.Event{Type: "teleported", Data: []byte(`{"uid":"uid"}`)})
	require.ErrorContains(t, err, "teleported")
	require.Equal(t, schemas.CodeIncompatible, schemas.CodeOf(err))
}

func TestAnEventListsTheObjectsThatItNames(t *testing.T) {
	h := running(t)
	c := h.FinishProcess(schemas.ProcessEvent{ID: "p", Output: "output"}).SavedBy(new(h.snapshot()))
	e, err := c.Event(sandbox.Cause{Key: &schemas.Key{Record: "record"}})
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"m2", "output", "record"}, e.Refs)
	e, err = h.Create("uid", spec, image, "host", "i").Event(sandbox.Cause{})
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"image", "env"}, e.Refs)
}
