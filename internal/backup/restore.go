package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/internal/install"
	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// spoiled is a mark that is no backup's, so that the next restore begins afresh.
const spoiled = "spoiled"

// Restore puts a backup into a NATS that holds nothing of sandstate's but what init makes.
// The log is marked until the end, and no host or projector starts on it. A restore that
// was cut short carries on when it is run again.
func Restore(ctx context.Context, js jetstream.JetStream, dir string, o install.Options, report Reporter) (Manifest, error) {
	defer report.Step("")
	report.Step("checking the backup")
	m, err := open(dir)
	if err != nil {
		return m, err
	}
	ids, err := listObjects(dir)
	if err != nil {
		return m, err
	}
	replicas, err := claimNATS(ctx, js, m, o.Replicas)
	if err != nil {
		return m, err
	}
	failpoint.Reach("restore-claimed")
	ctx, o.Replicas = streams.ForRestore(ctx, m.ID), replicas
	if err := install.Storage(ctx, js, o, report); err != nil {
		return m, err
	}
	if err := loadObjects(ctx, js, dir, ids, report); err != nil {
		return m, err
	}
	if err := loadStreams(ctx, js, dir, m, report); err != nil {
		return m, err
	}
	report.Step("pausing the sandboxes that ran")
	if err := persist(ctx, func() error { return announce(ctx, js, m) }); err != nil {
		return m, err
	}
	return m, remark(ctx, js, "")
}

func loadStreams(ctx context.Context, js jetstream.JetStream, dir string, m Manifest, report Reporter) error {
	for _, part := range [][2]string{{streams.Seals, sealsFile}, {streams.Progress, progressFile}, {schemas.LogStream, logFile}} {
		stream, path := streams.Leader{JS: js, Stream: part[0]}, filepath.Join(dir, part[1])
		err := fillStream(ctx, stream, path, func(done uint64) {
			if part[1] == logFile {
				report.Count("restoring events", int64(done), int64(m.Events))
			}
		})
		if err != nil {
			return err
		}
		// A stranger's message takes the place of one of the backup's, and no guard shows that.
		report.Step("checking what is restored")
		if whole, err := holdsFile(ctx, stream, path); err != nil {
			return err
		} else if !whole {
			return cmp.Or(remark(ctx, js, spoiled), schemas.Errorf(schemas.CodeConflict,
				"something else has written to stream %s during the restore: stop all hosts and projectors, and run restore again", stream.Stream))
		}
	}
	return nil
}

// remark replaces this restore's mark on the log, or removes it.
func remark(ctx context.Context, js jetstream.JetStream, mark string) error {
	info, err := describe(ctx, streams.Leader{JS: js, Stream: schemas.LogStream})
	if err != nil {
		return err
	}
	if info.Config.Metadata[streams.Restoring] = mark; mark == "" {
		delete(info.Config.Metadata, streams.Restoring)
	}
	if _, err := js.UpdateStream(ctx, info.Config); err != nil {
		return fmt.Errorf("update stream %s: %w", schemas.LogStream, err)
	}
	return nil
}

// listObjects finds a missing object before anything is changed.
func listObjects(dir string) ([]string, error) {
	list, err := os.ReadFile(filepath.Join(dir, listFile))
	ids := strings.Fields(string(list))
	for _, id := range ids {
		if !validID(id) {
			return nil, damaged("%s is unreadable", listFile)
		}
		if _, err := os.Stat(objectPath(dir, id)); errors.Is(err, fs.ErrNotExist) {
			return nil, damaged("object %s is missing", id)
		}
	}
	return ids, err
}

// claimNATS leaves a log that is marked as this backup's, and returns the replicas to make.
// Unless some are asked for, those are no fewer than the original's or than init has made.
func claimNATS(ctx context.Context, js jetstream.JetStream, m Manifest, asked int) (int, error) {
	if err := install.CheckReplicas(js, asked); err != nil {
		return 0, err
	}
	log := streams.Leader{JS: js, Stream: schemas.LogStream}
	if begun, err := describe(streams.ForRestore(ctx, m.ID), log); err == nil {
		return cmp.Or(asked, begun.Config.Replicas), nil
	} else if !errors.Is(err, streams.ErrNotRestoring) && !errors.Is(err, streams.ErrNoStream) {
		return 0, err
	}
	replicas := 1
	if js.Conn().ConnectedClusterName() != "" {
		replicas = max(replicas, m.Replicas)
	}
	info, err := describe(ctx, log)
	if err == nil {
		replicas, err = max(replicas, info.Config.Replicas), checkUnused(ctx, log)
	}
	if err != nil && !errors.Is(err, streams.ErrNoStream) && !errors.Is(err, streams.ErrRestoring) {
		return 0, err
	}
	// The log goes last, so that a run which is cut short leaves no unmarked part of one.
	for _, name := range []string{streams.Leases, schemas.FeedStream, streams.Progress, streams.Seals, schemas.LogStream} {
		if err := js.DeleteStream(ctx, name); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
			return 0, fmt.Errorf("delete stream %s: %w", name, err)
		}
	}
	cfg := streams.LogConfig(cmp.Or(asked, replicas))
	cfg.Metadata = map[string]string{streams.Restoring: m.ID}
	if _, err := js.CreateStream(ctx, cfg); err != nil {
		return 0, fmt.Errorf("create stream %s: %w", cfg.Name, err)
	}
	return cfg.Replicas, nil
}

// checkUnused accepts a log that has only the images which init uploads, and no hosts.
func checkUnused(ctx context.Context, log streams.Leader) error {
	counts, err := log.Counts(ctx, streams.LogPrefix+">")
	if err != nil {
		return err
	}
	shared := schemas.Address{Namespace: schemas.SystemNamespace, Kind: schemas.KindImage}.LogSubject()
	for subject := range counts {
		if !strings.HasPrefix(subject, shared) {
			return schemas.Errorf(schemas.CodeAlreadyExists, "this NATS is in use, with the log of %.200s: restore into an empty one", strings.TrimPrefix(subject, streams.LogPrefix))
		}
	}
	hosts, err := lease.List(ctx, log.JS)
	for _, h := range hosts {
		if h.State == schemas.HostAlive || h.State == schemas.HostStopping {
			return schemas.Errorf(schemas.CodeConflict, "host %s has joined this NATS: stop it, or restore into an empty one", h.Name)
		}
	}
	return err
}

func loadObjects(ctx context.Context, js jetstream.JetStream, dir string, ids []string, report Reporter) error {
	store, err := objectstore.Open(ctx, js, objectstore.Options{})
	if err != nil {
		return err
	}
	defer store.Close()
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(width)
	for i, id := range ids {
		report.Count("restoring objects", int64(i), int64(len(ids)))
		g.Go(func() error {
			return persist(ctx, func() error {
				f, err := os.Open(objectPath(dir, id))
				if err != nil {
					return err
				}
				defer f.Close()
				return store.Load(ctx, id, f)
			})
		})
	}
	switch err := g.Wait(); schemas.CodeOf(err) {
	case schemas.CodeCorrupt:
		return damaged("%v", err)
	case schemas.CodeStorageFull:
		return fmt.Errorf("%w: run restore again with a larger --max-bytes, or another --bucket", err)
	default:
		return err
	}
}
