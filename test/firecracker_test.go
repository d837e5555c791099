package test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/trial"
	"github.com/sandstate/sandstate/internal/vmm/firecracker"
	"github.com/sandstate/sandstate/internal/vmm/vmmtest"
	"github.com/sandstate/sandstate/schemas"
)

// slowHost has a lease that an emulated machine can keep, and makes no trial
// boot, which such a machine may fail for being slow.
func (w *world) slowHost(name, vmm string) *host {
	return w.host(name, "--vmm", vmm, "--accel", "kvm", "--lease", "30s")
}

// requireJailed checks the host's one VMM from outside.
func (h *host) requireJailed() {
	t, pids := h.t, h.vmms()
	require.Len(t, pids, 1)
	proc := fmt.Sprintf("/proc/%d/", pids[0])
	read := func(path string) string {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(data)
	}
	status := read(proc + "status")
	require.Contains(t, status, "Name:\tfirecracker\n")
	require.Contains(t, status, "Seccomp:\t2\n")
	require.Contains(t, status, "CapEff:\t0000000000000000\n")
	require.NotContains(t, status, "Uid:\t0\t")
	require.FileExists(t, proc+"root/firecracker")
	require.NoDirExists(t, proc+"root/etc")
	cgroup := "/sys/fs/cgroup" + strings.TrimSpace(strings.TrimPrefix(read(proc+"cgroup"), "0::"))
	for _, limit := range []string{"cpu.max", "memory.max", "pids.max"} {
		require.Regexp(t, `^\d`, read(cgroup+"/"+limit), limit)
	}
}

func TestRealProcessOutlivesItsFirecrackerHost(t *testing.T) {
	vmmtest.NeedFirecracker(t)
	w := newWorld(t, 1)
	a := w.slowHost("a", "firecracker")
	b := w.create("web", schemas.CreateRequest{})
	b.startCounter()
	secret := b.sh("head -c 100000 /dev/urandom >/dev/shm/secret; md5sum /dev/shm/secret")
	b.sh(step)
	a.requireJailed()
	survivor := w.slowHost("b", "firecracker")
	b.sh(step)
	before := b.get()
	a.destroy()

	// No command asks for it.
	recovered := b.awaitEvent(schemas.EventRecovered, 1)
	require.Equal(t, "a", recovered.LostHost)
	require.Equal(t, schemas.BootMemory, recovered.Boot)
	require.Equal(t, before.Snapshot, recovered.Snapshot)
	require.Equal(t, "firecracker", recovered.Snapshot.Platform.VMM)
	require.Empty(t, recovered.Lost)
	b.requireSteps(2)
	require.Equal(t, secret, b.sh("md5sum /dev/shm/secret"))
	require.Equal(t, "b", b.get().Host)
	survivor.requireJailed()
}

func TestRealDisksCrossBetweenDrivers(t *testing.T) {
	vmmtest.NeedFirecracker(t)
	w := newWorld(t, 1)
	start := func(name, vmm string) func() *host {
		return func() *host { return w.slowHost(name, vmm) }
	}
	h := start("a", "firecracker")()
	b := w.create("web", schemas.CreateRequest{})
	h = requireColdMove(b, h, start("b", "qemu"), "firecracker", "qemu")
	requireColdMove(b, h, start("c", "firecracker"), "qemu", "firecracker")
	require.Equal(t, "a\nb", b.sh("cat visits"))
}

func TestRealFirecrackerIsChosenWhereItBoots(t *testing.T) {
	vmmtest.NeedFirecracker(t)
	// The trial is made here, with the time that an emulated machine needs.
	boot, ok := trial.FromCache()
	require.True(t, ok)
	boot.Deadline = patience
	for _, opts := range []firecracker.Options{{}, {Unjailed: true}} {
		driver, err := firecracker.New(t.Context(), opts)
		require.NoError(t, err)
		_, err = driver.Try(t.Context(), boot)
		require.NoError(t, err)
	}

	w := newWorld(t, 1)
	require.Regexp(t, `vmm=firecracker .*a trial boot under KVM took.*; jailed, with cgroup limits`, w.host("a").output())
	require.Regexp(t, `vmm=firecracker .*not jailed`, w.host("b", "--no-jail").output())
	require.Regexp(t, `vmm=qemu .*emulation was asked for`, w.host("c", "--accel", "tcg").output())
	report := w.must("doctor")
	for _, check := range []string{"kvm", "fuse", "firecracker", "vmm +--vmm auto picks Firecracker", "confinement", "cgroups"} {
		require.Regexp(t, `(?m)^ok +`+check, report)
	}
}
