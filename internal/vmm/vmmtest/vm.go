package vmmtest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/vmm"
)

const (
	diskSize = 10 << 30
	// patience turns a hang into a failure. It allows for nested emulation on a busy machine.
	patience = 10 * time.Minute
)

// vm is a machine on plain files, and a session with its guest agent.
type vm struct {
	vmm.Machine
	session
	driver vmm.Driver
	cfg    vmm.Config
	epoch  uint64
}

// snapshot is device state with copies of the files as they were at that instant.
type snapshot struct {
	driver vmm.Driver
	cfg    vmm.Config
	epoch  uint64
}

// newConfig names a machine's files in a new folder. The names hold what
// option parsers trip over.
func newConfig(t *testing.T, cpus int, memory int64, disks int) vmm.Config {
	dir, err := os.MkdirTemp("", "vm, ") // shorter than t.TempDir, for the sockets' sake
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	cfg := vmm.Config{Dir: filepath.Join(dir, "run"), CPUs: cpus, MemorySize: memory, Memory: filepath.Join(dir, "ram,share=off")}
	require.NoError(t, os.Mkdir(cfg.Dir, 0o700))
	for i := range disks {
		cfg.Disks = append(cfg.Disks, filepath.Join(dir, "disk:"+string(rune('a'+i))))
	}
	return cfg
}

// bootConfig has the image tiny as its root disk, and an empty second disk.
func bootConfig(t *testing.T, assets guestos.Assets, cpus int, memory int64) vmm.Config {
	cfg := newConfig(t, cpus, memory, 2)
	cfg.Kernel, cfg.Initrd = assets.Kernel, assets.Initrd
	copyFile(t, assets.Images["tiny"], cfg.Disks[0])
	require.NoError(t, os.Truncate(cfg.Disks[0], diskSize))
	for path, size := range map[string]int64{cfg.Memory: memory, cfg.Disks[1]: 1 << 20} {
		require.NoError(t, os.WriteFile(path, nil, 0o600))
		require.NoError(t, os.Truncate(path, size))
	}
	return cfg
}

func copyFile(t *testing.T, from, to string) {
	out, err := exec.Command("cp", "--sparse=always", "--no-preserve=mode", from, to).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// copyConfig returns cfg with copies of its files in a new folder, and without a kernel.
func copyConfig(t *testing.T, cfg vmm.Config, state []byte) vmm.Config {
	next := newConfig(t, cfg.CPUs, cfg.MemorySize, len(cfg.Disks))
	next.State = state
	copyFile(t, cfg.Memory, next.Memory)
	for i, disk := range cfg.Disks {
		copyFile(t, disk, next.Disks[i])
	}
	return next
}

func patientContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// start returns a frozen machine.
func start(t *testing.T, driver vmm.Driver, cfg vmm.Config, epoch uint64) *vm {
	ctx := patientContext(t)
	startCtx, cancel := context.WithCancel(ctx)
	m, err := driver.Start(startCtx, cfg)
	cancel() // the machine must outlive it
	require.NoError(t, err)
	t.Cleanup(func() {
		m.Kill()
		<-m.Done()
		if t.Failed() {
			t.Log(m.Err())
		}
	})
	return &vm{Machine: m, session: session{t: t, ctx: ctx}, driver: driver, cfg: cfg, epoch: epoch}
}

// run thaws the machine and greets its guest.
func (v *vm) run() *vm {
	v.thaw()
	v.guest = guestlink.New(v.Dial)
	v.t.Cleanup(v.guest.Close)
	require.NoError(v.t, v.guest.Init(v.ctx, guestproto.Init{Hostname: "test", UID: "test", Epoch: v.epoch}))
	return v
}

func (v *vm) thaw() { require.NoError(v.t, v.Thaw(v.ctx)) }

// save leaves the machine frozen.
func (v *vm) save() []byte {
	require.NoError(v.t, v.Freeze(v.ctx))
	state, err := v.Save(v.ctx)
	require.NoError(v.t, err)
	require.NotEmpty(v.t, state)
	return state
}

// snapshot leaves the machine frozen.
func (v *vm) snapshot() snapshot {
	cfg := copyConfig(v.t, v.cfg, v.save())
	require.NoError(v.t, os.Chmod(cfg.Memory, 0o444)) // its restores share it, whoever they run as
	return snapshot{v.driver, cfg, v.epoch}
}

// restore returns a frozen machine that runs on copies of the snapshot's files.
func (s snapshot) restore(t *testing.T) *vm {
	cfg := copyConfig(t, s.cfg, s.cfg.State)
	cfg.SavedMemory = s.cfg.Memory
	return start(t, s.driver, cfg, s.epoch+1)
}

// restoreAlone is restore without a SavedMemory.
func (s snapshot) restoreAlone(t *testing.T) *vm {
	return start(t, s.driver, copyConfig(t, s.cfg, s.cfg.State), s.epoch+1)
}

// awaitExit returns the reason for an exit that must come.
func (v *vm) awaitExit() error {
	select {
	case <-v.Done():
	case <-v.ctx.Done():
		require.FailNow(v.t, "the VMM did not exit")
	}
	require.Error(v.t, v.Err())
	return v.Err()
}

// provoke starts a script that ends the guest, which may then never reply.
func (v *vm) provoke(script string) {
	ctx, cancel := context.WithCancel(v.ctx)
	defer cancel()
	go func() {
		<-v.Done()
		cancel()
	}()
	_ = v.guest.Start(ctx, guestproto.Spec{ID: "last", Argv: []string{"sh", "-c", script}})
}

// briefly bounds a call that must not finish.
func briefly(ctx context.Context, t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// allocated returns the bytes of a sparse file that are not holes.
func allocated(t *testing.T, path string) int64 {
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(path, &stat))
	return stat.Blocks * 512
}
