package test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/collect"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/trial"
	"github.com/sandstate/sandstate/internal/vmm/firecracker"
	"github.com/sandstate/sandstate/internal/vmm/vmmtest"
	"github.com/sandstate/sandstate/objectstore"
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

// A restored Firecracker goes on reading the snapshot that it started from, when
// no checkpoint needs that any more.
func TestRealForkOutlivesTheSnapshotThatItMaps(t *testing.T) {
	vmmtest.NeedFirecracker(t)
	w := newWorld(t, 1)
	store, err := objectstore.Open(w.ctx, w.js, objectstore.Options{})
	require.NoError(t, err)
	defer store.Close()
	a := w.slowHost("a", "firecracker")
	w.volume("data")
	parent := w.create("web", schemas.CreateRequest{Volumes: mounted("data")})
	parent.startCounter()
	// One layer gets two secrets, and so much junk that freeing it has the layer rewritten.
	secrets := strings.Split(parent.sh(step+` >&2; echo parent | tee same >/data/same; cd /dev/shm
		for f in one two; do head -c 2000000 /dev/urandom >$f; md5sum $PWD/$f; done
		dd if=/dev/zero bs=64k count=1 | tr '\0' j >part; cat $(yes part | head -512) >junk`), "\n")
	layers := parent.manifest().Memory.Layers
	layer := layers[len(layers)-1]

	children := parent.fork(schemas.ForkRequest{Names: []string{"left", "right"}})
	left, right := children[0], children[1]
	require.Len(t, a.vmms(), 3)
	require.Equal(t, left.state().Mapped, right.state().Mapped)
	const own = "md5sum same /data/same /dev/shm/part"
	sums := map[*box]string{}
	for _, b := range children {
		// The first thing that each does is to ask for randomness.
		sums[b] = b.sh("head -c 65536 /dev/urandom | tee same /data/same >/dev/shm/part; " + own)
	}
	require.NotEqual(t, sums[left], sums[right])
	require.Equal(t, "parent\nparent\njjj", parent.sh("cat same /data/same; head -c 3 /dev/shm/part"))
	parent.remove()
	require.Equal(t, sums[right], right.sh(own))
	right.requireSteps(1)
	right.remove()
	w.must("volume", "rm", "data", "right-data")
	t.Log("forked")

	full := left.storedMemory(store)
	left.sh("rm /dev/shm/junk")
	left.checkpoint("trimmed")
	require.Less(t, left.storedMemory(store), full-24*mib)
	require.NoError(t, left.RemoveCheckpoint(w.ctx, "trimmed"))
	steps := 1
	for ; left.retains(store, layer); steps++ {
		require.Less(t, steps, 3*sandbox.KeepNewest, "the layer is never rewritten")
		left.sh(step)
	}
	require.Greater(t, steps, sandbox.KeepNewest)
	require.Positive(t, w.collect().FreedObjects)
	_, err = store.Stat(w.ctx, layer)
	require.NoError(t, err)
	require.Equal(t, secrets[0], left.sh("md5sum /dev/shm/one"))
	// A prompt resume takes up the frozen VM, and its mapping.
	left.pause()
	w.collect()
	require.Equal(t, secrets[1], left.sh("md5sum /dev/shm/two"))
	t.Log("collected")

	left.checkpoint("kept")
	left.sh(step + "; rm /dev/shm/one; : >/data/same")
	left.pause()
	a.destroy()
	empty := w.slowHost("empty", "firecracker")
	left.requireSteps(steps + 1)
	w.collect()
	_, err = store.Stat(w.ctx, layer)
	requireCode(t, schemas.CodeNotFound, err)
	require.Equal(t, secrets[1], left.sh("md5sum /dev/shm/two"))
	t.Log("moved")

	require.ElementsMatch(t, []string{"changed /root/steps", "changed /data/same"}, left.diff("kept"))
	require.Equal(t, schemas.BootMemory, left.rollback("kept", schemas.VolumesRewind).Boot)
	w.collect()
	left.requireSteps(steps)
	require.Equal(t, strings.Join(append(secrets, sums[left]), "\n"),
		left.sh("echo 3 >/proc/sys/vm/drop_caches; md5sum /dev/shm/one /dev/shm/two; "+own))
	verified := left.verify()
	require.Equal(t, []any{2, schemas.BootMemory}, []any{verified.Disks, verified.Boot})
	require.Empty(t, left.eventsOf(schemas.EventRecovered), "a recovery would hide a VM that failed to read its memory")
	empty.requireJailed()
}

// storedMemory counts the bytes of the newest snapshot's memory that are not holes.
func (b *box) storedMemory(store *objectstore.Store) (total int64) {
	memory := b.manifest().Memory
	stack, err := store.OpenBlob(b.w.ctx, memory)
	require.NoError(b.w.t, err)
	for off := int64(0); off < memory.Size; off += objectstore.PageSize {
		if !stack.IsHole(off, objectstore.PageSize) {
			total += objectstore.PageSize
		}
	}
	return total
}

// retains reports whether a checkpoint or the newest snapshot needs an object.
func (b *box) retains(store *objectstore.Store, id string) bool {
	reach := collect.Reach{Store: store}
	for _, snapshot := range b.state().Snapshots() {
		require.NoError(b.w.t, reach.Snapshot(b.w.ctx, snapshot))
	}
	return slices.Contains(reach.IDs(), id)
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
