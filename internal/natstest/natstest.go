// Package natstest runs real JetStream servers inside a test, on loopback.
package natstest

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

const patience = time.Minute

// Cluster is one server, or several that replicate.
type Cluster struct {
	// Replicas is the number of servers.
	Replicas int

	t       testing.TB
	options []*server.Options
	servers []*server.Server
}

// Each runs test on one server and on three.
func Each(t *testing.T, test func(t *testing.T, c *Cluster)) {
	for _, n := range []int{1, 3} {
		t.Run(fmt.Sprintf("R%d", n), func(t *testing.T) { test(t, Start(t, n)) })
	}
}

// Start starts n servers, which stop when the test ends.
func Start(t testing.TB, n int) *Cluster {
	c := configure(t, n)
	c.Restart()
	return c
}

// StartDivisible starts three servers that reach each other only through a mesh.
func StartDivisible(t testing.TB) (*Cluster, Mesh) {
	c := configure(t, 3)
	var addresses []string
	for _, route := range c.options[0].Routes {
		addresses = append(addresses, route.Host)
	}
	mesh := NewMesh(t, addresses)
	for i, o := range c.options {
		o.Cluster.Advertise, o.Routes = Nowhere, server.RoutesFromStr(strings.Join(mesh.Routes(i), ","))
	}
	c.Restart()
	return c, mesh
}

func configure(t testing.TB, n int) *Cluster {
	c := &Cluster{Replicas: n, t: t}
	ports := make([]int, n)
	var routes []*url.URL
	for i := range ports {
		ports[i] = Port(t)
		routes = append(routes, &url.URL{Scheme: "nats", Host: fmt.Sprintf("127.0.0.1:%d", ports[i])})
	}
	for i, port := range ports {
		o := &server.Options{
			ServerName: fmt.Sprintf("n%d", i), Host: "127.0.0.1", Port: Port(t),
			JetStream: true, StoreDir: t.TempDir(), NoLog: true, NoSigs: true,
		}
		if n > 1 {
			o.Cluster, o.Routes = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port}, routes
		}
		c.options = append(c.options, o)
	}
	t.Cleanup(c.Stop)
	return c
}

// Port reserves a port of loopback until the test ends. A server can listen there, stop and
// listen again, and meanwhile the kernel gives the port to no other socket.
func Port(t testing.TB) int {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	require.NoError(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	bound, err := syscall.Getsockname(fd)
	require.NoError(t, err)
	return bound.(*syscall.SockaddrInet4).Port
}

// Stop shuts every server down, keeping its data.
func (c *Cluster) Stop() {
	for _, s := range c.servers {
		s.Shutdown()
		s.WaitForShutdown()
	}
	c.servers = nil
}

// Restart brings the servers back on the same ports, and waits until
// JetStream can place streams.
func (c *Cluster) Restart() {
	c.Stop()
	for _, o := range c.options {
		s, err := server.NewServer(o.Clone())
		require.NoError(c.t, err)
		c.servers = append(c.servers, s)
		s.Start()
		require.True(c.t, s.ReadyForConnections(patience), "server %s did not start", o.ServerName)
	}
	if c.Replicas == 1 {
		return
	}
	js := c.Connect()
	defer js.Conn().Close()
	require.Eventually(c.t, func() bool {
		// A request that comes before the election is never answered.
		if !slices.ContainsFunc(c.servers, (*server.Server).JetStreamIsLeader) {
			return false
		}
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "PROBE", Replicas: c.Replicas})
		return err == nil && js.DeleteStream(ctx, "PROBE") == nil
	}, patience, 50*time.Millisecond, "the cluster did not form")
}

// URL lists the servers' addresses, as nats.Connect takes them.
func (c *Cluster) URL() string {
	var urls []string
	for _, o := range c.options {
		urls = append(urls, fmt.Sprintf("nats://127.0.0.1:%d", o.Port))
	}
	return strings.Join(urls, ",")
}

// StoreDir is where server i keeps its data.
func (c *Cluster) StoreDir(i int) string { return c.options[i].StoreDir }

// Connect opens a connection that reconnects for as long as the test runs.
func (c *Cluster) Connect() jetstream.JetStream {
	nc, err := nats.Connect(c.URL(), nats.MaxReconnects(-1), nats.ReconnectWait(20*time.Millisecond))
	require.NoError(c.t, err)
	c.t.Cleanup(nc.Close)
	js, err := jetstream.New(nc)
	require.NoError(c.t, err)
	return js
}

// AwaitReplicas waits until every server has stored as much of a stream as any
// other. An acknowledgement promises that of a majority only.
func (c *Cluster) AwaitReplicas(stream string) {
	require.Eventually(c.t, func() bool {
		ends := map[uint64]int{}
		for _, s := range c.servers {
			info, err := s.Jsz(&server.JSzOptions{Accounts: true, Streams: true})
			if err != nil {
				return false
			}
			for _, account := range info.AccountDetails {
				for _, detail := range account.Streams {
					if detail.Name == stream {
						ends[detail.State.LastSeq]++
					}
				}
			}
		}
		return slices.Contains(slices.Collect(maps.Values(ends)), c.Replicas)
	}, patience, 5*time.Millisecond, "the replicas of %s did not converge", stream)
}
