package examine_test

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/guestos/guestostest"
	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/mkfs"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/internal/vmm/qemu"
	"github.com/sandstate/sandstate/internal/vmm/vmmtest"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const (
	owner    = "test"
	patience = 5 * time.Minute
)

var spec = schemas.Spec{CPUs: 1, Memory: 128 << 20, Disk: 1 << 30}

// world is two snapshots of one guest with a volume, and all that is needed to
// examine them.
type world struct {
	launcher      *vm.Launcher
	assets        guestos.Assets
	bucket        jetstream.Stream
	before, after manifest.Manifest
}

func newWorld(t *testing.T, prepare, change string) *world {
	ctx, js := patient(t), natstest.Start(t, 1).Connect()
	w := &world{assets: guestostest.Assets(t)}
	cache, err := guestos.DefaultDir()
	require.NoError(t, err)
	driver, err := qemu.New(ctx, qemu.Options{Kernel: w.assets.Kernel, Initrd: w.assets.Initrd, CacheDir: cache})
	require.NoError(t, err)
	w.launcher = vmmtest.Launcher(t, driver, js)
	w.bucket, err = js.Stream(ctx, "OBJ_sandstate-blobs-0")
	require.NoError(t, err)

	image := vmmtest.Image(t, w.launcher.Store, w.assets)
	volume, err := mkfs.Volume(ctx, w.launcher.Store, owner, mkfs.MinSize)
	require.NoError(t, err)
	image.Disks, image.Volumes = append(image.Disks, volume), []manifest.Volume{{UID: "v", Name: "v", Path: "/data"}}
	v, err := w.launcher.Launch(ctx, spec, image, true)
	require.NoError(t, err)
	defer v.Close()
	require.NoError(t, v.Thaw(ctx))
	require.NoError(t, v.Guest.Init(ctx, greeting(1)))
	w.before = w.step(ctx, t, v, prepare)
	w.after = w.step(ctx, t, v, change)
	return w
}

func greeting(epoch uint64) guestproto.Init {
	return guestproto.Init{Hostname: "test", UID: "test", Epoch: epoch, Volumes: []string{"/data"}}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// step runs a script and takes a snapshot.
func (w *world) step(ctx context.Context, t *testing.T, v *vm.VM, script string) manifest.Manifest {
	id := rand.Text()
	require.NoError(t, v.Guest.Start(ctx, guestproto.Spec{ID: id, Argv: []string{"sh", "-ec", script}}))
	process, err := v.Guest.Wait(ctx, id)
	require.NoError(t, err)
	record, err := v.Guest.Record(ctx, id)
	require.NoError(t, err)
	require.Zero(t, process.ExitCode, "%s", record.Stderr)

	require.NoError(t, v.Trim(ctx))
	require.NoError(t, v.Sync(ctx, patience))
	capture, err := v.Capture(ctx, true)
	require.NoError(t, err)
	require.NoError(t, v.Thaw(ctx))
	id, err = capture.Upload(ctx, owner)
	require.NoError(t, err)
	m, err := manifest.Get(ctx, w.launcher.Store, id)
	require.NoError(t, err)
	return m
}

// blob stores data.
func (w *world) blob(t *testing.T, data []byte) objectstore.Blob {
	path := filepath.Join(t.TempDir(), "blob")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return vmmtest.Import(t, w.launcher.Store, path)
}

// tampered returns the image tiny after a request to debugfs.
func (w *world) tampered(t *testing.T, request string) objectstore.Blob {
	data, err := os.ReadFile(w.assets.Images["tiny"])
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "disk")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	out, _, err := tool.Run(t.Context(), tool.Command(t.Context(), "", "debugfs", "-w", "-R", request, path))
	require.NoError(t, err, out)
	return vmmtest.Import(t, w.launcher.Store, path)
}

func (w *world) lastStored(t *testing.T) uint64 {
	info, err := w.bucket.Info(t.Context())
	require.NoError(t, err)
	return info.State.LastSeq
}

// leavesNoTrace returns a check that nothing has been stored since this call,
// and that no VM is left.
func (w *world) leavesNoTrace(t *testing.T) (check func()) {
	last := w.lastStored(t)
	return func() {
		require.Equal(t, last, w.lastStored(t), "something was stored")
		left, err := os.ReadDir(w.launcher.Dir)
		require.NoError(t, err)
		require.Empty(t, left)
	}
}

func requireError(t *testing.T, err error, code schemas.Code, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.Equal(t, code, schemas.CodeOf(err), "%v", err)
}
