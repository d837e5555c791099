package client_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/hosttest"
	"github.com/sandstate/sandstate/schemas"
)

func requireSameCommand(t *testing.T, a, b *nats.Msg) {
	require.NotEmpty(t, a.Header.Get(schemas.HeaderIdempotencyKey))
	require.Equal(t, a.Header, b.Header)
	require.Equal(t, a.Data, b.Data)
}

// swallow makes the host take a verb's commands and never answer.
func swallow(h *hosttest.Host, verb string) <-chan *nats.Msg {
	taken := make(chan *nats.Msg, 64)
	h.Raw(verb, func(m *nats.Msg) { taken <- m })
	return taken
}

func TestUnansweredCommandIsSentAgainUnchanged(t *testing.T) {
	w := newWorld(t)
	hosttest.Script[schemas.Empty](w.host, schemas.VerbPause, hosttest.ErrSilent, paused)
	got, err := w.web.Pause(t.Context())
	require.NoError(t, err)
	assert.Equal(t, schemas.StatePaused, got.State)
	sent := w.host.Received(schemas.VerbPause)
	requireSameCommand(t, sent[0], sent[1])
}

func TestSlowAnswerToTheFirstAttemptCounts(t *testing.T) {
	// Having no patience shows that a host which answers pings is waited for.
	w := newWorld(t, client.WithPatience(0))
	taken := swallow(w.host, schemas.VerbPause)
	outcome := w.pausing(t)
	first := <-taken
	<-taken
	require.NoError(t, first.Respond([]byte(`{"state":"paused"}`)))
	require.NoError(t, outcome())
}

func TestCommandFailsOverToAHostThatStartsLater(t *testing.T) {
	w := newWorld(t)
	hosttest.Script[schemas.Empty](w.host, schemas.VerbPause, errAway)
	outcome := w.pausing(t)
	require.Eventually(t, func() bool { return len(w.host.Received(schemas.VerbPause)) > 1 }, time.Minute, time.Millisecond)
	w.host.Kill()

	// Two pings lie a second apart, in which the client finds no responder.
	pings, err := w.conn.SubscribeSync(schemas.PingSubject("*"))
	require.NoError(t, err)
	for range 2 {
		_, err = pings.NextMsgWithContext(t.Context())
		require.NoError(t, err)
	}
	next := hosttest.Start(t, w.nats.URL())
	hosttest.Script[schemas.Empty](next, schemas.VerbPause, paused)
	next.Serve()
	require.NoError(t, outcome())
	requireSameCommand(t, w.host.Received(schemas.VerbPause)[0], next.Received(schemas.VerbPause)[0])
}

func TestCommandOutlastsARestartOfNATS(t *testing.T) {
	w := newWorld(t)
	hosttest.Script[schemas.Empty](w.host, schemas.VerbPause, paused)
	w.nats.Stop()
	require.Eventually(t, w.conn.IsReconnecting, time.Minute, time.Millisecond)
	outcome := w.pausing(t)
	require.Eventually(t, func() bool { return w.conn.NumSubscriptions() > 0 }, time.Minute, time.Millisecond)
	w.nats.Restart() // the host takes two seconds to reconnect, and the client does not
	require.NoError(t, outcome())
}

func TestCommandThatWasGivenUpIsNeverSent(t *testing.T) {
	w := newEmptyWorld(t, client.WithPatience(0))
	seen, err := w.conn.SubscribeSync("sandstate.>")
	require.NoError(t, err)
	w.nats.Stop()
	require.Eventually(t, w.conn.IsReconnecting, time.Minute, time.Millisecond)
	_, err = w.web.Remove(t.Context())
	assert.Equal(t, schemas.CodeUnavailable, schemas.CodeOf(err))
	assert.ErrorContains(t, err, "NATS has been out of reach")

	w.nats.Restart()
	require.Eventually(t, w.conn.IsConnected, time.Minute, time.Millisecond)
	require.NoError(t, w.conn.Publish("sandstate.marker", nil))
	first, err := seen.NextMsgWithContext(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "sandstate.marker", first.Subject)
}

func TestNoHostIsFinalForNewWork(t *testing.T) {
	w := newEmptyWorld(t, client.WithPatience(time.Hour))
	_, err := w.web.Get(t.Context())
	require.ErrorIs(t, err, client.ErrNoHost)
}

func TestEavesdropperDoesNotPassForAHost(t *testing.T) {
	w := newEmptyWorld(t, client.WithPatience(time.Hour))
	_, err := w.conn.SubscribeSync("sandstate.>")
	require.NoError(t, err)
	_, err = w.web.Get(t.Context())
	require.ErrorIs(t, err, client.ErrNoHost)
}

func TestUnavailableIsRetriedUntilPatienceEnds(t *testing.T) {
	w := newWorld(t)
	hosttest.Script[schemas.Empty](w.host, schemas.VerbPause, errAway, errAway, paused)
	_, err := w.web.Pause(t.Context())
	require.NoError(t, err)
	sent := w.host.Received(schemas.VerbPause)
	requireSameCommand(t, sent[0], sent[2])

	hosttest.Script[schemas.Empty](w.host, schemas.VerbStop, errAway)
	hasty, err := client.New(w.conn, client.WithPatience(100*time.Millisecond))
	require.NoError(t, err)
	_, err = hasty.Sandbox("web").Stop(t.Context())
	assert.Equal(t, errAway, err)
}

func TestCallEndsWithItsContextOrConnection(t *testing.T) {
	w := newWorld(t)
	ctx, cancel := context.WithCancel(t.Context())
	w.host.Raw(schemas.VerbPause, func(*nats.Msg) { cancel() })
	_, err := w.web.Pause(ctx)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Zero(t, w.conn.NumSubscriptions())

	w.host.Raw(schemas.VerbPause, func(*nats.Msg) { w.conn.Close() })
	_, err = w.web.Pause(t.Context())
	assert.Equal(t, schemas.CodeUnavailable, schemas.CodeOf(err))
	assert.ErrorContains(t, err, "connection closed")
}

func TestForbiddenNamespaceIsNamed(t *testing.T) {
	t.Parallel()
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true,
		Users: []*server.User{{Username: "u", Password: "p", Permissions: &server.Permissions{
			Publish: &server.SubjectPermission{Allow: []string{"sandstate.cmd.mine.>"}},
		}}},
	})
	require.NoError(t, err)
	s.Start()
	defer s.Shutdown()
	require.True(t, s.ReadyForConnections(time.Minute))
	conn, err := nats.Connect(s.ClientURL(), nats.UserInfo("u", "p"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	require.NoError(t, err)
	defer conn.Close()
	c, err := client.New(conn, client.WithNamespace("yours"))
	require.NoError(t, err)
	_, err = c.Sandbox("web").Get(t.Context())
	assert.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err))
	assert.ErrorContains(t, err, "sandstate.cmd.yours.sandbox.web.get")
}

func TestRepliesAreDecoded(t *testing.T) {
	w := newWorld(t)
	for _, tc := range []struct {
		body, header string
		code         schemas.Code
		text         string
	}{
		{body: `{"name":"web","from_a_newer_host":1}`},
		{body: `{"error":{"code":"not_found","message":"no such"}}`, header: "no such", code: schemas.CodeNotFound, text: "no such"},
		{body: `{"error":{"code":"newer_code","message":"odd"}}`, code: "newer_code", text: "odd"},
		{header: "handler failed", code: schemas.CodeInternal, text: "handler failed"},
		{body: `<html>`, code: schemas.CodeInternal, text: "is not sandstate's"},
		{code: schemas.CodeInternal, text: "is not sandstate's"},
	} {
		w.host.Raw(schemas.VerbGet, func(m *nats.Msg) {
			reply := &nats.Msg{Data: []byte(tc.body), Header: nats.Header{}}
			if tc.header != "" {
				reply.Header.Set("Nats-Service-Error", tc.header)
			}
			assert.NoError(t, m.RespondMsg(reply))
		})
		got, err := w.web.Get(t.Context())
		if assert.Equal(t, tc.code, schemas.CodeOf(err), tc.body); tc.code == "" {
			assert.Equal(t, "web", got.Name)
		} else {
			assert.ErrorContains(t, err, tc.text)
		}
	}
}

func TestHeadersAndSubject(t *testing.T) {
	w := newWorld(t, client.WithNamespace("team"), client.WithActor("ada"))
	hosttest.Script[schemas.Empty](w.host, schemas.VerbPause, paused)
	keys := map[string]bool{}
	for _, key := range []string{"", "", "mine"} {
		_, err := w.web.Pause(t.Context(), client.IdempotencyKey(key))
		require.NoError(t, err)
	}
	for _, m := range w.host.Received(schemas.VerbPause) {
		key := m.Header.Get(schemas.HeaderIdempotencyKey)
		keys[key] = true
		assert.Equal(t, "sandstate.cmd.team.sandbox.web.pause", m.Subject)
		assert.Equal(t, "ada", m.Header.Get(schemas.HeaderActor))
		assert.NotEqual(t, key, m.Header.Get(schemas.HeaderRequestID), "the request id is logged, and the key must not be")
	}
	assert.Len(t, keys, 3)
	assert.Contains(t, keys, "mine")
}

func TestBadInputIsNotSent(t *testing.T) {
	w := newWorld(t) // its host fails the test on any command
	for _, name := range []string{"", "a.b", "*", ">", "a b", "web\r\nPUB x 0"} {
		_, err := w.client.Sandbox(name).Remove(t.Context())
		assert.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), name)
		_, err = client.New(w.conn, client.WithNamespace(name))
		assert.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err), name)
	}
	_, err := w.web.Pause(t.Context(), client.IdempotencyKey("a\r\nActor: root"))
	assert.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err))

	_, err = w.web.Start(t.Context(), schemas.ExecRequest{Argv: []string{"env"}, Env: map[string]string{"K": "secret\xff"}})
	require.ErrorContains(t, err, "env is not valid UTF-8")
	assert.NotContains(t, err.Error(), "secret")

	_, err = w.web.Start(t.Context(), schemas.ExecRequest{Argv: []string{"cat"}, Stdin: strings.Repeat("x", 2<<20)})
	assert.Equal(t, schemas.CodeTooLarge, schemas.CodeOf(err))
}
