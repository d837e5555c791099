package vmmtest

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/manifest"
)

// freedMemory checks that a trim drops the pages that a guest has freed, and
// none that it has taken again meanwhile.
func (h *host) freedMemory(t *testing.T, start manifest.Manifest) {
	ctx := patientContext(t)
	v := h.launch(ctx, t, start)
	v.sh("yes junk | head -c 1048576 >/run/part; for i in $(seq 24); do cat /run/part; done >/dev/shm/junk")
	full := v.trimmed()
	v.machine.Close()

	v = h.launch(ctx, t, full)
	v.sh("rm /dev/shm/junk")
	require.NoError(t, v.machine.Sync(ctx, patience))
	require.True(t, v.machine.TrimDue())
	require.Less(t, h.stored(t, v.trimmed().Memory), h.stored(t, full.Memory)-16*mib)
	require.False(t, v.machine.TrimDue())

	// Each round makes a trim due, and takes the freed pages back while that runs.
	const sums = "cat /dev/shm/ram /dev/shm/kept* | md5sum"
	for range 2 {
		v.sh("fallocate -l 24M /dev/shm/junk")
		require.NoError(t, v.machine.Sync(ctx, patience))
		v.sh("rm /dev/shm/junk")
		id := v.spawn("set -e; for i in 1 2 3 4; do cat /run/part >/dev/shm/kept$$-$i; done", false)
		require.NoError(t, v.machine.Trim(ctx))
		writer, err := v.guest.Wait(ctx, id)
		require.NoError(t, err)
		require.Zero(t, writer.ExitCode)
	}
	want := v.sh("{ cat /dev/shm/ram; for i in $(seq 8); do cat /run/part; done; } | md5sum")
	last := v.trimmed()
	v.machine.Close()

	v = h.launch(ctx, t, last)
	require.Equal(t, want, v.sh(sums))
	require.Equal(t, "1", v.count())
	v.machine.Close()
}
