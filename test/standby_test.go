package test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

const (
	briefIdle = schemas.Idle(time.Second)
	// webServer listens on the guest's localhost, and fetch asks it for its page.
	webServer = "mkdir -p /www; echo hello >/www/index.html; exec httpd -f -p 127.0.0.1:8000 -h /www"
	fetchPage = "wget -qO- http://127.0.0.1:8000/"
)

func (b *box) set(req schemas.SetRequest) schemas.Sandbox {
	b.w.t.Helper()
	s, err := b.Set(b.w.ctx, req)
	require.NoError(b.w.t, err)
	return s
}

// awaitState wakes nothing.
func (b *box) awaitState(want schemas.State) (s schemas.Sandbox) {
	b.w.t.Helper()
	await(b.w.t, "the sandbox to be "+string(want), func() bool {
		s = b.get()
		return s.State == want
	})
	return s
}

func (b *box) running() (ids []string) {
	b.w.t.Helper()
	list, err := b.Processes(b.w.ctx, schemas.PSRequest{})
	require.NoError(b.w.t, err)
	for _, p := range list {
		ids = append(ids, p.ID)
	}
	return ids
}

func (b *box) service(script string) *client.Process {
	req := shell(script)
	req.Restart = true
	return b.detach(req)
}

func policies(s schemas.Sandbox) []any {
	return []any{s.Idle, s.Standby, s.Egress, s.Durability, s.Labels, s.EnvNames, s.CPUs, s.Memory, s.Disk}
}

func TestAServerOutlivesAnIdlePauseAndWakingChangesNoPolicy(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a", "--checkpoint-interval", "3s")
	web := w.create("web", schemas.CreateRequest{Idle: schemas.IdleNever, Standby: schemas.Standby(time.Hour), Egress: schemas.EgressNone})
	server := web.detach(shell(webServer))
	web.sh("until " + fetchPage + "; do sleep 0.1; done")
	want := policies(web.set(schemas.SetRequest{Idle: schemas.Idle(4 * time.Second)}))

	paused := web.awaitState(schemas.StatePaused)
	require.Equal(t, schemas.ReasonIdle, paused.Reason)
	require.Equal(t, paused.UpdatedAt.Add(time.Hour), paused.StopsAt)
	require.Equal(t, []string{server.ID()}, web.running())
	require.Equal(t, "hello", web.sh(fetchPage))
	require.Equal(t, []string{server.ID()}, web.running())

	web.pause()
	w.must("resume", "web")
	require.Equal(t, want, policies(web.get()))

	web.pause()
	require.NoError(t, web.dialPort(8000).Close())
	require.Equal(t, want, policies(web.get()))

	web.awaitState(schemas.StatePaused)
	killed, err := server.Kill(w.ctx, "")
	require.NoError(t, err)
	if killed.State == schemas.ProcessRunning {
		_, err = server.Wait(w.ctx)
		require.NoError(t, err)
	}
	web.sh("httpd -p 127.0.0.1:8000 -h /www") // it fails if the port is taken
	require.Equal(t, want, policies(web.get()))
}

// requireAwakeUntil waits for the pause that follows an event, and requires that
// none came between since and it.
func (b *box) requireAwakeUntil(since uint64, end event) {
	b.w.t.Helper()
	b.awaitState(schemas.StatePaused)
	for _, pause := range b.eventsOf(schemas.EventPaused) {
		require.False(b.w.t, since < pause.Sequence && pause.Sequence < end.Sequence, "it was paused by event %d, before %s", pause.Sequence, end.Type)
	}
}

func TestWorkThatNobodyWatchesIsNotPaused(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	web := w.create("web", schemas.CreateRequest{Idle: briefIdle})
	held := shell("sleep 3")
	held.Detach, held.Hold = true, true
	build := shell("timeout 5 sh -c 'while :; do :; done'; true")
	build.Detach = true
	for i, req := range []schemas.ExecRequest{build, held, shell("sleep 3")} {
		_, err := web.Start(w.ctx, req) // and no client follows it
		require.NoError(t, err)
		started := web.awaitEvent(schemas.EventExecStarted, i+1)
		await(t, "the work to end, or a pause", func() bool { return len(web.running()) == 0 || web.get().State != schemas.StateRunning })
		require.Empty(t, web.running(), "%v was paused", req.Argv)
		web.requireAwakeUntil(started.Sequence, web.awaitEvent(schemas.EventExecFinished, i+1))
	}
}

func TestAHoldLivesInTheLog(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	web := w.create("web", schemas.CreateRequest{Idle: briefIdle})
	web.awaitState(schemas.StatePaused)
	s, err := web.Hold(w.ctx, 4*lease)
	require.NoError(t, err)
	require.Equal(t, schemas.StateRunning, s.State)

	w.host("b")
	a.destroy()
	web.awaitEvent(schemas.EventRecovered, 1)
	paused := web.awaitState(schemas.StatePaused)
	require.Equal(t, schemas.ReasonIdle, paused.Reason)
	require.True(t, paused.UpdatedAt.After(s.HeldUntil))

	require.Contains(t, w.must("hold", "web", "1h"), "web is held awake until ")
	since := web.get().Sequence
	require.Equal(t, "web has no hold\n", w.must("hold", "web", "off"))
	web.requireAwakeUntil(since, web.awaitEvent(schemas.EventHeld, 3))
}

func TestAnyHostEndsAStandbyAndAServiceAnswersItsFirstRequest(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		a := w.host("a")
		web := w.create("web", schemas.CreateRequest{Env: map[string]string{"GREETING": "hello"}})
		// It is quiet for longer than a boot takes to look settled.
		server, other := web.service(`echo $GREETING >>starts; sleep 2; `+webServer), web.detach(shell("sleep 1d"))
		web.sh("until " + fetchPage + "; do sleep 0.1; done")
		web.set(schemas.SetRequest{Standby: schemas.Standby(3 * time.Second), Env: map[string]string{"GREETING": "again"}})
		paused := web.pause()
		a.destroy()

		w.host("b")
		stopped := web.awaitState(schemas.StateStopped)
		require.Equal(t, schemas.ReasonStandby, stopped.Reason)
		require.False(t, stopped.UpdatedAt.Before(paused.StopsAt))
		require.Equal(t, []string{other.ID()}, web.awaitEvent(schemas.EventStopped, 1).Interrupted)
		w.collect()

		require.Equal(t, "hello\nhello\nagain", web.sh(fetchPage+"; cat starts"))
		require.Equal(t, []string{server.ID()}, web.running())

		// A host that follows the log hears of a standby that is set after the pause.
		web.set(schemas.SetRequest{Standby: schemas.StandbyForever})
		web.pause()
		web.set(schemas.SetRequest{Standby: schemas.Standby(time.Second)})
		web.awaitState(schemas.StateStopped)
	})
}

func TestServicesFollowColdForksAndRollbacks(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	web := w.create("web", schemas.CreateRequest{})
	server := web.service("sleep 1; " + webServer)
	web.sh("until " + fetchPage + "; do sleep 0.1; done")
	web.stop()
	web.checkpoint("cold")
	w.must("fork", "web", "child")
	require.Equal(t, "hello", w.box("child").sh(fetchPage))

	w.must("resume", "web")
	_, err := server.Kill(w.ctx, "KILL")
	require.NoError(t, err)
	web.stop()
	web.sh("! " + fetchPage) // a service that has ended stays so

	w.collect()
	w.must("rollback", "web", "cold")
	require.Equal(t, "hello", web.sh(fetchPage))
	require.Equal(t, []string{server.ID()}, web.running())
}

func TestFrozenVMsMakeWayAndAHostIsNeverOverfilled(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a", "--memory", "512m", "--keep-frozen", "1h")
	first := w.create("first", schemas.CreateRequest{})
	first.startCounter()
	first.sh(step)
	oldest := a.vmms()
	w.must("fork", "first", "second")
	_, err := w.box("third").Create(w.ctx, small(schemas.CreateRequest{}))
	requireCode(t, schemas.CodeNoCapacity, err)

	first.pause()
	w.box("second").pause()
	require.Len(t, a.vmms(), 2, "both are kept frozen")
	w.must("fork", "second", "third")
	require.Len(t, a.vmms(), 2)
	require.NotContains(t, a.vmms(), oldest[0], "the oldest made way")

	kept := a.vmms()
	w.box("second").requireSteps(1)
	require.ElementsMatch(t, kept, a.vmms(), "the other was thawed")
	_, err = first.Resume(w.ctx, schemas.ResumeRequest{})
	requireCode(t, schemas.CodeNoCapacity, err)
	w.box("third").pause()
	first.requireSteps(1)
	require.Len(t, a.vmms(), 2)
}
