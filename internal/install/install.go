// Package install makes a JetStream ready for sandstate: streams, buckets and
// images. Running it again changes only what it is asked to.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/kvbucket"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Options says what [Storage] makes. A zero keeps what exists.
type Options struct {
	// Replicas is 1 for a new installation.
	Replicas int
	// Bucket is the number of the bucket to create, or to give MaxBytes.
	Bucket int
	// MaxBytes for a new bucket is at most four fifths of what JetStream can give it.
	MaxBytes schemas.Size
	// Room, if set, is the most that the server's disk can give a new bucket.
	Room schemas.Size
}

// Reporter hears of long work and its results.
type Reporter interface {
	Step(label string)
	Bytes(label string, done, total int64)
	Note(format string, args ...any)
}

// CheckReplicas refuses more than a lone server can hold.
func CheckReplicas(js jetstream.JetStream, replicas int) error {
	if replicas > 1 && js.Conn().ConnectedClusterName() == "" {
		return schemas.Errorf(schemas.CodeInvalid, "%d replicas need a NATS cluster, and this server is in none", replicas)
	}
	return nil
}

// Storage creates or adjusts the streams and buckets.
func Storage(ctx context.Context, js jetstream.JetStream, o Options, report Reporter) error {
	report.Step("creating streams and buckets")
	defer report.Step("")
	if err := CheckReplicas(js, o.Replicas); err != nil {
		return err
	}
	replicas := 1
	if log, err := js.Stream(ctx, schemas.LogStream); err == nil {
		replicas = log.CachedInfo().Config.Replicas
	} else if !errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("look for stream %s: %w", schemas.LogStream, err)
	}
	replicas = cmp.Or(o.Replicas, replicas)
	if err := streams.Create(ctx, js, replicas); err != nil {
		return err
	}
	if err := kvbucket.CreateAll(ctx, js, replicas); err != nil {
		return err
	}
	return buckets(ctx, js, o, replicas, report)
}

// Images uploads the named images, or all if none is named. It skips those that
// JetStream already holds whole.
func Images(ctx context.Context, js jetstream.JetStream, assets guestos.Assets, names []string, report Reporter) error {
	defer report.Step("")
	if len(names) == 0 {
		names = slices.Sorted(maps.Keys(assets.Images))
	}
	if log, err := js.Stream(ctx, schemas.LogStream); err == nil && streams.CheckWhole(log.CachedInfo()) != nil {
		return streams.ErrRestoring
	}
	store, err := objectstore.Open(ctx, js, objectstore.Options{})
	if err != nil {
		return err
	}
	defer store.Close()
	uploader := &image.Uploader{JS: js, Store: store}
	for _, name := range names {
		files := image.Files{Arch: assets.Arch, Kernel: assets.Kernel, Initrd: assets.Initrd, Disk: assets.Images[name]}
		if files.Disk == "" {
			return schemas.Errorf(schemas.CodeNotFound, "the cache has no image %q: `sandstate setup` builds base and tiny", name)
		}
		labels := map[string]string{files.Kernel: "the kernel", files.Initrd: "the initrd", files.Disk: "image " + name}
		uploader.Progress = func(path string, done, size int64) { report.Bytes("uploading "+labels[path], done, size) }
		report.Step("checking image " + name)
		changed, err := uploader.Upload(ctx, name, files)
		switch {
		case schemas.CodeOf(err) == schemas.CodeStorageFull:
			return fmt.Errorf("image %s: %w: make room with `sandstate init --max-bytes SIZE`", name, err)
		case err != nil:
			return fmt.Errorf("image %s: %w", name, err)
		case changed:
			report.Note("image %s is uploaded", name)
		default:
			report.Note("image %s is up to date", name)
		}
	}
	return nil
}
