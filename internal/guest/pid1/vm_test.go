package pid1_test

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/guestos/guestostest"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/qemu"
)

// vm is a real guest of 128 MiB, the smallest that the agent's bounds suit.
type vm struct {
	*guestlink.Client
	t       testing.TB
	ctx     context.Context
	cfg     vmm.Config
	machine vmm.Machine
}

func tempDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "vm") // shorter than t.TempDir, for the sockets' sake
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return dir
}

func copyFile(t testing.TB, from string) string {
	to := filepath.Join(tempDir(t), "copy")
	out, err := exec.Command("cp", "--sparse=always", "--no-preserve=mode", from, to).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return to
}

func sparseFile(t testing.TB, size int64) string {
	path := filepath.Join(tempDir(t), "sparse")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, size))
	return path
}

func assets(t testing.TB, images ...string) guestos.Assets {
	return guestostest.Assets(t, images...)
}

// tiny returns a disk with that image, grown to size unless size is zero.
func tiny(t testing.TB, size int64) string {
	disk := copyFile(t, assets(t).Images["tiny"])
	if size > 0 {
		require.NoError(t, os.Truncate(disk, size))
	}
	return disk
}

func bootConfig(t testing.TB, disks ...string) vmm.Config {
	const memory = 128 << 20
	files := assets(t)
	return vmm.Config{CPUs: 1, MemorySize: memory, Memory: sparseFile(t, memory), Disks: disks, Kernel: files.Kernel, Initrd: files.Initrd}
}

// start returns a running machine, with a client that has made no call.
func start(t testing.TB, cfg vmm.Config) *vm {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	cache, err := guestos.DefaultDir()
	require.NoError(t, err)
	driver, err := qemu.New(ctx, qemu.Options{Kernel: cfg.Kernel, Initrd: cfg.Initrd, CacheDir: cache})
	require.NoError(t, err)
	cfg.Dir = tempDir(t)
	machine, err := driver.Start(ctx, cfg)
	require.NoError(t, err)
	v := &vm{Client: guestlink.New(machine.Dial), t: t, ctx: ctx, cfg: cfg, machine: machine}
	t.Cleanup(func() {
		if v.kill(); t.Failed() {
			t.Log(machine.Err())
		}
	})
	go func() {
		<-machine.Done()
		v.Close()
	}()
	require.NoError(t, machine.Thaw(ctx))
	return v
}

func boot(t testing.TB, disk string) *vm { return start(t, bootConfig(t, disk)).init("box", 1) }

func (v *vm) init(hostname string, epoch uint64) *vm {
	require.NoError(v.t, v.Init(v.ctx, guestproto.Init{Hostname: hostname, UID: "uid-" + hostname, Epoch: epoch}))
	return v
}

func (v *vm) kill() {
	v.machine.Kill()
	<-v.machine.Done()
}

// snapshot returns a function that starts a restore of this instant.
func (v *vm) snapshot() func() *vm {
	require.NoError(v.t, v.machine.Freeze(v.ctx))
	cfg := v.cfg
	var err error
	cfg.State, err = v.machine.Save(v.ctx)
	require.NoError(v.t, err)
	memory, disk := copyFile(v.t, cfg.Memory), copyFile(v.t, cfg.Disks[0])
	require.NoError(v.t, v.machine.Thaw(v.ctx))
	return func() *vm {
		cfg.Memory, cfg.Disks = copyFile(v.t, memory), []string{copyFile(v.t, disk)}
		return start(v.t, cfg)
	}
}

func (v *vm) spawn(script string) string {
	spec := guestproto.Spec{ID: rand.Text(), Argv: []string{"sh", "-c", script}}
	require.NoError(v.t, v.Start(v.ctx, spec))
	return spec.ID
}

func (v *vm) run(script string) guestproto.Record {
	id := v.spawn(script)
	_, err := v.Wait(v.ctx, id)
	require.NoError(v.t, err)
	record, err := v.Record(v.ctx, id)
	require.NoError(v.t, err)
	require.NoError(v.t, v.Forget(v.ctx, id))
	return record
}

// sh runs a script that must succeed, and returns its trimmed output.
func (v *vm) sh(script string) string {
	v.t.Helper()
	record := v.run(script)
	require.Zero(v.t, record.Process.ExitCode, "%s: %s", script, record.Stderr)
	return strings.TrimSpace(string(record.Stdout))
}

func (v *vm) number(script string) int64 {
	v.t.Helper()
	n, err := strconv.ParseInt(v.sh(script), 10, 64)
	require.NoError(v.t, err)
	return n
}
