package test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

func TestAServiceThatFailsEveryBootCanBeKilled(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	web := w.create("web", schemas.CreateRequest{})
	good, bad := web.service("exec sleep 1d"), web.service("[ -e began ] && reboot -f; touch began; exec sleep 1d")
	web.sh("until [ -e began ]; do sleep 0.1; done")
	web.stop()
	_, err := web.Resume(w.ctx, schemas.ResumeRequest{})
	require.ErrorContains(t, err, "as its services started")

	for range 2 {
		killed, err := bad.Kill(w.ctx, "", client.IdempotencyKey("k"))
		require.NoError(t, err)
		require.Equal(t, schemas.ProcessInterrupted, killed.State)
	}
	require.Equal(t, schemas.StateStopped, web.get().State)
	w.collect()
	w.must("fork", "web", "child")
	for _, b := range []*box{web, w.box("child")} {
		b.sh("test -e began")
		require.Equal(t, []string{good.ID()}, b.running())
	}
}

func TestAServicesFollowerDoesNotUndoTheEndOfAStandby(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	web := w.create("web", schemas.CreateRequest{Standby: schemas.Standby(time.Second)})
	server := web.service("exec sleep 1d")
	web.pause()
	web.awaitState(schemas.StateStopped)
	for _, verb := range []string{schemas.VerbWait, schemas.VerbLogs} {
		decode[schemas.Process](t, web.request(verb, `{"id":"`+server.ID()+`","passive":true,"wait":"100ms"}`))
		require.Equal(t, schemas.StateStopped, web.get().State, verb)
	}
}
