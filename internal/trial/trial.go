// Package trial finds a kernel with which to try this machine's KVM.
package trial

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/image"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/vmm/kvm"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// FromCache returns a trial of the kernel that setup made, if it has run here.
// The verdict is remembered in setup's cache.
func FromCache() (kvm.Trial, bool) {
	dir, err := guestos.DefaultDir()
	if err != nil {
		return kvm.Trial{}, false
	}
	assets, err := guestos.Load(dir)
	if err != nil {
		return kvm.Trial{}, false
	}
	return kvm.Trial{Kernel: assets.Kernel, Initrd: assets.Initrd, CacheDir: dir}, true
}

// FromImage returns a trial of an image's kernel and initrd, which it writes
// into dir. With no image for this architecture the error is not_found.
func FromImage(ctx context.Context, js jetstream.JetStream, store *objectstore.Store, dir string) (kvm.Trial, error) {
	failure := schemas.Errorf(schemas.CodeNotFound, "NATS has no image for %s: run `sandstate setup` and `sandstate init`", runtime.GOARCH)
	for _, name := range []string{"base", "tiny"} {
		t := kvm.Trial{Kernel: filepath.Join(dir, "kernel"), Initrd: filepath.Join(dir, "initrd")}
		switch err := fetch(ctx, js, store, name, t); schemas.CodeOf(err) {
		case schemas.CodeNotFound:
		case schemas.CodeCorrupt:
			failure = fmt.Errorf("image %s: %w", name, err)
		default:
			return t, err
		}
	}
	return kvm.Trial{}, failure
}

func fetch(ctx context.Context, js jetstream.JetStream, store *objectstore.Store, name string, to kvm.Trial) error {
	found, err := image.Find(ctx, events.NewLog(js, image.Apply), image.Shared, name)
	if err != nil {
		return err
	}
	contents, ok := found.State.Contents[runtime.GOARCH]
	if !ok {
		return schemas.Errorf(schemas.CodeNotFound, "image %s is not for %s", name, runtime.GOARCH)
	}
	m, err := manifest.Get(ctx, store, contents.Manifest)
	if err != nil {
		return err
	}
	if err := download(ctx, store, m.Kernel, to.Kernel); err != nil {
		return err
	}
	return download(ctx, store, m.Initrd, to.Initrd)
}

func download(ctx context.Context, store *objectstore.Store, blob objectstore.Blob, path string) (err error) {
	stack, err := store.OpenBlob(ctx, blob)
	if err != nil {
		return err
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	buf := make([]byte, 4<<20)
	for at := int64(0); at < blob.Size; at += int64(len(buf)) {
		piece := buf[:min(int64(len(buf)), blob.Size-at)]
		if err := stack.Read(ctx, piece, at); err != nil {
			return err
		}
		if _, err := f.Write(piece); err != nil {
			return err
		}
	}
	return f.Chmod(0o644) // a jailed VMM is another user
}
