package vmmtest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/blockfile"
	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/hostdir"
	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	hostvm "github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const storedOwner = "conformance"

var storedSpec = schemas.Spec{CPUs: 1, Memory: 128 << 20, Disk: 1 << 30}

// host runs machines as a host agent does: on block files over a real store.
type host struct {
	js       jetstream.JetStream
	launcher *hostvm.Launcher
	epoch    uint64
}

// storedVM is a running machine of a host.
type storedVM struct {
	session
	host    *host
	machine *hostvm.VM
}

func (s *suite) newHost(t *testing.T) *host {
	js := natstest.Start(t, 1).Connect()
	return &host{js: js, launcher: Launcher(t, s.driver, js)}
}

// Launcher runs a driver's machines on block files over a new store in js.
func Launcher(t testing.TB, driver vmm.Driver, js jetstream.JetStream) *hostvm.Launcher {
	ctx := t.Context()
	require.NoError(t, streams.Create(ctx, js, 1))
	require.NoError(t, objectstore.AddBucket(ctx, js, 0, 1, 0))
	dir, err := hostdir.Open(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, dir.Close()) })
	// With no disk cache, a restore sees only what JetStream was given.
	store, err := objectstore.Open(ctx, js, objectstore.Options{})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	files, err := blockfile.Mount(dir.Mount, dir.Overlays, store, slog.Default())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, files.Close()) })
	l, err := lease.Acquire(ctx, js, schemas.Host{Name: "test", Incarnation: rand.Text()}, time.Minute)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Leave() })
	return &hostvm.Launcher{Driver: driver, Store: store, Files: files, Fence: l.Fence, Dir: dir.VMs}
}

// Image stores the kernel, the initrd and the image tiny.
func Image(t testing.TB, store *objectstore.Store, assets guestos.Assets) manifest.Manifest {
	return manifest.Manifest{
		Kernel: Import(t, store, assets.Kernel), Initrd: Import(t, store, assets.Initrd),
		Disks: []objectstore.Blob{Import(t, store, assets.Images["tiny"])},
	}
}

// Import stores a file as a blob.
func Import(t testing.TB, store *objectstore.Store, path string) objectstore.Blob {
	f, err := os.Open(path)
	require.NoError(t, err)
	defer f.Close()
	info, err := f.Stat()
	require.NoError(t, err)
	blob, err := store.Import(t.Context(), storedOwner, f, info.Size(), nil)
	require.NoError(t, err)
	return blob
}

// launch restores a snapshot, or boots an image, and greets the guest. volumes
// says where its further disks are mounted.
func (h *host) launch(ctx context.Context, t *testing.T, from manifest.Manifest, volumes ...string) *storedVM {
	machine, err := h.launcher.Launch(ctx, storedSpec, from, from.Device == nil)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(context.Cause(machine.Context()))
		}
		machine.Close()
	})
	require.NoError(t, machine.Thaw(ctx))
	h.epoch++
	require.NoError(t, machine.Guest.Init(ctx, guestproto.Init{Hostname: "test", UID: "test", Epoch: h.epoch, Volumes: volumes}))
	return &storedVM{session{t, ctx, machine.Guest}, h, machine}
}

// checkpoint captures the machine, and uploads while it runs on.
func (v *storedVM) checkpoint() (manifest.Manifest, error) {
	capture, err := v.machine.Capture(v.ctx, true)
	require.NoError(v.t, err)
	require.NoError(v.t, v.machine.Thaw(v.ctx))
	id, err := capture.Upload(v.ctx, storedOwner)
	if err != nil {
		return manifest.Manifest{}, err
	}
	return manifest.Get(v.ctx, v.host.launcher.Store, id)
}

// leaveRoom caps the bucket at what it holds and so much more, and returns a
// function that lifts the cap.
func (h *host) leaveRoom(t *testing.T, room int64) (lift func()) {
	bucket, err := h.js.Stream(t.Context(), "OBJ_sandstate-blobs-0")
	require.NoError(t, err)
	require.NoError(t, objectstore.AddBucket(t.Context(), h.js, 0, 1, int64(bucket.CachedInfo().State.Bytes)+room))
	return func() { require.NoError(t, objectstore.AddBucket(t.Context(), h.js, 0, 1, 0)) }
}
