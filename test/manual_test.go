package test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
)

var (
	fenced = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```")
	// unending matches the commands that go on until their user leaves.
	unending = regexp.MustCompile(`^(nats sub|(bin/)?sandstate (shell|attach|forward|projector)|sandstate exec web -t|python3 -m http.server)`)
)

// notRun has the first words of the examples that need more than one machine's loopback, or
// that another test runs. A block of text, which is no example, says so in its fence.
var notRun = []string{
	"make ", "sudo apt", "docker compose", "go run ./test/kvmhost", "sandstate setup --kernel", "sandstate gateway --listen 10.",
	"sandstate image import python",        // it needs a registry: import_test.go has its own
	"sandstate backup", "sandstate grants", // they need other servers: backup_test.go and tenant_test.go
	"go run ./examples/", "pip install", // example_test.go, run_sandbox_test.go and the Python suite
}

// given is what a page's examples take for granted.
var given = map[string]string{
	"checkpoints.md": `sandstate create web; sandstate exec web -- sh -c 'printf "#!/bin/sh\ntouch new" >upgrade.sh; chmod +x upgrade.sh'`,
	"files.md":       `sandstate create web; sandstate exec web -- mkdir -p /srv/new`,
	"ports.md":       `sandstate create web`,
	"runs.md":        `./example & until sandstate run show task-17; do kill -0 $!; done; trap "wait $!" EXIT`,
	"standby.md":     `sandstate() { [ "$5" != -- ] || command sandstate cp /bin/true web:nightly.sh; command sandstate "$@"; }`,
	"stores.md":      `trap ./example EXIT; curl() { sandstate exec web -- curl --fail "$@"; }`,
	"terminals.md":   `sandstate create web; sandstate exec web -- sh -c 'useradd -m app; command -v top || ln -s /bin/sh /bin/top'`,
	"network.md":     `sandstate() { [ "$1 $3" != "create --egress" ] || [ "$2" != web ] || command sandstate rm web; command sandstate "$@"; }`,
}

// An endless command passes if it has not ended by the time it is left.
const prelude = `set -ex
endless() { status=0; sleep 6 | timeout 5 script -qec "$1" /dev/null || status=$?; [ $status = 124 ]; }
nats() { command nats "$@" >reply; cat reply; ! grep -q '"error"' reply; }
`

const goExample = `package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

var _, _ = workflow.Key, time.Second

func askModel(context.Context, string) ([]string, error) { return []string{"true"}, nil }

func main() {
	ctx, result := context.Background(), ""
	conn, _ := nats.Connect(os.Getenv("NATS_URL"))
	c, _ := client.New(conn)
	%s
	if err != nil {
		log.Fatal(err, result)
	}
}
`

// TestTheManualsExamplesRun takes the shell and the Go of each page in turn, as one reader
// would. The Python suite runs the Python.
func TestTheManualsExamplesRun(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	for _, page := range append(pages, "../README.md", "../examples/README.md") {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		var script, code string
		for _, block := range fenced.FindAllStringSubmatch(string(text), -1) {
			if block[1] == "go" {
				code += block[2]
			} else if isShell := block[1] == "" || block[1] == "sh"; isShell && !slices.ContainsFunc(notRun, func(s string) bool { return strings.HasPrefix(block[2], s) }) {
				script += block[2]
			}
		}
		if script+code != "" {
			t.Run(filepath.Base(page), func(t *testing.T) { newWorld(t, 1).followPage(given[filepath.Base(page)], script, code) })
		}
	}
}

func (w *world) followPage(given, script, code string) {
	dir := w.t.TempDir()
	w.host("a")
	w.projector()
	spawn(w.t, "the gateway", "ready\n", nil, agent, "gateway", "--server", w.url, "--listen", "127.0.0.1:0")
	require.NoError(w.t, os.Symlink(filepath.Dir(cli), filepath.Join(dir, "bin")))
	if code != "" {
		w.buildExample(dir, code)
	}
	// Pages run at once, and must leave the machine as it is.
	script = strings.NewReplacer("8080", fmt.Sprint(natstest.Port(w.t)), "/var/lib", dir, "00G", "G").Replace(script)
	all := prelude + given + "\n"
	for line := range strings.Lines(script) {
		if command, background := strings.CutSuffix(strings.TrimSpace(line), "&"); background {
			line = fmt.Sprintf("%s & trap \"kill $!\" EXIT\n", command)
		} else if unending.MatchString(line) {
			line = fmt.Sprintf("export id; endless '%s'\n", strings.ReplaceAll(command, "'", `'\''`))
		}
		all += line
	}
	cmd := exec.CommandContext(w.ctx, "bash", "-c", all)
	cmd.Dir, cmd.WaitDelay = dir, patience
	cmd.Env = append(os.Environ(), "NATS_URL="+w.url, "SANDSTATE_NAMESPACE=", "PATH="+filepath.Dir(cli)+":"+os.Getenv("PATH"))
	out, err := cmd.CombinedOutput()
	require.NoError(w.t, err, "%s", out)
}

// buildExample builds a page's Go as if it were a package of this module.
func (w *world) buildExample(dir, code string) {
	place, err := filepath.Abs("manual/main.go")
	require.NoError(w.t, err)
	source, overlay := filepath.Join(dir, "main.go"), filepath.Join(dir, "overlay.json")
	replace, err := json.Marshal(map[string]any{"Replace": map[string]string{place: source}})
	require.NoError(w.t, err)
	require.NoError(w.t, os.WriteFile(source, fmt.Appendf(nil, goExample, code), 0o600))
	require.NoError(w.t, os.WriteFile(overlay, replace, 0o600))
	out, err := exec.Command("go", "build", "-overlay", overlay, "-o", filepath.Join(dir, "example"), place).CombinedOutput()
	require.NoError(w.t, err, "%s", out)
}
