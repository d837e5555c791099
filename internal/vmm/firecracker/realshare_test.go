package firecracker

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/blockfile"
	"github.com/sandstate/sandstate/internal/guestos/guestostest"
	"github.com/sandstate/sandstate/internal/hostdir"
	"github.com/sandstate/sandstate/internal/lease"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/storetest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/vm"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// watched is a driver that remembers the user of its latest machine.
type watched struct {
	*Driver
	uid int
}

func (w *watched) Start(ctx context.Context, cfg vmm.Config) (vmm.Machine, error) {
	m, err := w.Driver.Start(ctx, cfg)
	if err == nil {
		w.uid = m.(*machine).uid
	}
	return m, err
}

// mapping is what the kernel says of the saved memory in a jailed VMM.
type mapping struct {
	inode                  string
	residentKiB, sharedKiB int
}

var smapsEntry = regexp.MustCompile(`(?s) rw-p \w+ (\S+ \d+) +/saved-memory\n.*?Rss: +(\d+) kB.*?Shared_Clean: +(\d+) kB`)

func mappingOf(t *testing.T, uid int) mapping {
	entry := smapsEntry.FindStringSubmatch(read(t, "/proc/%d/smaps", jailedPid(t, uid)))
	require.NotNil(t, entry)
	resident, _ := strconv.Atoi(entry[2])
	shared, _ := strconv.Atoi(entry[3])
	return mapping{entry[1], resident, shared}
}

func TestRealRestoresAreLazyAndShareTheirMemory(t *testing.T) {
	driver, ctx := &watched{Driver: jailedDriver(t)}, patientContext(t)
	js := natstest.Start(t, 1).Connect()
	require.NoError(t, streams.Create(ctx, js, 1))
	require.NoError(t, objectstore.AddBucket(ctx, js, 0, 1, 0))
	held, err := lease.Acquire(ctx, js, schemas.Host{Name: "test", Incarnation: "one"}, time.Minute)
	require.NoError(t, err)
	t.Cleanup(func() { _ = held.Leave() })
	newLauncher := func() *vm.Launcher {
		dir, err := hostdir.Open(t.TempDir())
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, dir.Close()) })
		store, err := objectstore.Open(ctx, js, objectstore.Options{})
		require.NoError(t, err)
		t.Cleanup(store.Close)
		files, err := blockfile.Mount(dir.Mount, dir.Overlays, store, slog.Default())
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, files.Close()) })
		return &vm.Launcher{Driver: driver, Store: store, Files: files, Fence: held.Fence, Dir: dir.VMs}
	}
	spec, host := schemas.Spec{CPUs: 1, Memory: 128 << 20}, newLauncher()
	run := func(from manifest.Manifest) (*vm.VM, int) {
		v, err := host.Launch(ctx, spec, from, from.Device == nil)
		require.NoError(t, err)
		t.Cleanup(v.Close)
		require.NoError(t, v.Thaw(ctx))
		require.NoError(t, v.Guest.Ping(ctx))
		return v, driver.uid
	}

	booted, _ := run(storedImage(t, host.Store))
	capture, err := booted.Capture(ctx, true)
	require.NoError(t, err)
	id, err := capture.Upload(ctx, "test")
	require.NoError(t, err)
	booted.Close()
	snapshot, err := manifest.Get(ctx, host.Store, id)
	require.NoError(t, err)

	first, a := run(snapshot)
	second, b := run(snapshot)
	require.Equal(t, mappingOf(t, a).inode, mappingOf(t, b).inode)
	require.Greater(t, mappingOf(t, b).sharedKiB, 1<<10)
	require.Less(t, mappingOf(t, b).residentKiB, 48<<10)
	t.Logf("%+v", mappingOf(t, b))
	first.Close()
	require.NoError(t, second.Guest.Sync(ctx), "it faults in more of the file")
	second.Close()
	left, err := filepath.Glob(filepath.Join(host.Dir, "*"))
	require.NoError(t, err)
	require.Empty(t, left)

	// A VM whose memory cannot be read ends, and says which layer is damaged.
	storetest.FlipByte(t, js, snapshot.Memory.Layers[0], 20) // in the kernel's code, which a load does not read
	v, err := newLauncher().Launch(ctx, spec, snapshot, false)
	require.NoError(t, err)
	t.Cleanup(v.Close)
	require.Error(t, readMemory(jailedPid(t, driver.uid)))
	_, err = v.Capture(ctx, true)
	<-v.Context().Done()
	require.Error(t, err)
	require.Equal(t, schemas.CodeCorrupt, schemas.CodeOf(context.Cause(v.Context())))
	require.ErrorContains(t, context.Cause(v.Context()), snapshot.Memory.Layers[0])
}

// readMemory has a child read all of a VMM's saved memory, as its guest might.
func readMemory(pid int) error {
	return exec.Command("md5sum", fmt.Sprintf("/proc/%d/root/%s", pid, savedMemoryFile)).Run()
}

func storedImage(t *testing.T, store *objectstore.Store) manifest.Manifest {
	put := func(path string) objectstore.Blob {
		f, err := os.Open(path)
		require.NoError(t, err)
		defer f.Close()
		info, err := f.Stat()
		require.NoError(t, err)
		blob, err := store.Import(t.Context(), "test", f, info.Size(), nil)
		require.NoError(t, err)
		return blob
	}
	assets := guestostest.Assets(t, "tiny")
	return manifest.Manifest{Kernel: put(assets.Kernel), Initrd: put(assets.Initrd), Disks: []objectstore.Blob{put(assets.Images["tiny"])}}
}
