package doctor

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// expect requires one finding, and of all that they have the remedies they need.
func expect(t *testing.T, findings []Finding, check string, status Status, detail string) {
	t.Helper()
	for _, f := range findings {
		require.Equal(t, f.Status == OK, f.Remedy == "", "%+v", f)
	}
	i := slices.IndexFunc(findings, func(f Finding) bool { return f.Check == check })
	require.NotEqual(t, -1, i, "no %s in %+v", check, findings)
	require.Equal(t, status, findings[i].Status, "%+v", findings[i])
	require.Regexp(t, detail, findings[i].Detail)
}

func install(t *testing.T, js jetstream.JetStream, replicas int) {
	require.NoError(t, streams.Create(t.Context(), js, replicas))
	require.NoError(t, objectstore.AddBucket(t.Context(), js, 0, replicas, 0))
}

// startServer returns a connection and the monitoring address.
func startServer(t *testing.T, o natsserver.Options, login ...nats.Option) (*nats.Conn, string) {
	o.Host, o.Port, o.HTTPHost, o.HTTPPort, o.StoreDir, o.NoSigs = "127.0.0.1", -1, "127.0.0.1", -1, t.TempDir(), true
	s, err := natsserver.NewServer(&o)
	require.NoError(t, err)
	s.Start()
	t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
	require.True(t, s.ReadyForConnections(time.Minute))
	conn, err := nats.Connect(s.ClientURL(), login...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn, s.MonitorAddr().String()
}

func TestOneServerWorksWithAWarning(t *testing.T) {
	js := natstest.Start(t, 1).Connect()
	expect(t, server(t.Context(), js.Conn(), nil), "jetstream", Failure, schemas.LogStream+".*a bucket")

	install(t, js, 1)
	found := server(t.Context(), js.Conn(), nil)
	expect(t, found, "nats", OK, natsserver.VERSION)
	expect(t, found, "replicas", Warning, `\(1\) for every stream`)
	expect(t, found, "fsync", Unknown, "a client cannot see")
	require.False(t, Report{found}.Failed())
}

func TestReplicasAreCountedForEachStream(t *testing.T) {
	js := natstest.Start(t, 3).Connect()
	install(t, js, 3)
	var infos []*jetstream.StreamInfo
	require.Eventually(t, func() bool {
		_, infos = checkStreams(t.Context(), js.Conn())
		return len(infos) == 6 && checkReplicas(infos).Status == OK
	}, time.Minute, 50*time.Millisecond)

	require.NoError(t, objectstore.AddBucket(t.Context(), js, 1, 1, 0))
	expect(t, server(t.Context(), js.Conn(), nil), "replicas", Warning, `for OBJ_sandstate-blobs-1$`)

	infos[1].Cluster.Replicas[0].Offline = true
	expect(t, []Finding{checkReplicas(infos)}, "replicas", Warning, "offline or behind for "+infos[1].Config.Name+"$")
	infos[2].Cluster.Leader = ""
	expect(t, []Finding{checkReplicas(infos)}, "replicas", Failure, "no leader for "+infos[2].Config.Name+"$")
}

func TestUnusableServerIsAFailure(t *testing.T) {
	conn, monitor := startServer(t, natsserver.Options{MaxPayload: 4096})
	found := server(t.Context(), conn, []string{monitor})
	expect(t, found, "max_payload", Failure, "4096")
	expect(t, found, "jetstream", Failure, "JetStream is off")
	expect(t, found, "fsync", Unknown, "does not describe a server with JetStream")
}

func TestUserWhoMayNotAskLearnsNothing(t *testing.T) {
	t.Parallel() // it waits out a request
	only := &natsserver.Permissions{Publish: &natsserver.SubjectPermission{Allow: []string{"sandstate.cmd.>"}}}
	conn, _ := startServer(t, natsserver.Options{JetStream: true, Users: []*natsserver.User{{Username: "u", Password: "p", Permissions: only}}},
		nats.UserInfo("u", "p"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	expect(t, server(t.Context(), conn, nil), "jetstream", Unknown, "may not list")
}

func TestSyncIsReadFromTheMonitoringPort(t *testing.T) {
	conn, careful := startServer(t, natsserver.Options{ServerName: "careful", JetStream: true, SyncAlways: true})
	_, lazy := startServer(t, natsserver.Options{ServerName: "lazy", JetStream: true})
	other := httptest.NewServer(http.NotFoundHandler())
	defer other.Close()
	check := func(monitors ...string) []Finding { return server(t.Context(), conn, monitors) }

	expect(t, check(careful), "fsync", OK, "synced on careful")
	expect(t, check(careful, "http://"+lazy+"/"), "fsync", Warning, "writes: lazy syncs every 2m0s$")
	expect(t, check(careful, other.URL), "fsync", Unknown, "404")
	expect(t, check("http://u:secret@%"), "fsync", Unknown, "^a monitoring address is not a URL$")

	js, err := jetstream.New(conn)
	require.NoError(t, err)
	_, err = js.CreateStream(t.Context(), jetstream.StreamConfig{Name: schemas.LogStream, PersistMode: jetstream.AsyncPersistMode})
	require.NoError(t, err)
	expect(t, check(careful), "fsync", Warning, schemas.LogStream)
}

func TestOldServersAreNamed(t *testing.T) {
	for version, detail := range map[string]string{"2.9.25": "whole stream", "2.10.23": "members change", "2.15.0-RC.1": "tested with"} {
		expect(t, []Finding{checkVersion(version)}, "nats", Warning, detail)
	}
	expect(t, []Finding{checkVersion("3.0.0")}, "nats", OK, "3.0.0")
}
