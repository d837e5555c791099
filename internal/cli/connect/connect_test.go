package connect_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/schemas"
)

// start runs a server without JetStream, whose password is its name.
func start(t *testing.T, name string) string {
	s, err := server.NewServer(&server.Options{
		ServerName: name, Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true, Username: "u", Password: name,
	})
	require.NoError(t, err)
	s.Start()
	t.Cleanup(s.Shutdown)
	require.True(t, s.ReadyForConnections(time.Minute))
	return s.ClientURL()
}

// isolate hides the user's own settings, and returns the folder of the test's.
func isolate(t *testing.T) string {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "NATS_") {
			t.Setenv(name, "")
		}
	}
	config := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", config)
	require.NoError(t, os.MkdirAll(filepath.Join(config, "nats", "context"), 0o700))
	return filepath.Join(config, "nats")
}

func TestFlagsComeBeforeVariablesBeforeContexts(t *testing.T) {
	dir, urls := isolate(t), map[string]string{}
	for _, name := range []string{"one", "two"} {
		urls[name] = start(t, name)
		settings, err := json.Marshal(map[string]string{"url": urls[name], "user": "u", "password": name})
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, "context", name+".json"), settings, 0o600))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "context.txt"), []byte("one\n"), 0o600))
	reached := func(target connect.Target) string {
		conn, err := target.Dial("test")
		require.NoError(t, err)
		defer conn.Close()
		return conn.ConnectedServerName()
	}

	assert.Equal(t, "one", reached(connect.Target{}))
	t.Setenv("NATS_CONTEXT", "two")
	assert.Equal(t, "two", reached(connect.Target{}))
	assert.Equal(t, "one", reached(connect.Target{Context: "one"}))

	t.Setenv("NATS_URL", urls["one"]+"/")
	t.Setenv("NATS_USER", "u")
	t.Setenv("NATS_PASSWORD", "one")
	assert.Equal(t, "one", reached(connect.Target{}))
	t.Setenv("NATS_PASSWORD", "two")
	bare := strings.TrimPrefix(urls["two"], "nats://")
	assert.Equal(t, "two", reached(connect.Target{Server: bare + ", " + bare}))
}

func TestFailuresNameTheirCauseAndNoPassword(t *testing.T) {
	isolate(t)
	url := start(t, "right")
	login := func(password string) string { return strings.Replace(url, "//", "//u:"+password+"@", 1) }
	for cause, target := range map[string]connect.Target{
		"refused the login":      {Server: login("secret")},
		"bad NATS address":       {Server: login("secret") + "x"},
		"bad NATS address ":      {Server: login("secret/x")},
		`unknown context "gone"`: {Server: url, Context: "gone"},
		"gone.creds":             {Server: url, Creds: "gone.creds"},
	} {
		_, err := target.Dial("test")
		require.ErrorContains(t, err, strings.TrimSpace(cause))
		assert.NotContains(t, err.Error(), "secret")
	}

	conn, err := connect.Target{Server: login("right")}.Dial("test")
	require.NoError(t, err)
	defer conn.Close()
	assert.Equal(t, connect.ErrNoJetStream, connect.Missing(t.Context(), conn))
}

func TestTheNamespacesInboxIsTakenUnlessTheUserMayNotHaveIt(t *testing.T) {
	isolate(t)
	limited := &server.Permissions{Subscribe: &server.SubjectPermission{Allow: []string{"_INBOX.>"}}}
	url := serve(t, &server.Options{NoAuthUser: "open", Users: []*server.User{
		{Username: "open", Password: "secret"}, {Username: "limited", Password: "secret", Permissions: limited},
	}})
	inbox := func(server string) string {
		conn, err := connect.Target{Server: server}.DialNamespace("test", "acme")
		require.NoError(t, err)
		defer conn.Close()
		return conn.Opts.InboxPrefix
	}
	assert.Equal(t, schemas.InboxPrefix("acme"), inbox(url))
	assert.Equal(t, schemas.InboxPrefix("acme"), inbox(strings.Replace(url, "//", "//open:secret@", 1)))
	assert.Empty(t, inbox(strings.Replace(url, "//", "//limited:secret@", 1)))
	t.Setenv("NATS_USER", "limited")
	t.Setenv("NATS_PASSWORD", "secret")
	assert.Empty(t, inbox(url))
}
