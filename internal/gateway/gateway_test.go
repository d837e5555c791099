package gateway

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// site stands for a sandbox with one link, to a server on loopback.
type site struct {
	t      *testing.T
	front  *httptest.Server
	server *httptest.Server
	dials  atomic.Int32

	host, token string
	mu          sync.Mutex
	previews    []schemas.Preview
}

func (s *site) Previews(context.Context) ([]schemas.Preview, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.previews), nil
}

func (s *site) DialPreview(context.Context, schemas.Preview) (net.Conn, error) {
	s.dials.Add(1)
	return net.Dial("tcp", s.server.Listener.Addr().String())
}

// newSites serves the sandboxes s0, s1 and so on under https://preview.test.
func newSites(t *testing.T, servers ...http.HandlerFunc) (all []*site) {
	t.Parallel()
	byName := map[string]*site{}
	h := newHandler(&url.URL{Scheme: "https", Host: "preview.test"}, slog.New(slog.DiscardHandler),
		func(a schemas.Address) (sandbox, error) { return byName[a.Name], nil })
	front := httptest.NewServer(h)
	for i, server := range servers {
		name := fmt.Sprint("s", i)
		s := &site{t: t, front: front, server: httptest.NewServer(server), token: protocol.NewToken(schemas.Address{Namespace: "default", Name: name})}
		t.Cleanup(s.server.Close)
		s.host, s.previews = name+".preview.test", []schemas.Preview{{
			Subdomain: name, PreviewEvent: schemas.PreviewEvent{ID: protocol.PreviewID(s.token), Port: 8000, ExpiresAt: time.Now().Add(time.Hour)},
		}}
		byName[name], all = s, append(all, s)
	}
	t.Cleanup(front.Close)
	t.Cleanup(h.close)
	return all
}

// get follows no redirect. header holds names and values in turn.
func (s *site) get(target string, header ...string) *http.Response {
	req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.front.URL+target, nil)
	require.NoError(s.t, err)
	req.Host = s.host
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	res, err := s.front.Client().Transport.RoundTrip(req)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = res.Body.Close() })
	return res
}

func (s *site) cookie() string { return "__Host-sandstate_token=" + s.token }

func body(t *testing.T, res *http.Response) string {
	text, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	return string(text)
}

func mirror(w http.ResponseWriter, r *http.Request) {
	_, _ = fmt.Fprintf(w, "%s %s\n", r.Host, r.RequestURI)
	_ = r.Header.Write(w)
}

func TestLinkBecomesACookieOfItsOwnHost(t *testing.T) {
	s := newSites(t, mirror)[0]
	res := s.get("//elsewhere.test/a%2Fb?x=%20;y&sandstate_token="+s.token, "Sec-Fetch-Mode", "navigate")
	require.Equal(t, http.StatusSeeOther, res.StatusCode)
	assert.Equal(t, "https://s0.preview.test//elsewhere.test/a%2Fb?x=%20;y", res.Header.Get("Location"))
	assert.Regexp(t, "^"+s.cookie()+`; Path=/; Max-Age=\d+; HttpOnly; Secure; SameSite=Lax$`, res.Header.Get("Set-Cookie"))
	assert.Zero(t, s.dials.Load())
	assert.Equal(t, http.StatusOK, s.get("/", "Cookie", "__Host-sandstate_token=planted; "+s.cookie()).StatusCode)
}

func TestServerSeesALocalBrowserAndNoToken(t *testing.T) {
	s := newSites(t, mirror)[0]
	seen := body(t, s.get("/a%2Fb?x=%20;y&sandstate%5Ftoken="+s.token+"&z", tokenHeader, s.token, "Cookie", s.cookie()+"; a=1; b=\"2\"",
		"Origin", "https://"+s.host, "Referer", "https://"+s.host+"/page?sandstate_token="+s.token, "X-Forwarded-Host", s.host))
	assert.NotContains(t, seen, s.token)
	assert.NotContains(t, seen, "X-Forwarded")
	for _, line := range []string{
		"localhost:8000 /a%2Fb?x=%20;y&z\n", "Cookie: a=1; b=\"2\"\r", "Origin: http://localhost:8000\r", "Referer: http://localhost:8000/page\r",
		"Sandstate-Origin: https://s0.preview.test\r",
	} {
		assert.Contains(t, seen, line)
	}
	assert.Contains(t, body(t, s.get("/", tokenHeader, s.token, "Origin", "https://s0.preview.test.evil")), "\nOrigin: https://s0.preview.test.evil\r")
}

func TestResponseStaysWithinItsOrigin(t *testing.T) {
	s := newSites(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Set-Cookie"] = []string{
			"a=1; dOmAiN = preview.test; Path=/;Domain=.test", "domain=kept", "__Host-sandstate_token=x; Secure", "=sandstate_token=x",
		}
		w.Header().Set("Clear-Site-Data", `"cookies"`)
		w.Header().Set("Location", "http://localhost:8000/next?a=b")
		w.WriteHeader(http.StatusFound)
	})[0]
	header := s.get("/", tokenHeader, s.token).Header
	assert.Equal(t, []string{"a=1; Path=/", "domain=kept"}, header.Values("Set-Cookie"))
	assert.Empty(t, header.Get("Clear-Site-Data"))
	assert.Equal(t, "https://s0.preview.test/next?a=b", header.Get("Location"))

	// The bare address is for programs, and holds no cookies.
	s.host = "127.0.0.1"
	res := s.get("/?sandstate_token=" + s.token)
	assert.Equal(t, http.StatusFound, res.StatusCode)
	assert.Empty(t, res.Cookies())
	assert.Equal(t, "sandbox", res.Header.Get("Content-Security-Policy"))
	assert.Equal(t, http.StatusUnauthorized, s.get("/", "Cookie", s.cookie()).StatusCode)
	assert.Equal(t, http.StatusMisdirectedRequest, s.get("/?sandstate_token="+s.token, "Upgrade-Insecure-Requests", "1").StatusCode)
}

func TestSandboxesShareNothing(t *testing.T) {
	named := func(name string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, name) }
	}
	sites := newSites(t, named("0"), named("1"))
	s, other := sites[0], sites[1]
	for _, header := range [][]string{
		{tokenHeader, other.token},
		{tokenHeader, strings.Replace(other.token, "s1", "s0", 1)},
		{tokenHeader, "<script>"},
		{"Cookie", other.cookie()},
		{"Cookie", s.cookie(), "Origin", "https://" + other.host},
		{"Cookie", s.cookie(), "Sec-Fetch-Site", "same-site", "Sec-Fetch-Mode", "no-cors"},
		{"Cookie", s.cookie(), "Sec-Fetch-Site", "same-site", "Sec-Fetch-Mode", "navigate", "Sec-Fetch-Dest", "iframe"},
	} {
		res := s.get("/", header...)
		assert.Equal(t, http.StatusForbidden, res.StatusCode, header)
		assert.Contains(t, res.Header.Get("Content-Type"), "text/plain")
	}
	assert.Zero(t, s.dials.Load()+other.dials.Load())
	for range 3 {
		for i, s := range sites {
			res := s.get("/", "Cookie", s.cookie(), "Sec-Fetch-Site", "cross-site", "Sec-Fetch-Mode", "navigate", "Sec-Fetch-Dest", "document")
			assert.Equal(t, fmt.Sprint(i), body(t, res))
		}
	}
}

func TestStreamsFlowAtOnceAndEndWithTheirLink(t *testing.T) {
	ended := make(chan string, 2)
	s := newSites(t, func(w http.ResponseWriter, r *http.Request) {
		defer func() { ended <- r.URL.Path }()
		if r.URL.Path == "/events" {
			_, _ = io.WriteString(w, "data: first\n")
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		} else if ws, err := websocket.Accept(w, r, nil); err == nil {
			conn := websocket.NetConn(r.Context(), ws, websocket.MessageText)
			_, _ = io.Copy(conn, conn)
		}
	})[0]
	events := bufio.NewReader(s.get("/events", tokenHeader, s.token).Body)
	line, err := events.ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "data: first\n", line)
	ws, _, err := websocket.Dial(t.Context(), s.front.URL+"/ws", &websocket.DialOptions{
		Host: s.host, HTTPHeader: http.Header{"Cookie": {s.cookie()}, "Origin": {"https://" + s.host}},
	})
	require.NoError(t, err)
	require.NoError(t, ws.Write(t.Context(), websocket.MessageText, []byte("hello")))
	_, echo, err := ws.Read(t.Context())
	require.NoError(t, err)
	require.Equal(t, "hello", string(echo))

	s.mu.Lock()
	s.previews = nil
	s.mu.Unlock()
	_, err = events.ReadByte()
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	_, _, err = ws.Read(t.Context())
	require.Error(t, err)
	require.ElementsMatch(t, []string{"/events", "/ws"}, []string{<-ended, <-ended})
}
