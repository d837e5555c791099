// Package hostagent runs a sandstate host: it serves commands as one of a
// queue group of equals, and runs the microVMs of the sandboxes that it claims.
//
// A host starts a copy of the running program as its helper. That copy stops while
// packages are initialised, and never reaches main.
package hostagent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/blockfile"
	"github.com/sandstate/sandstate/internal/collect"
	"github.com/sandstate/sandstate/internal/drain"
	"github.com/sandstate/sandstate/internal/hostdir"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/monitor"
	"github.com/sandstate/sandstate/internal/network"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/quota"
	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/service"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/volume"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// agent holds what outlasts an incarnation.
type agent struct {
	Config
	js      jetstream.JetStream
	dir     *hostdir.Dir
	driver  vmm.Driver
	store   *objectstore.Store
	files   *blockfile.FS
	network network.Config
	// serving is the lease of the newest incarnation that has taken commands.
	serving atomic.Pointer[lease.Lease]
}

// Run serves until ctx ends, then pauses every sandbox and returns. It waits out
// an outage of NATS with its VMs suspended. If its peers have declared it dead
// meanwhile, it ends its VMs and joins again as a new incarnation.
//
// Guests' memory and disks lie on a FUSE mount that this process serves, so
// nothing else in the process may walk the system's temporary folder.
func Run(ctx context.Context, cfg Config) (err error) {
	if err := cfg.complete(); err != nil {
		return err
	}
	a := &agent{Config: cfg}
	if a.network, err = cfg.Network.resolve(cfg.Conn); err != nil {
		return err
	}
	if a.js, err = jetstream.New(cfg.Conn); err != nil {
		return err
	}
	if a.dir, err = hostdir.Open(cfg.Dir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.dir.Close()) }()
	if err := a.awaitLog(ctx); err != nil {
		return unlessStopped(ctx, err)
	}
	if a.store, err = objectstore.Open(ctx, a.js, objectstore.Options{CacheDir: a.dir.Cache, CacheBytes: int64(cfg.CacheSize)}); err != nil {
		return unlessStopped(ctx, err)
	}
	defer a.store.Close()
	if a.driver, err = a.chooseDriver(ctx); err != nil {
		return unlessStopped(ctx, err)
	}
	if a.files, err = blockfile.Mount(a.dir.Mount, a.dir.Overlays, a.store, cfg.Logger); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.files.Close()) }()
	defer monitor.Require(a.health)()
	defer monitor.WatchHost(a.Name, a.figures)()
	for {
		if err := a.incarnate(ctx); !errors.Is(err, lease.ErrLost) {
			return err
		}
		a.Logger.Warn("peers declared this host dead: it has ended its VMs and joins again")
	}
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// awaitLog waits for a cluster that is still choosing its leaders, and refuses half a restore.
func (a *agent) awaitLog(ctx context.Context) error {
	return a.persist(ctx, func() error {
		_, err := streams.Leader{JS: a.js, Stream: schemas.LogStream}.Info(ctx)
		return err
	})
}

// persist repeats op while JetStream is away, which is not the same as having
// no streams.
func (a *agent) persist(ctx context.Context, op func() error) error {
	for told := false; ; told = true {
		err := op()
		if schemas.CodeOf(err) != schemas.CodeUnavailable || errors.Is(err, streams.ErrNoStream) || a.Conn.IsClosed() || ctx.Err() != nil {
			return err
		}
		if !told {
			a.Logger.Warn("waiting for JetStream", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// join takes a lease for a new incarnation.
func (a *agent) join(ctx context.Context) (l *lease.Lease, err error) {
	// The last lease may have been lost with all of NATS, which is now being restored.
	if err := a.awaitLog(ctx); err != nil {
		return nil, err
	}
	err = a.persist(ctx, func() error {
		own, _, err := events.NewLog(a.js, drain.Apply).Salvage(ctx, drain.Address(a.Name))
		if err != nil {
			return err
		}
		l, err = lease.Acquire(ctx, a.js, schemas.Host{
			Name: a.Name, Drained: own.State.Drained, Incarnation: rand.Text(), Platform: a.driver.Platform(), CPUs: runtime.NumCPU(), Memory: a.Memory,
		}, a.Lease)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("take a lease: %w", err)
	}
	if previous := a.dir.Previous(); previous != "" {
		_ = l.Peers.Bury(ctx, previous) // otherwise its lease runs out
	}
	if err := a.dir.Remember(l.Host().Incarnation); err != nil {
		return nil, errors.Join(err, l.Leave())
	}
	return l, nil
}

// incarnate serves under one lease.
func (a *agent) incarnate(ctx context.Context) error {
	l, err := a.join(ctx)
	if err != nil {
		return unlessStopped(ctx, err)
	}
	defer func() { _ = l.Leave() }() // otherwise the lease runs out
	log, images, runs := events.NewLog(a.js, sandbox.Apply), events.NewLog(a.js, image.Apply), events.NewLog(a.js, run.Apply)
	volumes := &attach.Logs{Sandboxes: log, Volumes: events.NewLog(a.js, volume.Apply), Store: a.store}
	launcher := &vm.Launcher{Driver: a.driver, Store: a.store, Files: a.files, Fence: l.Fence, Dir: a.dir.VMs}
	quotas := quota.NewKeeper(a.js)
	sandboxes := owner.NewHost(owner.Config{
		Log: log, Store: a.store, Volumes: volumes, Launcher: launcher, Lease: l, Interval: a.CheckpointInterval, Logger: a.Logger,
		Quotas: quotas, Network: a.network, KeepFrozen: a.KeepFrozen, Scarce: memoryScarce,
	})
	defer sandboxes.Close()
	node, err := service.Start(service.Config{
		JS: a.js, Log: log, Volumes: volumes, Images: images, Runs: runs, Store: a.store, Lease: l, Owner: sandboxes, Launcher: launcher,
		Collector:       &collect.Collector{JS: a.js, Logs: volumes, Images: images, Runs: runs, Grace: a.CollectGrace, Logger: a.Logger},
		CollectInterval: a.CollectInterval, Quotas: quotas, Dir: a.Dir, Logger: a.Logger,
	})
	if err != nil {
		return fmt.Errorf("subscribe to commands: %w", err)
	}
	defer node.Close()
	a.serving.Store(l)
	a.Logger.Info("serving", "incarnation", l.Host().Incarnation, "memory", a.Memory)
	if a.Ready != nil {
		a.Ready()
		a.Ready = nil
	}
	for !a.Conn.IsClosed() {
		select {
		case <-l.Context().Done():
			return context.Cause(l.Context())
		case <-ctx.Done():
			l.Stopping()
			node.Drain()
			return pauseAll(l, sandboxes)
		case <-time.After(time.Second):
		}
	}
	return schemas.Errorf(schemas.CodeUnavailable, "the NATS connection was closed for good: %v", a.Conn.LastError())
}

// pauseAll takes as long as the uploads do, but gives up on a NATS that stays
// away for three leases.
func pauseAll(l *lease.Lease, sandboxes *owner.Host) error {
	ctx, cancel := context.WithCancelCause(l.Context())
	defer cancel(nil)
	go func() {
		for valid := time.Now(); time.Since(valid) < 3*l.Period(); {
			select {
			case <-ctx.Done():
				return
			case <-time.After(l.Period() / 10):
			}
			if l.Valid() {
				valid = time.Now()
			}
		}
		cancel(schemas.Errorf(schemas.CodeUnavailable, "NATS is out of reach"))
	}()
	if err := sandboxes.PauseAll(ctx); err != nil {
		return schemas.Errorf(schemas.CodeOf(err), "not every sandbox could be paused, so other hosts will recover them from their last snapshots: %v", err)
	}
	return nil
}
