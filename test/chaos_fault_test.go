package test

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// fault is caused, lasts a while and is mended. Dead hosts are started again afterwards.
type fault struct {
	name  string
	cause func(*chaos, *rand.Rand)
}

var faults = []fault{
	{"kill a host", killHost},
	{"destroy a host and its folder", func(c *chaos, r *rand.Rand) { c.busyHost(r).destroy(); c.last(r) }},
	{"kill a host within a step", func(c *chaos, r *rand.Rand) {
		point := points[r.IntN(len(points))]
		for _, h := range c.hosts {
			h.dieAt(point)
		}
		c.until("a host to die", func() bool { return slices.ContainsFunc(c.hosts, func(h *chaosHost) bool { return h.exited() }) })
		for _, h := range c.hosts {
			_ = os.Remove(filepath.Join(h.failpoints, point)) // one that has died has removed it
		}
	}},
	{"stall a host", func(c *chaos, r *rand.Rand) { c.stall(c.busyHost(r).daemon, r) }},
	{"stall a host until it is replaced", stallHostUntilReplaced},
	{"stop a host", func(c *chaos, r *rand.Rand) { h := c.busyHost(r); h.signal(syscall.SIGTERM); h.wait() }},
	{"drain a host", func(c *chaos, r *rand.Rand) {
		name := c.busyHost(r).name
		for _, change := range []func(context.Context, string, ...callOption) (schemas.Drain, error){c.client.Drain, c.client.Undrain} {
			c.must("drain", func(key callOption) error { return failureOf(change(c.work, name, key)) })
		}
	}},
	{"cut a host's links", func(c *chaos, r *rand.Rand) {
		for _, l := range c.busyHost(r).links {
			l.Cut()
			defer l.Mend()
		}
		c.last(r)
	}},
	{"kill a VMM", func(c *chaos, r *rand.Rand) {
		c.until("a VMM to kill", func() bool {
			pids := c.busyHost(r).vmms()
			return len(pids) > 0 && syscall.Kill(pids[r.IntN(len(pids))], syscall.SIGKILL) == nil
		})
	}},
	{"wipe a host's cache", func(c *chaos, r *rand.Rand) {
		_ = os.RemoveAll(filepath.Join(c.busyHost(r).dir, "cache")) // the host may be adding to it
	}},
	{"kill the NATS leader", func(c *chaos, r *rand.Rand) {
		i := c.leader(r)
		c.servers[i].kill()
		c.last(r)
		c.servers[i] = spawn(c.t, "a restarted server", "Server is ready", nil, natsServer, "-c", c.configs[i])
		c.awaitReplicas()
	}},
	{"stall the NATS leader", func(c *chaos, r *rand.Rand) { c.stall(c.servers[c.leader(r)], r); c.awaitReplicas() }},
	{"cut off the NATS leader", func(c *chaos, r *rand.Rand) {
		mend := c.mesh.Isolate(c.leader(r))
		c.last(r)
		c.last(r)
		mend()
		c.awaitReplicas()
	}},
	{"kill all of NATS", func(c *chaos, r *rand.Rand) { c.killNATS(); c.startNATS() }},
	{"fill storage", func(c *chaos, r *rand.Rand) {
		limit := func(bytes func(held uint64) int64) {
			await(c.t, "the bucket to take its cap", func() bool {
				info, err := streams.Leader{JS: c.js, Stream: blobStream}.Info(c.ctx)
				return err == nil && objectstore.AddBucket(c.ctx, c.js, 0, 3, bytes(info.State.Bytes)) == nil
			})
		}
		limit(func(held uint64) int64 { return int64(held) + 256<<10 })
		c.last(r)
		limit(func(uint64) int64 { return 0 })
	}},
	{"kill the projector", func(c *chaos, r *rand.Rand) {
		c.signer.kill()
		c.last(r)
		c.signer = c.projector("--dir", c.signerDir)
	}},
}

func killHost(c *chaos, r *rand.Rand) {
	c.busyHost(r).kill()
	c.last(r)
}

func stallHostUntilReplaced(c *chaos, r *rand.Rand) {
	h := c.busyHost(r)
	h.signal(syscall.SIGSTOP)
	defer h.signal(syscall.SIGCONT)
	c.until("its sandboxes to be taken over", func() bool {
		hosts, _ := c.client.Hosts(c.work)
		return slices.ContainsFunc(hosts, func(o schemas.Host) bool { return o.Name == h.name && o.State == schemas.HostDead && o.Sandboxes == 0 })
	})
}

// last is how long a fault lasts: sometimes less than a lease, and sometimes more.
func (c *chaos) last(r *rand.Rand) { wait.For(c.work, time.Duration(r.Int64N(int64(2*lease)))) }

func (c *chaos) until(what string, condition func() bool) {
	await(c.t, what, func() bool { return c.work.Err() != nil || condition() })
}

func (c *chaos) stall(d *daemon, r *rand.Rand) {
	d.signal(syscall.SIGSTOP)
	c.last(r)
	d.signal(syscall.SIGCONT)
}

// busyHost prefers one that has a VM.
func (c *chaos) busyHost(r *rand.Rand) (h *chaosHost) {
	for _, i := range r.Perm(len(c.hosts)) {
		if h = c.hosts[i]; len(h.vmms()) > 0 {
			break
		}
	}
	return h
}

// leader picks the server that leads the log, the objects or the leases.
func (c *chaos) leader(r *rand.Rand) (server int) {
	stream := streams.Leader{JS: c.js, Stream: []string{schemas.LogStream, schemas.LogStream, blobStream, streams.Leases}[r.IntN(4)]}
	await(c.t, "a leader", func() bool {
		info, err := stream.Info(c.ctx)
		if err == nil {
			server = int(info.Cluster.Leader[1] - '0')
		}
		return err == nil
	})
	return server
}

func (c *chaos) mendHosts() {
	for _, h := range c.hosts {
		if h.exited() {
			require.Contains(c.t, []int{0, -1}, h.wait(), "host %s has failed by itself", h.name)
			c.startHost(h)
		}
	}
}
