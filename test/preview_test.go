package test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

// visitor sends every request to one gateway, whatever its host, and keeps no cookies.
type visitor struct {
	*http.Client
	w *world
}

// gateway serves the subdomains of preview.localhost, which a browser takes for one site.
func (w *world) gateway() visitor {
	port := natstest.Port(w.t)
	address := fmt.Sprintf("127.0.0.1:%d", port)
	spawn(w.t, "the gateway", "ready\n", nil, agent, "gateway", "--server", w.url, "--listen", address, "--url", fmt.Sprintf("preview.localhost:%d", port))
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", address) }}
	w.t.Cleanup(transport.CloseIdleConnections)
	return visitor{&http.Client{Transport: transport}, w}
}

// linkTo puts a path into a preview's link.
func linkTo(link, path string) string { return strings.Replace(link, "/?", path+"?", 1) }

func (v visitor) visit(link string, status int) string {
	v.w.t.Helper()
	req, err := http.NewRequestWithContext(v.w.ctx, http.MethodGet, link, nil)
	require.NoError(v.w.t, err)
	res, err := v.Do(req)
	require.NoError(v.w.t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	require.NoError(v.w.t, err)
	require.Equal(v.w.t, status, res.StatusCode, "%s", body)
	return string(body)
}

func (v visitor) websocket(link string) net.Conn {
	ws, _, err := websocket.Dial(v.w.ctx, linkTo(link, "/ws"), &websocket.DialOptions{HTTPClient: v.Client})
	require.NoError(v.w.t, err)
	v.w.t.Cleanup(func() { _ = ws.CloseNow() })
	return websocket.NetConn(v.w.ctx, ws, websocket.MessageText)
}

func (b *box) preview(req schemas.PreviewRequest, opts ...client.CallOption) schemas.Preview {
	b.w.t.Helper()
	p, err := b.Preview(b.w.ctx, req, opts...)
	require.NoError(b.w.t, err)
	return p
}

// requirePreviews is part of TestPortsReachTheGuestsLocalhost.
func requirePreviews(t *testing.T, b *box) {
	w := b.w
	require.Contains(t, w.must("preview", "web", "8000"), "no gateway is running")
	v := w.gateway()
	b.pause()
	link := strings.TrimSpace(w.must("preview", "web", "8000", "--ttl", "1h"))
	require.Regexp(t, `^http://web-8000-[0-9a-f]{20}\.preview\.localhost:\d+/\?sandstate_token=\S+$`, link)
	origin, token, _ := strings.Cut(link, "/?sandstate_token=")
	second := b.preview(schemas.PreviewRequest{Port: webPort2})
	expired := b.preview(schemas.PreviewRequest{Port: webPort, TTL: 1})

	v.visit(origin, http.StatusUnauthorized)
	v.visit(link+"A", http.StatusForbidden)
	v.visit(strings.Replace(link, "=default.", "=other.", 1), http.StatusForbidden)
	v.visit(strings.Replace(link, token, second.Token, 1), http.StatusForbidden)
	require.Contains(t, v.visit(expired.URL, http.StatusForbidden), "expired")
	_, err := b.DialPreview(w.ctx, expired)
	requireCode(t, schemas.CodeNotFound, err)
	require.Equal(t, schemas.StatePaused, b.get().State)

	require.Equal(t, "web", v.visit(linkTo(link, "/name"), http.StatusOK))
	seen := v.visit(linkTo(second.URL, "/headers")+"&a=b", http.StatusOK)
	require.Contains(t, seen, `"Target": "/headers?a=b", "Host": "localhost:8001"`)
	require.NotContains(t, seen, second.Token)
	require.Contains(t, v.visit(b.preview(schemas.PreviewRequest{Port: silentPort}).URL, http.StatusBadGateway), "Nothing listens on port 8002")

	ws := v.websocket(link)
	requireEcho(t, ws, "hello")
	b.pause()
	requireEcho(t, ws, "after a pause")
	require.Contains(t, w.must("preview", "web", "--list"), second.ID)
	w.must("preview", "web", "--revoke", link)
	v.visit(link, http.StatusForbidden)
	_, err = ws.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	v.visit(second.URL, http.StatusOK)
	w.must("preview", "web", "--revoke", "all")
	v.visit(second.URL, http.StatusForbidden)

	for raw, err := range b.Events(w.ctx, 0) {
		require.NoError(t, err)
		require.NotContains(t, string(raw), token[strings.LastIndex(token, ".")+1:])
	}
	require.Len(t, b.eventsOf(schemas.EventPreviewRevoked), 2)
}

func TestPreviewIsForOneSandboxAndItsRetryIsTheSame(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 3)
	w.host("a")
	w.host("b")
	v, b := w.gateway(), w.createServing("web", schemas.CreateRequest{Idle: schemas.Idle(3 * time.Second)})
	req, key := schemas.PreviewRequest{Port: webPort}, client.IdempotencyKey("once")
	var copies []func() (schemas.Preview, error)
	for range 6 {
		copies = append(copies, background(func() (schemas.Preview, error) { return b.Preview(w.ctx, req, key) }))
	}
	p := b.preview(req, key)
	for _, outcome := range copies {
		again, err := outcome()
		require.NoError(t, err)
		require.Equal(t, p, again)
	}
	w.must("gc")
	require.Equal(t, p, b.preview(req, key))
	require.Len(t, b.eventsOf(schemas.EventPreviewCreated), 1)
	_, err := b.Preview(w.ctx, schemas.PreviewRequest{Port: webPort2}, key)
	requireCode(t, schemas.CodeConflict, err)

	// A connection that is kept alive does not keep the sandbox awake.
	require.Equal(t, "web", v.visit(linkTo(p.URL, "/name"), http.StatusOK))
	await(t, "the sandbox to pause itself", func() bool { return b.get().State == schemas.StatePaused })

	// An open one does, until its link expires.
	v.visit(p.URL, http.StatusOK)
	brief := b.preview(schemas.PreviewRequest{Port: webPort, TTL: schemas.Duration(15 * time.Second)})
	ws := v.websocket(brief.URL)
	requireEcho(t, ws, "hello")
	opened := b.get().Sequence
	_, err = ws.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
	require.False(t, time.Now().Before(brief.ExpiresAt))
	for _, e := range b.eventsOf(schemas.EventPaused) {
		require.True(t, e.Sequence <= opened || e.Time.After(brief.ExpiresAt), "it paused under an open connection")
	}

	_, err = b.Fork(w.ctx, schemas.ForkRequest{Names: []string{"child"}})
	require.NoError(t, err)
	child := w.box("child")
	q := child.preview(req)
	require.Equal(t, "child", v.visit(linkTo(q.URL, "/name"), http.StatusOK))
	require.Equal(t, "web", v.visit(linkTo(p.URL, "/name"), http.StatusOK))
	v.visit(strings.Replace(q.URL, q.Token, p.Token, 1), http.StatusForbidden)
	v.visit(strings.Replace(q.URL, q.Token, strings.Replace(p.Token, ".web.", ".child.", 1), 1), http.StatusForbidden)
	_, err = child.DialPreview(w.ctx, p)
	requireCode(t, schemas.CodeNotFound, err)

	b.remove()
	v.visit(p.URL, http.StatusForbidden)
	w.create("web", schemas.CreateRequest{})
	v.visit(p.URL, http.StatusForbidden)
	require.NotEqual(t, p.Subdomain, b.preview(req).Subdomain)
	_, err = b.Preview(w.ctx, req, key)
	requireCode(t, schemas.CodeNotFound, err)
}

// browser returns the command for a Chromium that can reach nothing but localhost.
func browser(t *testing.T, args ...string) []string {
	path, err := exec.LookPath("chromium")
	require.NoError(t, err, "`make test-long` installs it")
	argv := []string{
		path, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--user-data-dir=" + t.TempDir(), "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND", "--no-proxy-server",
	}
	if os.Getuid() == 0 {
		argv = append(argv, "--no-sandbox")
	}
	return append(argv, args...)
}

func TestPreviewInABrowser(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	w.gateway()
	one := w.createServing("one", schemas.CreateRequest{})
	_, err := one.Fork(w.ctx, schemas.ForkRequest{Names: []string{"two"}})
	require.NoError(t, err)
	two := w.box("two")
	first, second := one.preview(schemas.PreviewRequest{Port: webPort}), two.preview(schemas.PreviewRequest{Port: webPort})
	one.pause()
	two.pause()

	// The first page goes on to the second, which tries to read the first.
	origin, _, _ := strings.Cut(first.URL, "/?")
	argv := browser(t, "--remote-debugging-pipe", first.URL+"&next="+url.QueryEscape(second.URL+"&neighbour="+url.QueryEscape(origin)))
	// It runs for as long as the pipe for commands is open.
	commands, held, err := os.Pipe()
	require.NoError(t, err)
	defer commands.Close()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer log.Close()
	cmd := exec.CommandContext(w.ctx, argv[0], argv[1:]...)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{commands, log}, &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, cmd.Start())
	defer func() {
		_ = held.Close()
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	}()

	for _, b := range []*box{one, two} {
		await(t, "the browser to wake the sandbox", func() bool { return b.get().State == schemas.StateRunning })
		var report map[string]string
		require.NoError(t, json.Unmarshal([]byte(b.sh("timeout 120 sh -c 'until test -e report; do sleep 0.2; done'; cat report")), &report))
		require.NotContains(t, report["address"], b.Name()+".") // a token names its sandbox
		delete(report, "address")
		want := map[string]string{
			"name": b.Name(), "stored": "", "sent": b.Name() + "=mine", "cookies": b.Name() + "=mine", "background": "rgb(0, 128, 96)", "echo": "hello",
		}
		if b == two {
			want["neighbour"] = "refused"
		}
		require.Equal(t, want, report)
	}
}
