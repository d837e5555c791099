package firecracker

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestos/guestostest"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/kvm"
	"github.com/sandstate/sandstate/internal/vmm/vmmtest"
)

func realDriver(t *testing.T, opts Options) *Driver {
	vmmtest.NeedFirecracker(t)
	d, err := New(t.Context(), opts)
	require.NoError(t, err)
	t.Logf("%+v: %s", d.Platform(), d.Reason())
	return d
}

func jailedDriver(t *testing.T) *Driver {
	d := realDriver(t, Options{})
	require.Equal(t, "jailed, with cgroup limits", d.Reason())
	return d
}

func realConfig(t *testing.T) vmm.Config {
	cfg, assets := newConfig(t), guestostest.Assets(t, "tiny")
	cfg.Kernel, cfg.Initrd = assets.Kernel, assets.Initrd
	out, err := exec.Command("cp", "--sparse=always", assets.Images["tiny"], cfg.Disks[0]).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return cfg
}

// ping thaws a machine, and waits for its guest.
func ping(ctx context.Context, m vmm.Machine) error {
	if err := m.Thaw(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		<-m.Done()
		cancel()
	}()
	guest := guestlink.New(m.Dial)
	defer guest.Close()
	return guest.Ping(ctx)
}

func read(t *testing.T, format string, args ...any) string {
	data, err := os.ReadFile(fmt.Sprintf(format, args...))
	require.NoError(t, err)
	return strings.TrimSpace(string(data))
}

func cgroupOf(uid int) string { return fmt.Sprintf("/sys/fs/cgroup/sandstate/vm-%d", uid) }

// jailedPid finds the VMM in a user's cgroup, which KVM's threads may join.
func jailedPid(t *testing.T, uid int) int {
	for word := range strings.FieldsSeq(read(t, "%s/cgroup.procs", cgroupOf(uid))) {
		if pid, err := strconv.Atoi(word); err == nil && !strings.HasPrefix(read(t, "/proc/%d/comm", pid), "kvm") {
			return pid
		}
	}
	require.FailNow(t, "the cgroup holds no VMM")
	return 0
}

// vmmThreads returns the status of each thread that Firecracker has started.
// KVM adds its own.
func vmmThreads(t *testing.T, pid int) (threads []string) {
	paths, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	require.NoError(t, err)
	for _, path := range paths {
		if status := read(t, "%s", path); !strings.HasPrefix(status, "Name:\tkvm") {
			threads = append(threads, status)
		}
	}
	require.Len(t, threads, 3, "one each for the devices, the API and the CPU")
	return threads
}

func TestRealConformance(t *testing.T) {
	d := realDriver(t, Options{})
	require.Equal(t, os.Geteuid() == 0, d.Jailed())
	vmmtest.Run(t, d, guestostest.Assets(t, "tiny"))
}

func TestRealTrialBoot(t *testing.T) {
	d, assets := realDriver(t, Options{}), guestostest.Assets(t, "tiny")
	trial := kvm.Trial{Kernel: assets.Initrd, Initrd: assets.Initrd, CacheDir: t.TempDir(), Deadline: patience}
	_, err := d.Try(t.Context(), trial)
	require.ErrorContains(t, err, "a trial boot under KVM failed")

	trial.Kernel = assets.Kernel
	reason, err := d.Try(t.Context(), trial)
	require.NoError(t, err)
	require.NotContains(t, reason, "remembered")
	reason, err = d.Try(t.Context(), trial)
	require.NoError(t, err)
	require.Contains(t, reason, "remembered")
}

func TestRealJailConfinesTheVMM(t *testing.T) {
	t.Setenv("NATS_PASSWORD", "secret")
	d, ctx := jailedDriver(t), patientContext(t)
	m, other := startMachine(t, d, realConfig(t)), startMachine(t, d, realConfig(t))
	require.NoError(t, ping(ctx, m))
	require.NotEqual(t, m.uid, other.uid)

	pid := jailedPid(t, m.uid)
	for _, status := range vmmThreads(t, pid) {
		ids := strings.Repeat("\t"+strconv.Itoa(m.uid), 4) + "\n"
		for _, want := range []string{"Uid:" + ids, "Gid:" + ids, "Groups:\t \n", "CapPrm:\t0000000000000000\n", "Seccomp:\t2\n"} {
			require.Contains(t, status, want)
		}
	}
	require.Empty(t, read(t, "/proc/%d/environ", pid))
	for _, kind := range []string{"net", "pid", "mnt", "ipc"} {
		ours, _ := os.Readlink("/proc/self/ns/" + kind)
		theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
		require.NoError(t, err)
		require.NotEqual(t, ours, theirs)
	}
	mounts := map[string]string{}
	for line := range strings.Lines(read(t, "/proc/%d/mountinfo", pid)) {
		f := strings.Fields(line)
		mounts[f[4]] = f[5][:2]
	}
	require.Equal(t, map[string]string{"/": "rw", "/memory": "rw", "/disk0": "rw", "/kernel": "ro", "/initrd": "ro"}, mounts)

	cgroup := cgroupOf(m.uid)
	require.Equal(t, "150000 100000", read(t, "%s/cpu.max", cgroup))
	require.Equal(t, strconv.Itoa(260<<20), read(t, "%s/memory.max", cgroup))
	require.Equal(t, "17", read(t, "%s/pids.max", cgroup))

	m.Suspend()
	require.Eventually(t, func() bool { return strings.Contains(read(t, "/proc/%d/status", pid), "(stopped)") }, patience, time.Millisecond)
	m.Kill()
	<-m.Done()
	require.NoDirExists(t, fmt.Sprint("/proc/", pid))
	require.NoDirExists(t, cgroup)
}

func TestRealMemoryLimitEndsTheVMM(t *testing.T) {
	m := startMachine(t, jailedDriver(t), realConfig(t))
	require.NoError(t, os.WriteFile(cgroupOf(m.uid)+"/memory.max", []byte("8M"), 0))
	_ = os.WriteFile(cgroupOf(m.uid)+"/memory.swap.max", []byte("0"), 0) // a kernel without swap has none
	require.Error(t, ping(patientContext(t), m))
	<-m.Done()
	require.ErrorContains(t, m.Err(), "signal: killed")
}

// runAgent boots the machine that its input describes, suspends it as a host
// without a lease does, and prints its uid.
func runAgent() error {
	var cfg vmm.Config
	if err := json.NewDecoder(os.Stdin).Decode(&cfg); err != nil {
		return err
	}
	ctx := context.Background()
	d, err := New(ctx, Options{})
	if err != nil {
		return err
	}
	m, err := d.Start(ctx, cfg)
	if err != nil {
		return err
	}
	if err := ping(ctx, m); err != nil {
		return err
	}
	m.Suspend()
	fmt.Println(m.(*machine).uid)
	<-m.Done()
	return m.Err()
}

func TestRealKilledAgentLeavesNothing(t *testing.T) {
	d, cfg := jailedDriver(t), realConfig(t)
	bystander := startMachine(t, d, realConfig(t))
	input, err := json.Marshal(cfg)
	require.NoError(t, err)
	agent := exec.CommandContext(patientContext(t), "/proc/self/exe")
	agent.Env, agent.Stdin, agent.Stderr = append(os.Environ(), roleVar+"=agent"), strings.NewReader(string(input)), os.Stderr
	out, err := agent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, agent.Start())
	var uid int
	_, err = fmt.Fscanln(bufio.NewReader(out), &uid)
	require.NoError(t, err)
	require.NotEqual(t, bystander.uid, uid)
	jailedPid(t, uid)
	require.NotContains(t, read(t, "/proc/self/mountinfo"), "vm-"+strconv.Itoa(uid), "the jail's mounts are its own")

	require.NoError(t, agent.Process.Kill())
	require.Error(t, agent.Wait())
	require.Eventually(t, func() bool {
		return strings.Contains(read(t, "%s/cgroup.events", cgroupOf(uid)), "populated 0")
	}, patience, time.Millisecond)
	require.NoError(t, filepath.WalkDir(cfg.Dir, func(path string, entry os.DirEntry, err error) error {
		require.True(t, err == nil && entry.IsDir(), "%s is left", path)
		return nil
	}))

	jailedDriver(t)
	require.NoDirExists(t, cgroupOf(uid))
	require.DirExists(t, cgroupOf(bystander.uid))
}

// The snapshot is made outside the jail and restored inside, after a pause with
// no snapshot, which on some releases hangs vsock.
func TestRealUnjailedHasSeccompAndTheSameSnapshots(t *testing.T) {
	d, cfg, ctx := realDriver(t, Options{Unjailed: true}), realConfig(t), patientContext(t)
	require.Contains(t, d.Reason(), "not jailed")
	m := startMachine(t, d, cfg)
	require.NoError(t, ping(ctx, m))
	for _, status := range vmmThreads(t, m.Pid()) {
		require.Contains(t, status, "Seccomp:\t2\n")
	}
	require.NoError(t, m.Freeze(ctx))
	require.NoError(t, ping(ctx, m))
	require.NoError(t, m.Freeze(ctx))
	state, err := m.Save(ctx)
	require.NoError(t, err)
	m.Kill()

	cfg.Dir, cfg.State = newConfig(t).Dir, state
	require.NoError(t, ping(ctx, startMachine(t, jailedDriver(t), cfg)))
}

// The file is spoilt as a failed write might have left it, so only a snapshot of
// every page can be restored.
func TestRealSaveIsWholeAfterAFailedOne(t *testing.T) {
	d, cfg, ctx := jailedDriver(t), realConfig(t), patientContext(t)
	m := startMachine(t, d, cfg)
	require.NoError(t, ping(ctx, m))
	require.NoError(t, m.Freeze(ctx))
	_, err := m.Save(ctx)
	require.NoError(t, err)
	require.NoError(t, ping(ctx, m))
	require.NoError(t, m.Freeze(ctx))

	require.NoError(t, os.Chmod(cfg.Memory, 0o400))
	_, err = m.Save(ctx)
	require.ErrorContains(t, err, "Permission denied")
	require.NoError(t, os.Truncate(cfg.Memory, 0))
	require.NoError(t, os.Truncate(cfg.Memory, cfg.MemorySize))
	require.NoError(t, os.Chmod(cfg.Memory, 0o600))
	state, err := m.Save(ctx)
	require.NoError(t, err)
	require.NoError(t, ping(ctx, m))
	require.NoError(t, m.Freeze(ctx))

	m.Kill()
	<-m.Done()
	cfg.Dir, cfg.State = newConfig(t).Dir, state
	require.NoError(t, ping(ctx, startMachine(t, d, cfg)))
}
