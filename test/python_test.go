package test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
)

// python returns a command for the environment that the Makefile has made, in the SDK's folder.
func (w *world) python(args ...string) *exec.Cmd {
	program, err := filepath.Abs("../.tools/python/bin/python")
	require.NoError(w.t, err)
	require.FileExists(w.t, program, "`make python` makes it")
	cmd := exec.CommandContext(w.ctx, program, args...)
	cmd.Dir, cmd.SysProcAttr = "../sdk/python", &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Env = append(os.Environ(), "SANDSTATE_TEST_URL="+w.url, "SANDSTATE_TEST_PROGRAM="+agent)
	return cmd
}

// TestPython runs the suite of the SDK, LangGraph and MCP, which starts its own hosts.
func TestPython(t *testing.T) {
	if !testing.Short() {
		eachSize(t, func(t *testing.T, w *world) { require.NoError(t, w.pytest().Run()) })
		return
	}
	// It is the longest of the short tests. If it waited for its turn, it would end alone, with a core idle.
	cmd := startWorld(t, 1).pytest("-m", "not long")
	ended := make(chan error, 1)
	go func() { ended <- cmd.Run() }()
	t.Parallel()
	require.NoError(t, <-ended)
}

// pytest starts a projector, and returns the command for the suite.
func (w *world) pytest(args ...string) *exec.Cmd {
	w.projector()
	cmd, out := w.python(append([]string{"-m", "pytest", "-v", "--tb=short", "--durations=15"}, args...)...), w.t.Output()
	cmd.Stdout, cmd.Stderr = out, out
	return cmd
}

// BenchmarkLangGraph measures a graph's steps per second with each saver, in turn.
func BenchmarkLangGraph(b *testing.B) {
	w := newWorld(b, 1)
	w.benchHost("a")
	w.projector()
	cmd := w.python("tests/bench_langgraph.py")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	require.NoError(b, err)
	var figures map[string]float64
	require.NoError(b, json.Unmarshal(out, &figures))
	b.ReportMetric(0, "ns/op")
	for name, value := range figures {
		b.ReportMetric(value, name)
	}
}

func TestPythonLogsInAsTheCommandLineDoes(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	dir := t.TempDir()
	cert, key, seed, creds := filepath.Join(dir, "cert"), filepath.Join(dir, "key"), filepath.Join(dir, "seed"), filepath.Join(dir, "creds")
	out, err := exec.Command("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1",
		"-addext", "keyUsage=digitalSignature,keyCertSign", "-out", cert, "-keyout", key).CombinedOutput()
	require.NoError(t, err, "%s", out)
	operator, account, user := sure(nkeys.CreateOperator()), sure(nkeys.CreateAccount()), sure(nkeys.CreateUser())
	resolver := &server.MemAccResolver{}
	require.NoError(t, resolver.Store(sure(account.PublicKey()), sure(jwt.NewAccountClaims(sure(account.PublicKey())).Encode(operator))))
	require.NoError(t, os.WriteFile(seed, append(sure(user.Seed()), '\n'), 0o600))
	require.NoError(t, os.WriteFile(creds, sure(jwt.FormatUserConfig(sure(jwt.NewUserClaims(sure(user.PublicKey())).Encode(account)), sure(user.Seed()))), 0o600))
	for login, o := range map[string]*server.Options{
		"NATS_NKEY=" + seed:   {Nkeys: []*server.NkeyUser{{Nkey: sure(user.PublicKey())}}},
		"NATS_CREDS=" + creds: {TrustedKeys: []string{sure(operator.PublicKey())}, AccountResolver: resolver},
	} {
		o.Host, o.Port, o.NoLog, o.NoSigs, o.TLSVerify, o.TLSTimeout = "127.0.0.1", natstest.Port(t), true, true, true, 60
		o.TLSConfig = sure(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: cert, KeyFile: key, CaFile: cert, Verify: true}))
		s := sure(server.NewServer(o))
		s.Start()
		t.Cleanup(s.Shutdown)
		require.True(t, s.ReadyForConnections(patience))
		for more, want := range map[string]string{login: "no sandstate host is running", "NATS_USER=": "refused the login", "NATS_CA=": "certificate"} {
			cmd := unstarted(t).python("-c", "import sandstate; sandstate.Sandbox.list()")
			cmd.Env = append(cmd.Env, "NATS_URL="+s.ClientURL(), "NATS_CA="+cert, "NATS_CERT="+cert, "NATS_KEY="+key, more)
			out, _ := cmd.CombinedOutput()
			require.Regexp(t, want+".*\n$", string(out))
		}
	}
}

func sure[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestPythonFindsATenantsInbox(t *testing.T) {
	skipIfShort(t)
	w := tenantWorld(t)
	w.host("a")
	cmd := w.python("-c", `
import sandstate as s
print(s.Store("notes").put("key", "mine").text)
for client in s.Client(namespace="default"), s.Client(namespace="default", inbox_prefix="_INBOX_sandstate.acme"), s.Client(user="acme", password="no"):
    try:
        s.Store.list(client=client)
    except s.Invalid as error:
        print(error)`)
	cmd.Env = append(append(cmd.Env, "NATS_URL="+w.url), w.as("acme").env...)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Regexp(t, "^mine\n.*may not take replies.*\n.*permissions violation.*\n.*refused the login.*\n$", string(out))
}
