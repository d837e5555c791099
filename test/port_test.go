package test

import (
	"bytes"
	"crypto/sha256"
	_ "embed"
	"io"
	"math/rand/v2"
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

//go:embed testdata/ports.py
var portServers string

// The ports of testdata/ports.py, and one that it leaves alone.
const (
	echoPort, echoPort6 = 7000, 7006
	webPort, webPort2   = 8000, 8001
	silentPort          = 8002
)

func (w *world) createServing(name string, req schemas.CreateRequest) *box {
	req.Image = "base"
	b := w.create(name, req)
	b.detach(schemas.ExecRequest{Argv: []string{"python3", "-c", portServers}, Restart: true})
	await(w.t, "the servers to listen", func() bool {
		conn, err := b.Dial(w.ctx, webPort)
		if err != nil {
			requireCode(w.t, schemas.CodeNotFound, err)
			return false
		}
		return conn.Close() == nil
	})
	return b
}

func (b *box) dialPort(port int) net.Conn {
	b.w.t.Helper()
	conn, err := b.Dial(b.w.ctx, port)
	require.NoError(b.w.t, err)
	require.NoError(b.w.t, conn.SetDeadline(time.Now().Add(2*patience)))
	b.w.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func requireEcho(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
	back := make([]byte, len(text))
	_, err = io.ReadFull(conn, back)
	require.NoError(t, err)
	require.Equal(t, text, string(back))
}

// requireHalfClose ends an echo server's input, and reads its last word.
func requireHalfClose(t testing.TB, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	last, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, "bye", string(last))
}

func requireLost(t testing.TB, conn net.Conn) {
	t.Helper()
	_, err := conn.Read(make([]byte, 1))
	requireCode(t, schemas.CodeInterrupted, err)
}

// forwardPorts runs the CLI, and returns the addresses that it listens on.
func (w *world) forwardPorts(name string, pairs ...string) (d *daemon, addresses []string) {
	last := pairs[len(pairs)-1]
	d = spawn(w.t, "forward", last[strings.LastIndex(last, ":"):]+"\n", nil, append([]string{cli, "forward", "--server", w.url, name}, pairs...)...)
	for _, m := range regexp.MustCompile(`forwarding (127\.0\.0\.1:\d+) to `).FindAllStringSubmatch(d.output(), -1) {
		addresses = append(addresses, m[1])
	}
	require.Len(w.t, addresses, len(pairs))
	return d, addresses
}

func dialLoopback(t testing.TB, address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(2*patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// echoAcross passes size bytes through an echo server, and does each of events
// while they flow.
func echoAcross(t testing.TB, conn net.Conn, size int64, events ...func()) {
	size -= size % int64(len(events)+1)
	sent, back := sha256.New(), sha256.New()
	written := background(func() (int64, error) {
		return io.CopyN(conn, io.TeeReader(rand.NewChaCha8([32]byte{}), sent), size)
	})
	for _, event := range append(events, func() {}) {
		happened := background(func() (int64, error) { return io.CopyN(back, conn, size/int64(len(events)+1)) })
		event()
		_, err := happened()
		require.NoError(t, err)
	}
	_, err := written()
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent.Sum(nil), back.Sum(nil)), "the bytes were altered")
}

// requireConnections is part of TestPortsReachTheGuestsLocalhost.
func requireConnections(t *testing.T, b *box) {
	for _, port := range []int{echoPort, echoPort6} {
		conn := b.dialPort(port)
		requireEcho(t, conn, "hello \xff\x00")
		requireHalfClose(t, conn)
		require.NoError(t, conn.Close())
	}
	_, err := b.Dial(b.w.ctx, silentPort)
	requireCode(t, schemas.CodeNotFound, err)
	require.ErrorContains(t, err, "nothing listens on port 8002")

	// By hand, with every command sent twice.
	twice := func(verb, body string) string {
		first := b.request(verb, body)
		require.Equal(t, string(first.Data), string(b.request(verb, body).Data), verb)
		return string(first.Data)
	}
	id := strings.Trim(twice("connect", `{"port":7000,"nonce":"mine"}`), "{}")
	require.JSONEq(t, `{"next":2,"done":true}`, twice("send", `{`+id+`,"data":"hi"}`))
	require.JSONEq(t, `{"data":"hi","next":2}`, twice("receive", `{`+id+`,"wait":"1m"}`))
	requireCode(t, schemas.CodeInvalid, failure(t, b.request("send", `{`+id+`,"offset":3,"data":"gap"}`)))
	twice("disconnect", `{`+id+`}`)
	requireCode(t, schemas.CodeInterrupted, failure(t, b.request("receive", `{`+id+`,"offset":2}`)))

	forward, addresses := b.w.forwardPorts(b.Name(), "0:8002", "127.0.0.1:0:7000")
	b.pause()
	conn := dialLoopback(t, addresses[1])
	requireEcho(t, conn, "wake up")
	echoAcross(t, conn, 3<<20, func() { b.sh("true") })

	// Only new bytes undo a pause.
	b.pause()
	wakes := len(b.eventsOf(schemas.EventResumed))
	require.JSONEq(t, `{"data":"","next":2}`, string(b.request("receive", `{`+id+`,"offset":2,"wait":"2500ms"}`).Data))
	b.request("disconnect", `{`+id+`}`)
	require.Len(t, b.eventsOf(schemas.EventResumed), wakes)
	requireEcho(t, conn, "again")
	requireHalfClose(t, conn)

	_, err = dialLoopback(t, addresses[0]).Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)
	await(t, "forward to say why", func() bool { return strings.Contains(forward.output(), "nothing listens on port 8002") })
}

func TestPortsReachTheGuestsLocalhost(t *testing.T) {
	eachSizeIfLong(t, func(t *testing.T, w *world) {
		w.host("a")
		b := w.createServing("web", schemas.CreateRequest{Egress: schemas.EgressNone})
		requireConnections(t, b)
		requirePreviews(t, b)
	})
}

func TestConnectionLastsAsLongAsItsHistory(t *testing.T) {
	skipIfShort(t)
	eachSize(t, func(t *testing.T, w *world) {
		hosts := map[string]*host{"a": w.host("a"), "b": w.host("b")}
		b := w.createServing("web", schemas.CreateRequest{Host: "a"})
		checkpoint := func() {
			_, err := b.Checkpoint(w.ctx, schemas.CheckpointRequest{})
			require.NoError(t, err)
		}
		conn, quiet := b.dialPort(echoPort), b.dialPort(echoPort)
		echoAcross(t, conn, 24<<20, checkpoint, checkpoint, func() { hosts["a"].signal(syscall.SIGTERM) }, checkpoint)
		require.Equal(t, "b", b.get().Host)
		require.NoError(t, conn.Close())
		hosts["a"].wait()
		hosts["a"] = w.host("a")
		b.pause()
		_, err := b.Resume(w.ctx, schemas.ResumeRequest{Host: "a"})
		require.NoError(t, err)
		requireEcho(t, quiet, "moved twice")

		// The recovery restores the very snapshot that the resume did.
		hosts["a"].destroy()
		requireLost(t, quiet)

		conn = b.dialPort(echoPort)
		id := `{"id":"` + decode[schemas.Connection](t, b.request("connect", `{"port":7000}`)).ID + `"}`
		_, err = b.Checkpoint(w.ctx, schemas.CheckpointRequest{Name: "open"})
		require.NoError(t, err)
		_, err = b.Fork(w.ctx, schemas.ForkRequest{Names: []string{"child"}})
		require.NoError(t, err)
		requireCode(t, schemas.CodeInterrupted, failure(t, w.box("child").request("receive", id)))
		requireEcho(t, w.box("child").dialPort(echoPort), "child")
		w.box("child").remove()
		requireEcho(t, conn, "parent")
		_, err = b.Rollback(w.ctx, schemas.RollbackRequest{Checkpoint: "open"})
		require.NoError(t, err)
		requireLost(t, conn)

		conn = b.dialPort(echoPort)
		_, err = b.Stop(w.ctx)
		require.NoError(t, err)
		requireLost(t, conn)
		require.Equal(t, schemas.StateStopped, b.get().State)
		requireEcho(t, b.dialPort(echoPort), "after a cold boot")
	})
}
