package vmmtest

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/schemas"
)

const (
	chainLength = 20
	// slots is the number of 64 KiB parts of a file that exists only in RAM.
	slots = 8
	// fingerprint covers that file, and a log that it reads from the disk.
	fingerprint = "echo 1 >/proc/sys/vm/drop_caches; md5sum /dev/shm/ram; cat /log"
)

// onBlockFiles runs the tests of snapshots that are stored as layers, where a
// changed page that the driver does not report is lost.
func (s *suite) onBlockFiles(t *testing.T) {
	h := s.newHost(t)
	image := Image(t, h.launcher.Store, s.assets)
	v := h.launch(patientContext(t), t, image)
	v.startCounter()
	v.sh(fmt.Sprintf("dd if=/dev/urandom of=/dev/shm/ram bs=64k count=%d", slots))
	start, err := v.checkpoint()
	require.NoError(t, err)
	v.machine.Close()

	t.Run("ChainOfTwentySnapshots", func(t *testing.T) { h.chainOfTwenty(t, start) })
	t.Run("FailedUploadInMidChain", func(t *testing.T) { h.failedUpload(t, start) })
	if testing.Short() {
		return // `make test-long` runs the rest
	}
	t.Run("FreedMemoryIsNotStored", func(t *testing.T) { h.freedMemory(t, start) })
	t.Run("Volumes", func(t *testing.T) { h.volumes(t, image) })
}

// step makes the nth change to a process's memory, to the file in RAM and to
// the disk, and returns the fingerprint. It fills one slot and zeroes another,
// since a page that became zero must not be taken for an unchanged one.
func (v *storedVM) step(n int) string {
	const write = "dd if=/dev/%s of=/dev/shm/ram bs=64k count=1 seek=%d conv=notrunc; "
	require.Equal(v.t, strconv.Itoa(n), v.count())
	return v.sh("set -e; " + fmt.Sprintf(write, "urandom", n%slots) + fmt.Sprintf(write, "zero", (n+3)%slots) +
		fmt.Sprintf("printf %d, >>/log; sync; ", n) + fingerprint)
}

// requireSteps checks a restore of a snapshot that was taken after step n.
func (h *host) requireSteps(ctx context.Context, t *testing.T, snap manifest.Manifest, n int, want string) {
	v := h.launch(ctx, t, snap)
	defer v.machine.Close()
	require.Equal(t, fmt.Sprintf("%d\n%s", n+1, want), v.sh(askCounter+"; "+fingerprint), "after step %d", n)
}

// Every snapshot is restored and checked while its source runs on. The chain
// itself passes through a restore at every fifth.
func (h *host) chainOfTwenty(t *testing.T, snap manifest.Manifest) {
	for n := 0; n < chainLength; {
		ctx := patientContext(t)
		v := h.launch(ctx, t, snap)
		for range 5 {
			n++
			want := v.step(n)
			var err error
			snap, err = v.checkpoint()
			require.NoError(t, err)
			h.requireSteps(ctx, t, snap, n, want)
		}
		v.machine.Close()
	}
	require.Greater(t, len(snap.Memory.Layers), chainLength, "each snapshot adds a layer")
}

// A VMM forgets which pages were dirty once it has saved them, whatever becomes
// of the upload. The next snapshot must hold those pages all the same.
func (h *host) failedUpload(t *testing.T, snap manifest.Manifest) {
	ctx := patientContext(t)
	v := h.launch(ctx, t, snap)
	first := v.step(1)
	before, err := v.checkpoint()
	require.NoError(t, err)

	// The first upload stores nothing, and the second has room for the disk's
	// few pages but not for the memory's.
	for i, room := range []int64{0, 48 << 10} {
		v.step(2 + i)
		lift := h.leaveRoom(t, room)
		_, err = v.checkpoint()
		require.Equal(t, schemas.CodeStorageFull, schemas.CodeOf(err), "the error is: %v", err)
		lift()
	}

	last := v.step(4)
	after, err := v.checkpoint()
	require.NoError(t, err)
	v.machine.Close()
	h.requireSteps(ctx, t, after, 4, last)
	h.requireSteps(ctx, t, before, 1, first)
}
