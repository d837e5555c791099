package test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

const lease = 4 * time.Second

// world is one installation: NATS servers that sync every write, and the hosts
// that a test adds.
type world struct {
	t       testing.TB
	ctx     context.Context
	url     string
	configs []string
	stores  []string
	monitor int // the first server's port
	servers []*daemon
	mesh    natstest.Mesh
	conn    *nats.Conn
	js      jetstream.JetStream
	client  *client.Client
	// env is added for the hosts and commands that start from now on.
	env []string
}

// eachSize runs a test on one server and on three.
func eachSize(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	for _, replicas := range []int{1, 3} {
		t.Run(fmt.Sprintf("R%d", replicas), func(t *testing.T) { test(t, newWorld(t, replicas)) })
	}
}

// eachSizeIfLong leaves the run on three servers to `make test-long`.
func eachSizeIfLong(t *testing.T, test func(*testing.T, *world)) {
	if testing.Short() {
		test(t, newWorld(t, 1))
	} else {
		eachSize(t, test)
	}
}

// templates holds, by replicas, the servers' stores just after init, which
// saves uploading the images for every test.
var templates = map[int]*template{1: {}, 3: {}}

type template struct {
	sync.Mutex
	made bool
}

// wiring changes how the servers are set up.
type wiring func(*world)

// divisible has the servers reach each other through a mesh.
func divisible(w *world) { w.mesh = natstest.Mesh{} }

func newWorld(t testing.TB, replicas int, changes ...wiring) *world {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	return startWorld(t, replicas, changes...)
}

// startWorld is newWorld, without waiting for a turn among the parallel tests.
func startWorld(t testing.TB, replicas int, changes ...wiring) *world {
	w := unstarted(t)
	for _, change := range changes {
		change(w)
	}
	w.configure(replicas, "")
	w.copyTemplate()
	w.connect()
	w.awaitReplicas()
	return w
}

// newEmptyWorld has servers with more configuration, and none of sandstate's streams.
func newEmptyWorld(t testing.TB, replicas int, config string) *world {
	w := unstarted(t)
	w.configure(replicas, config)
	w.connect()
	return w
}

func unstarted(t testing.TB) *world {
	ctx, cancel := context.WithTimeout(context.Background(), 10*patience)
	t.Cleanup(cancel)
	return &world{t: t, ctx: ctx}
}

func (w *world) connect() {
	t := w.t
	w.startNATS()
	var err error
	w.conn, err = nats.Connect(w.url, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	require.NoError(t, err)
	t.Cleanup(w.conn.Close)
	w.js, err = jetstream.New(w.conn)
	require.NoError(t, err)
	w.client, err = client.New(w.conn, client.WithActor("tester"))
	require.NoError(t, err)
}

func (w *world) copyTemplate() {
	replicas := len(w.stores)
	template := templates[replicas]
	template.Lock()
	defer template.Unlock()
	if !template.made {
		w.startNATS()
		w.must("init", "--replicas", fmt.Sprint(replicas))
		w.killNATS()
	}
	for i, to := range w.stores {
		from := filepath.Join(scratch, fmt.Sprintf("template-%d-of-%d", i, replicas))
		if !template.made {
			from, to = to, from
		}
		require.NoError(w.t, os.CopyFS(to, os.DirFS(from)))
	}
	template.made = true
}

// awaitReplicas waits until every stream is current on every server.
func (w *world) awaitReplicas() {
	await(w.t, "the replicas to catch up", func() bool {
		ctx, cancel := context.WithTimeout(w.ctx, 2*time.Second)
		defer cancel()
		list, current, found := w.js.ListStreams(ctx), true, map[string]bool{}
		for info := range list.Info() {
			found[info.Config.Name] = true
			if len(w.stores) > 1 {
				current = current && info.Cluster.Leader != ""
				for _, replica := range info.Cluster.Replicas {
					current = current && replica.Current
				}
			}
		}
		return current && found[schemas.LogStream] && found[blobStream] && found[streams.Leases] && list.Err() == nil
	})
}

func (w *world) configure(replicas int, more string) {
	var routes, urls []string
	for range replicas {
		routes = append(routes, fmt.Sprintf("127.0.0.1:%d", natstest.Port(w.t)))
	}
	if w.mesh != nil {
		w.mesh = natstest.NewMesh(w.t, routes)
	}
	for i, route := range routes {
		dir, port, monitor := w.t.TempDir(), natstest.Port(w.t), natstest.Port(w.t)
		store, path := filepath.Join(dir, "store"), filepath.Join(dir, "nats.conf")
		config := fmt.Sprintf("server_name: n%d\nlisten: 127.0.0.1:%d\nhttp: 127.0.0.1:%d\njetstream { store_dir: %q, sync_interval: always }\n",
			i, port, monitor, store)
		if w.mesh != nil {
			config += fmt.Sprintf("cluster { name: test, listen: %s, advertise: %q, no_advertise: true, routes: [%s] }\n", route, natstest.Nowhere, strings.Join(w.mesh.Routes(i), ", "))
		} else if replicas > 1 {
			config += fmt.Sprintf("cluster { name: test, listen: %s, routes: [nats://%s] }\n", route, strings.Join(routes, ", nats://"))
		}
		require.NoError(w.t, os.WriteFile(path, []byte(config+more), 0o600))
		if i == 0 {
			w.monitor = monitor
		}
		w.configs, w.stores, urls = append(w.configs, path), append(w.stores, store), append(urls, fmt.Sprintf("nats://127.0.0.1:%d", port))
	}
	w.url = strings.Join(urls, ",")
}

func (w *world) startNATS() {
	for i, config := range w.configs {
		w.servers = append(w.servers, spawn(w.t, fmt.Sprintf("nats-server %d", i), "Server is ready", nil, natsServer, "-c", config))
	}
	if len(w.servers) > 1 {
		await(w.t, "the cluster to have a leader", func() bool {
			return strings.Contains(w.servers[0].output(), "metadata leader")
		})
	}
	if w.conn != nil {
		w.awaitReplicas()
	}
}

func (w *world) killNATS() {
	for _, s := range w.servers {
		s.kill()
	}
	w.servers = nil
}

// try runs the CLI, and returns its stdout and stderr together.
func (w *world) try(args ...string) (string, error) {
	cmd := exec.CommandContext(w.ctx, cli, args...)
	cmd.Dir, cmd.Env = "/", slices.Concat(os.Environ(), []string{"NATS_URL=" + w.url, "SANDSTATE_NAMESPACE="}, w.env)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (w *world) must(args ...string) string {
	w.t.Helper()
	out, err := w.try(args...)
	require.NoError(w.t, err, "sandstate %v: %s", args, out)
	return out
}

func (w *world) projector(flags ...string) *daemon {
	return spawn(w.t, "the projector", "ready\n", nil, append([]string{agent, "projector", "--server", w.url, "--dir", w.t.TempDir()}, flags...)...)
}

// host is a host agent. Unless told otherwise it takes no periodic checkpoint
// and collects nothing within a test, so that all that happens is the test's doing.
type host struct {
	*daemon
	name, dir, failpoints string
}

func (w *world) host(name string, flags ...string) *host {
	return w.hostIn(filepath.Join(w.t.TempDir(), name), name, flags...)
}

func (w *world) hostIn(dir, name string, flags ...string) *host {
	w.t.Helper()
	h := &host{name: name, dir: dir, failpoints: w.t.TempDir()}
	argv := []string{agent, "host", "--server", w.url, "--name", name, "--dir", dir, "--lease", lease.String()}
	argv = append(argv, "--checkpoint-interval", "1h", "--gc-interval", "1h")
	h.daemon = spawn(w.t, "host "+name, "ready\n", append([]string{"SANDSTATE_FAILPOINTS=" + h.failpoints}, w.env...), append(argv, flags...)...)
	return h
}

// destroy kills the agent and deletes its folder.
func (h *host) destroy() {
	vmms := h.vmms()
	h.kill()
	for _, pid := range vmms {
		await(h.t, "the VMM to die with its agent", inState(pid, "Z"))
	}
	require.NoError(h.t, os.RemoveAll(h.dir))
}

// dieAt has the agent kill itself when it next reaches a failpoint.
func (h *host) dieAt(point string) {
	require.NoError(h.t, os.WriteFile(filepath.Join(h.failpoints, point), nil, 0o600))
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("`make test-long` runs it")
	}
}
