package qemu

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/guestos/guestostest"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/kvm"
	"github.com/sandstate/sandstate/internal/vmm/vmmtest"
	"github.com/sandstate/sandstate/schemas"
)

func newDriver(t *testing.T) (*Driver, guestos.Assets) {
	assets := guestostest.Assets(t, "tiny")
	cache, err := guestos.DefaultDir()
	require.NoError(t, err)
	d, err := New(t.Context(), Options{Kernel: assets.Kernel, Initrd: assets.Initrd, CacheDir: cache})
	require.NoError(t, err)
	t.Log(d.Reason())
	return d, assets
}

func startMachine(t *testing.T, disks ...string) (context.Context, *machine) {
	d, assets := newDriver(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	dir := t.TempDir()
	m, err := d.start(ctx, vmm.Config{
		Dir: dir, CPUs: 1, MemorySize: 128 << 20, Memory: filepath.Join(dir, "ram"),
		Disks: disks, Kernel: assets.Kernel, Initrd: assets.Initrd,
	}, "quiet")
	require.NoError(t, err)
	t.Cleanup(func() { m.Kill(); <-m.Done() })
	return ctx, m.(*machine)
}

func TestConformance(t *testing.T) {
	if testing.Short() {
		t.Skip("`make test-long` runs it")
	}
	d, assets := newDriver(t)
	vmmtest.Run(t, d, assets)
}

func TestSaveIsWholeAfterAFailedOne(t *testing.T) {
	ctx, m := startMachine(t)
	require.NoError(t, m.Thaw(ctx))
	_, err := m.Save(ctx)
	require.ErrorContains(t, err, "not frozen")
	require.NoError(t, m.Freeze(ctx))

	// Hanging up fails a migration, and leaves QEMU in a state where it refuses the next.
	stream, err := m.monitor.stream()
	require.NoError(t, err)
	require.NoError(t, stream.Close())
	require.NoError(t, m.monitor.call("migrate", object{"uri": streamURI}, nil))
	require.Equal(t, "failed", <-m.loaded)
	// The driver knows by the stream's end that QEMU has cleaned up, and this test has closed that.
	require.Eventually(t, func() bool {
		type instance struct{ Type string }
		var busy []instance
		return m.monitor.call("query-yank", nil, &busy) == nil && !slices.Contains(busy, instance{"migration"})
	}, time.Minute, time.Millisecond)

	state, err := m.Save(ctx)
	require.NoError(t, err)
	require.Equal(t, "QEVM", string(state[:4]))
	require.Less(t, len(state), 128<<10, "no RAM is in the device state")
}

// brokenDisk is a file that cannot be read.
type brokenDisk struct{ fs.MemRegularFile }

func (*brokenDisk) Read(context.Context, fs.FileHandle, []byte, int64) (fuse.ReadResult, syscall.Errno) {
	return nil, syscall.EIO
}

// mountDisk serves a disk over FUSE, and returns its path. file is the disk's own part, which gets its size here.
func mountDisk(t *testing.T, disk fs.InodeEmbedder, file *fs.MemRegularFile) string {
	file.Data, file.Attr.Mode = make([]byte, 1<<20), 0o666
	dir, root := t.TempDir(), new(fs.Inode)
	server, err := fs.Mount(dir, root, &fs.Options{
		MountOptions: fuse.MountOptions{DirectMount: true},
		OnAdd: func(ctx context.Context) {
			root.AddChild("disk", root.NewPersistentInode(ctx, disk, fs.StableAttr{}), false)
		},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Unmount()) })
	return filepath.Join(dir, "disk")
}

// countedDisk counts the reads that pass the host's cache.
type countedDisk struct {
	fs.MemRegularFile
	reads atomic.Int64
}

func (d *countedDisk) Read(ctx context.Context, f fs.FileHandle, to []byte, off int64) (fuse.ReadResult, syscall.Errno) {
	d.reads.Add(1)
	return d.MemRegularFile.Read(ctx, f, to, off)
}

func TestSaveLeavesTheDiskInTheHostsCache(t *testing.T) {
	disk := new(countedDisk)
	path := mountDisk(t, disk, &disk.MemRegularFile)
	ctx, m := startMachine(t, path)
	readAll := func() int64 {
		_, err := os.ReadFile(path)
		require.NoError(t, err)
		return disk.reads.Load()
	}
	before := readAll()
	require.Positive(t, before)
	_, err := m.Save(ctx)
	require.NoError(t, err)
	require.NoError(t, m.Thaw(ctx))
	require.Equal(t, before, readAll())
}

func TestDiskErrorEndsTheVMM(t *testing.T) {
	disk := new(brokenDisk)
	ctx, m := startMachine(t, mountDisk(t, disk, &disk.MemRegularFile))
	require.NoError(t, m.Thaw(ctx))
	select {
	case <-m.Done():
	case <-ctx.Done():
	}
	require.ErrorContains(t, m.Err(), "a read of disk0 failed")
}

func TestTrialBootKnowsAFinishedBoot(t *testing.T) {
	d, assets := newDriver(t)
	require.NoError(t, kvm.Trial{Kernel: assets.Kernel, Initrd: assets.Initrd}.Boot(t.Context(), d.start))
	require.ErrorContains(t, kvm.Trial{Kernel: "/no/kernel", Initrd: assets.Initrd}.Boot(t.Context(), d.start), "/no/kernel")
}

func TestVerdictIsRememberedForOneQEMU(t *testing.T) {
	d, err := New(t.Context(), Options{Accel: "tcg"})
	require.NoError(t, err)
	opts := Options{CacheDir: t.TempDir()}
	works := func() bool {
		v, err := d.judgeKVM(t.Context(), opts)
		require.NoError(t, err)
		return v.Works
	}
	require.False(t, works(), "there is no kernel to try")
	require.NoFileExists(t, kvm.Trial{CacheDir: opts.CacheDir}.Path(d.version))

	require.NoError(t, os.WriteFile(kvm.Trial{CacheDir: opts.CacheDir}.Path(d.version), []byte(`{"works":true}`), 0o600))
	require.True(t, works())
	d.version += "1"
	require.False(t, works())
}

func TestBadInputIsRefused(t *testing.T) {
	_, err := New(t.Context(), Options{Accel: "hvf"})
	require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err))

	d, err := New(t.Context(), Options{Accel: "tcg"})
	require.NoError(t, err)
	for want, spoil := range map[string]func(*vmm.Config){
		"one CPU":  func(c *vmm.Config) { c.CPUs = 0 },
		"MiB":      func(c *vmm.Config) { c.MemorySize++ },
		"a kernel": func(c *vmm.Config) { c.Kernel = "" },
		"too long": func(c *vmm.Config) { c.Dir = strings.Repeat("/long", 22) },
	} {
		cfg := vmm.Config{Dir: "dir", CPUs: 1, MemorySize: 1 << 30, Memory: "ram", Kernel: "kernel", Initrd: "initrd"}
		spoil(&cfg)
		_, err := d.Start(t.Context(), cfg)
		require.ErrorContains(t, err, want)
		require.Equal(t, schemas.CodeInvalid, schemas.CodeOf(err))
	}

	t.Setenv("PATH", t.TempDir())
	_, err = New(t.Context(), Options{})
	require.ErrorContains(t, err, "install the package qemu-system-")
}
