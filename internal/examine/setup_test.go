package examine_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guest/pid1/tools"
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

// emptyWorld has no snapshots yet.
func emptyWorld(t testing.TB) *world {
	ctx, js := patient(t), natstest.Start(t, 1).Connect()
	w := &world{assets: guestostest.Assets(t)}
	cache, err := guestos.DefaultDir()
	require.NoError(t, err)
	driver, err := qemu.New(ctx, qemu.Options{Kernel: w.assets.Kernel, Initrd: w.assets.Initrd, CacheDir: cache})
	require.NoError(t, err)
	w.launcher = vmmtest.Launcher(t, driver, js)
	w.bucket, err = js.Stream(ctx, "OBJ_sandstate-blobs-0")
	require.NoError(t, err)
	return w
}

// newWorld takes a snapshot after each script. The guest does not sync for the
// second, whose disks are therefore as a crash would leave them.
func newWorld(t *testing.T, prepare, change string) *world {
	ctx, w := patient(t), emptyWorld(t)
	image := vmmtest.Image(t, w.launcher.Store, w.assets)
	volume, err := mkfs.Volume(ctx, w.launcher.Store, owner, mkfs.MinSize)
	require.NoError(t, err)
	image.Disks, image.Volumes = append(image.Disks, volume), []manifest.Volume{{UID: "v", Name: "v", Path: "/data"}}
	v, err := w.launcher.Launch(ctx, spec, image, true)
	require.NoError(t, err)
	defer v.Close()
	require.NoError(t, v.Thaw(ctx))
	require.NoError(t, v.Guest.Init(ctx, greeting(1)))
	sh(ctx, t, v, prepare)
	require.NoError(t, v.Trim(ctx))
	require.NoError(t, v.Sync(ctx, patience))
	w.before = w.snapshot(ctx, t, v)
	sh(ctx, t, v, change)
	w.after = w.snapshot(ctx, t, v)
	return w
}

func greeting(epoch uint64) guestproto.Init {
	return guestproto.Init{Hostname: "test", UID: "test", Epoch: epoch, Volumes: []string{"/data"}}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func sh(ctx context.Context, t *testing.T, v *vm.VM, script string) {
	id := rand.Text()
	require.NoError(t, v.Guest.Start(ctx, guestproto.Spec{ID: id, Argv: []string{"sh", "-ec", script}}))
	process, err := v.Guest.Wait(ctx, id)
	require.NoError(t, err)
	record, err := v.Guest.Record(ctx, id)
	require.NoError(t, err)
	require.Zero(t, process.ExitCode, "%s", record.Stderr)
}

func (w *world) snapshot(ctx context.Context, t *testing.T, v *vm.VM) manifest.Manifest {
	capture, err := v.Capture(ctx, true)
	require.NoError(t, err)
	require.NoError(t, v.Thaw(ctx))
	id, err := capture.Upload(ctx, owner)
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

// tampered returns the image tiny after requests to debugfs.
func (w *world) tampered(t *testing.T, requests ...string) objectstore.Blob {
	data, err := os.ReadFile(w.assets.Images["tiny"])
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "disk")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	for _, request := range requests {
		command(t, "debugfs", "-w", "-R", request, path)
	}
	return vmmtest.Import(t, w.launcher.Store, path)
}

// export copies a blob to a sparse file.
func (w *world) export(t *testing.T, blob objectstore.Blob) string {
	stack, err := w.launcher.Store.OpenBlob(t.Context(), blob)
	require.NoError(t, err)
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	require.NoError(t, err)
	defer f.Close()
	require.NoError(t, f.Truncate(blob.Size))
	piece := make([]byte, 64<<10)
	for off := int64(0); off < blob.Size; off += int64(len(piece)) {
		if !stack.IsHole(off, int64(len(piece))) {
			require.NoError(t, stack.Read(t.Context(), piece, off))
			_, err := f.WriteAt(piece, off)
			require.NoError(t, err)
		}
	}
	return f.Name()
}

// withTools returns the newer snapshot's disks, with an initrd that begins with
// head in place of its own tools.
func (w *world) withTools(t *testing.T, head []byte) manifest.Manifest {
	initrd, err := os.ReadFile(w.assets.Initrd)
	require.NoError(t, err)
	fsck, err := os.ReadFile(w.assets.Fsck)
	require.NoError(t, err)
	agent, found := bytes.CutPrefix(initrd, tools.Entry(fsck))
	require.True(t, found)
	m := w.after.Cold()
	m.Initrd = w.blob(t, slices.Concat(head, agent))
	return m
}

func command(t testing.TB, program string, args ...string) string {
	out, _, err := tool.Run(t.Context(), tool.Command(t.Context(), "", program, args...))
	require.NoError(t, err, out)
	return out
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
