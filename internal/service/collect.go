package service

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandstate/sandstate/internal/collect"
	"github.com/sandstate/sandstate/internal/monitor"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/tag"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

const (
	// collectShare keeps automatic collection to a tenth of the time.
	collectShare = 10
	// pruneEvery is how often a host looks unasked for erased objects in its cache.
	pruneEvery = time.Hour
	// prunePatience is how long a collection waits for the hosts to drop what it names.
	prunePatience = 5 * time.Second
	// pruneBatch is how many ids fit in a command.
	pruneBatch = 8192
)

// storageAddress is where every collection is sent, whatever its namespace.
var storageAddress = schemas.Address{Namespace: schemas.DefaultNamespace, Kind: schemas.KindStorage, Name: schemas.StorageName}

func (n *Node) tryCollect(ctx context.Context, c *command) (any, error) {
	if c.address.Name != schemas.StorageName {
		return nil, schemas.Errorf(schemas.CodeNotFound, "there is no storage %q: the only name is %s", c.address.Name, schemas.StorageName)
	}
	hosts := n.Lease.Peers.Hosts()
	usual, _ := worker(hosts, storageAddress, "") // it knows the log already
	return n.once(ctx, c, hosts, usual.Incarnation, func(ctx context.Context) (any, error) {
		return n.collect(ctx, c.request.(*schemas.CollectRequest).DryRun)
	})
}

// collect also has the hosts drop their copies of what it erases.
func (n *Node) collect(ctx context.Context, dryRun bool) (schemas.Collection, error) {
	result, err := n.Collector.Collect(ctx, dryRun)
	if !dryRun {
		n.account(ctx, result, err)
	}
	ctx, cancel := context.WithTimeout(ctx, prunePatience)
	defer cancel()
	var told sync.WaitGroup
	for _, host := range n.Lease.Peers.Hosts() {
		if host.State != schemas.HostAlive {
			continue
		}
		told.Go(func() {
			for ids := range slices.Chunk(result.Erased, pruneBatch) {
				if c, err := new(command).follow(storageAddress, verbPrune, "", &pruneRequest{ids}); err == nil {
					_, _ = n.forward(ctx, host, c) // one that misses it finds out by itself
				}
			}
		})
	}
	told.Wait()
	return result.Collection, err
}

// account tells the metrics and the quotas what a collection has found.
func (n *Node) account(ctx context.Context, result collect.Result, err error) {
	if monitor.Collections.WithLabelValues(outcome(err)).Inc(); err == nil {
		monitor.RetainedBytes.Set(float64(result.KeptBytes + result.SparedBytes))
	}
	for namespace, stored := range result.Stored {
		if err := n.Quotas.Measured(ctx, namespace, stored); err != nil && ctx.Err() == nil {
			n.Logger.Warn("could not log what a namespace stores", "namespace", namespace, "error", err)
		}
	}
}

// pruneRequest is the body of verbPrune.
type pruneRequest struct {
	Erased []string `json:"erased"`
}

// keepHouse collects garbage while this host is the one to, and prunes its cache.
func (n *Node) keepHouse() {
	var pruned, collected time.Time
	var seen uint64
	for pause := n.CollectInterval; wait.For(n.ctx, pause) && n.Lease.Host().State == schemas.HostAlive; {
		began := time.Now()
		if began.Sub(pruned) > pruneEvery && n.Store.Prune(n.ctx) == nil {
			pruned = began
		}
		if host, _ := worker(n.Lease.Peers.Hosts(), storageAddress, ""); host.Incarnation != n.self.Incarnation {
			continue
		}
		// With no new event, only the passing of time makes garbage.
		info, err := streams.Leader{JS: n.JS, Stream: schemas.LogStream}.Info(n.ctx)
		if err != nil || (info.State.LastSeq == seen && began.Sub(collected) < min(tag.ScratchLife, n.Collector.Grace)) {
			continue
		}
		switch result, err := n.collect(n.ctx, false); {
		case err == nil:
			seen, collected = info.State.LastSeq, began
			n.Logger.Debug("collected garbage", "objects", result.FreedObjects, "bytes", result.FreedBytes)
		case n.ctx.Err() == nil:
			n.Logger.Error("could not collect garbage", "error", err)
		}
		pause = max(n.CollectInterval, collectShare*time.Since(began))
	}
}
