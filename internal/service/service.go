// Package service answers commands, as one host incarnation among its peers.
//
// Any host takes any command. It reads the sandbox's log, answers from that if
// it can, and otherwise hands the command to the host that owns the sandbox or
// is best placed to. When the sandbox moves meanwhile, it starts over.
package service

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/attach"
	"github.com/sandstate/sandstate/internal/collect"
	"github.com/sandstate/sandstate/internal/drain"
	"github.com/sandstate/sandstate/internal/drive"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/quota"
	"github.com/sandstate/sandstate/internal/runlog"
	"github.com/sandstate/sandstate/internal/runner"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/store"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// protocolVersion is what `nats micro ls` shows.
const protocolVersion = "1.0.0"

var errGoing = schemas.Errorf(schemas.CodeUnavailable,
	"the host that took the command is going away: send it again with the same Idempotency-Key")

// Config is what a [Node] works with.
type Config struct {
	JS      jetstream.JetStream
	Log     *events.Log[sandbox.State]
	Volumes *attach.Logs
	Images  *events.Log[image.State]
	Runs    *runlog.Log
	Store   *objectstore.Store
	Lease   *lease.Lease
	Owner   *owner.Host
	Quotas  *quota.Keeper
	// Launcher starts throwaway VMs.
	Launcher  *vm.Launcher
	Collector *collect.Collector
	// CollectInterval is the least time between automatic collections.
	CollectInterval time.Duration
	// Dir is the host's own folder, for large files that have no name.
	Dir    string
	Logger *slog.Logger
}

// Node serves commands for as long as its lease lasts.
type Node struct {
	Config
	conn *nats.Conn
	self schemas.Host

	ctx     context.Context
	cancel  context.CancelFunc
	public  micro.Service
	private *nats.Subscription
	pings   *nats.Subscription

	views    *views
	inFlight *inFlight
	// flights joins the copies of one keyed command.
	flights singleflight.Group
	// outputs bounds the memory that reading stored output takes.
	outputs   *semaphore.Weighted
	throwaway *semaphore.Weighted
	catalog   *collect.Catalog
	archives  imageUploads
	runs      *runner.Runner
	tables    *table.Tables
	stores    *store.Stores
	drives    *drive.Drives
	drains    *events.Log[drain.State]

	drainSwitch drainSwitch
	// clock is set while this host keeps the time.
	clock atomic.Pointer[runner.Clock]
	// background holds the work that no command in flight accounts for.
	background sync.WaitGroup
}

// Start serves commands, recovers the sandboxes of dead hosts, keeps the time and
// collects garbage.
func Start(cfg Config) (_ *Node, err error) {
	n := &Node{
		Config: cfg, conn: cfg.JS.Conn(), self: cfg.Lease.Host(),
		views: newViews(cfg.Log, cfg.JS.Conn()), inFlight: newInFlight(), outputs: semaphore.NewWeighted(4),
		throwaway: semaphore.NewWeighted(maxThrowaway), catalog: collect.NewCatalog(cfg.Store),
	}
	n.runs = runner.New(runner.Config{Conn: n.conn, Log: cfg.Runs, SandboxLog: cfg.Log, Store: cfg.Store, Host: runHost{n}, Logger: cfg.Logger})
	n.openTables()
	n.ctx, n.cancel = context.WithCancel(cfg.Lease.Context())
	defer func() {
		if err != nil {
			n.Close()
		}
	}()
	n.drains = events.NewLog(cfg.JS, drain.Apply)
	n.drainSwitch.view = n.drains.Start(drain.Address(n.self.Name))
	prefix := hostPrefix(n.self.Incarnation)
	if n.private, err = n.conn.Subscribe(prefix+">", func(m *nats.Msg) { n.receive(m, prefix) }); err != nil {
		return nil, err
	}
	if n.pings, err = n.conn.Subscribe(schemas.PingSubject("*"), answerPing); err != nil {
		return nil, err
	}
	n.public, err = micro.AddService(n.conn, micro.Config{
		Name: schemas.Service, Version: protocolVersion, Description: "State service for AI agents' sandboxes",
		Metadata: map[string]string{"host": n.self.Name, "incarnation": n.self.Incarnation},
	})
	if err != nil {
		return nil, err
	}
	// The library runs one handler at a time and its Respond may not outlive
	// the handler, so commands leave it as plain messages.
	err = n.public.AddEndpoint("commands", micro.HandlerFunc(func(r micro.Request) {
		n.receive(&nats.Msg{Subject: r.Subject(), Reply: r.Reply(), Header: nats.Header(r.Headers()), Data: r.Data()}, commandPrefix)
	}), micro.WithEndpointSubject(commandPrefix+">"), micro.WithEndpointQueueGroup(schemas.Service))
	if err != nil {
		return nil, err
	}
	n.background.Go(n.sweep)
	n.background.Go(n.keepHouse)
	n.background.Go(n.keepTime)
	n.background.Go(n.keepDrained)
	return n, n.conn.Flush()
}

// Drain leaves new commands to the other hosts. Those for the sandboxes that
// run here still arrive through them.
func (n *Node) Drain() {
	if n.pings != nil {
		_ = n.pings.Unsubscribe() // fails only if that has been done
	}
	if n.public == nil {
		return
	}
	if err := n.public.Stop(); err != nil && !errors.Is(err, nats.ErrConnectionClosed) {
		n.Logger.Warn("could not leave the queue group", "error", err)
	}
}

// Close answers every command in flight as unavailable.
func (n *Node) Close() {
	n.Drain()
	if n.private != nil {
		_ = n.private.Unsubscribe() // fails only if the connection is closed
	}
	n.cancel()
	n.inFlight.close()
	n.background.Wait()
	n.stores.Close()
	n.drives.Close()
	n.tables.Close()
}
