package test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
)

// devServer counts its visits in memory, and greets them from a package.
const devServer = `import greeting, socket
listener, visits = socket.create_server(("127.0.0.1", 8000)), 0
while True:
    with listener.accept()[0] as conn, conn.makefile("rb") as request:
        while request.readline().strip():
            pass
        visits += 1
        conn.sendall(f"HTTP/1.0 200 OK\r\n\r\n{greeting.WORD}, visitor {visits}\n".encode())
`

func git(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.invalid"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "git %v: %s", args, out)
	return string(out)
}

// gitServer serves one repository of files, at /.git, and takes pushes.
func gitServer(t *testing.T, files map[string]string) (server *httptest.Server, dir string) {
	dir = t.TempDir()
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	for _, args := range [][]string{{"init"}, {"config", "http.receivepack", "true"}, {"add", "."}, {"commit", "-m", "Begin"}} {
		git(t, dir, args...)
	}
	program, err := exec.LookPath("git")
	require.NoError(t, err)
	server = httptest.NewServer(&cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + dir, "GIT_HTTP_EXPORT_ALL=1"}})
	t.Cleanup(server.Close)
	return server, dir
}

// packageIndex serves one wheel, as PEP 503 has it.
func packageIndex(t *testing.T) *httptest.Server {
	const wheel, info = "greeting-1.0-py3-none-any.whl", "greeting-1.0.dist-info/"
	var packed bytes.Buffer
	z := zip.NewWriter(&packed)
	for name, text := range map[string]string{
		"greeting.py":     "WORD = 'hello'\n",
		info + "METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "RECORD":   "",
	} {
		f, err := z.Create(name)
		require.NoError(t, err)
		_, err = io.WriteString(f, text)
		require.NoError(t, err)
	}
	require.NoError(t, z.Close())
	mux := http.NewServeMux()
	mux.HandleFunc("/simple/greeting/", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `<!DOCTYPE html><a href="/%s">%[1]s</a>`, wheel)
	})
	mux.HandleFunc("/"+wheel, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(packed.Bytes()) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server
}

func TestTheCodingAgentExampleDoesItsWholeJob(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a")
	w.host("b")
	listen := fmt.Sprint("127.0.0.1:", natstest.Port(t))
	spawn(t, "the gateway", "ready\n", nil, agent, "gateway", "--server", w.url, "--listen", listen)
	repo, dir := gitServer(t, map[string]string{"app.py": devServer, "requirements.txt": "greeting==1.0\n"})
	index := packageIndex(t)
	fromGuest := strings.NewReplacer("127.0.0.1", "host.sandstate.internal").Replace

	cmd := exec.CommandContext(w.ctx, "go", "run", "../examples/coding-agent", "-idle", "3s", "-push", "notes",
		"-repo", fromGuest(repo.URL)+"/.git", "-index", fromGuest(index.URL)+"/simple",
		"-egress", repo.Listener.Addr().String()+","+index.Listener.Addr().String())
	cmd.Env = append(os.Environ(), "NATS_URL="+w.url)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Regexp(t, `(?s)^created on host a\n.*"hello, visitor 1"\npaused: idle\nresumed on host b\nthe server says "hello, visitor 2"\n`, string(out))
	require.Equal(t, "Edited in a sandbox.\n", git(t, dir, "show", "notes:NOTES.md"))

	// The link outlives the example, and even a stop.
	link := regexp.MustCompile(`preview: (http.*)`).FindSubmatch(out)
	require.NotNil(t, link, "%s", out)
	w.box("agent").stop()
	request, err := http.NewRequestWithContext(w.ctx, http.MethodGet, string(link[1]), nil)
	require.NoError(t, err)
	request.Host, request.URL.Host = request.URL.Host, listen
	reply, err := http.DefaultTransport.RoundTrip(request)
	require.NoError(t, err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	require.Equal(t, "hello, visitor 1\n", string(page))
}
