package vmmtest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestos/tool"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/manifest"
	"github.com/sandstate/sandstate/internal/mkfs"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

const mib = 1 << 20

// mounts has as many volumes as a guest takes, and a nested one before its parent.
var mounts = []string{"/data/inner", "/data", "/v3", "/v4", "/v5", "/v6", "/v7", "/deep/down/v8"}

// The numbers of the first two among the disks.
const inner, outer = 1, 2

// volumes follows disks through a boot, a restore and a cold boot.
func (h *host) volumes(t *testing.T, image manifest.Manifest) {
	ctx := patientContext(t)
	empty, err := mkfs.Volume(ctx, h.launcher.Store, storedOwner, mkfs.MinSize)
	require.NoError(t, err)
	image.Disks = append(image.Disks[:1:1], slices.Repeat([]objectstore.Blob{empty}, len(mounts))...)
	for n := 1; n <= len(mounts); n++ {
		image.Disks[n].Size += int64(n-1) * mib
	}
	image.Disks[outer].Size = 1 << 30
	v := h.launch(ctx, t, image, mounts...)
	for i, path := range mounts {
		require.Equal(t, fmt.Sprintf("/dev/vd%c\n%d", 'b'+i, image.Disks[i+1].Size),
			v.sh("d=$(awk '$2 == \""+path+"\" {print $1}' /proc/mounts); echo $d; blockdev --getsize64 $d"))
	}
	require.Equal(t, "inner", v.sh("ls -A /data; ls -A /data/inner"), "a new volume is empty")
	require.Greater(t, v.number("df -Pk /data | awk 'NR == 2 {print $4}'"), int64(950<<10), "it has grown")
	require.Less(t, v.number("awk '{print $7}' /sys/block/vdc/stat")*512, int64(4*mib), "growing writes no inode tables")

	const sums = "md5sum /data/kept /data/inner/kept /kept"
	want := v.sh("for f in /data/kept /data/inner/kept /kept; do head -c 1000000 /dev/urandom >$f; done; " + sums)
	v.sh("dd if=/dev/urandom of=/data/junk bs=1M count=64; head -c 4000000 /data/junk | tee /junk >/data/inner/junk")
	full := v.trimmed()
	require.Greater(t, h.stored(t, full.Disks[outer]), int64(64*mib))
	v.machine.Close()

	ctx = patientContext(t) // each VM takes minutes in an emulated host
	v = h.launch(ctx, t, full, mounts...)
	require.Equal(t, strconv.Itoa(1+len(mounts)), v.sh("grep -c ^/dev/vd /proc/mounts"), "a restore mounts nothing again")
	v.sh("echo 1 >/proc/sys/vm/drop_caches; " + sums + "; ls -R /data /v3; echo small >/small; sync; rm /small")
	require.NoError(t, v.machine.Sync(ctx, patience))
	for disk := range full.Disks {
		require.False(t, v.guest.TrimDue(disk), "disk %d", disk)
	}
	require.Equal(t, full.Disks[1:], v.trimmed().Disks[1:], "reads, trims, syncs and snapshots do not change a volume")

	v.sh("rm /data/junk /junk")
	want += "\n" + v.trimBesideWriter()
	v.sh("head -c 8000000 /dev/urandom >/v3/brief; sync; rm /v3/brief")
	require.NoError(t, v.machine.Sync(ctx, patience))
	require.True(t, v.guest.TrimDue(3))
	require.True(t, v.machine.TrimDue())
	freed := v.trimmed()
	require.Less(t, h.stored(t, freed.Disks[outer]), (4+v.number("du -sm /data/w | cut -f1"))*mib)
	require.Less(t, h.stored(t, freed.Disks[0]), h.stored(t, full.Disks[0])-3*mib)
	require.Less(t, h.stored(t, freed.Disks[3]), int64(mib), "what came and went between two trims is gone too")

	// Neither a volume that is out of sight nor one that was not trimmed is forgotten.
	v.sh("rm /data/inner/junk; echo 4 >/v4/f; echo 5 >/v5/f; umount -l /v4; mount -t tmpfs cover /v5")
	require.NoError(t, v.machine.Sync(ctx, patience))
	last, err := v.checkpoint()
	require.NoError(t, err)
	v.machine.Close()
	require.Greater(t, h.stored(t, last.Disks[inner]), int64(4*mib))
	last.Device = nil
	ctx = patientContext(t)
	v = h.launch(ctx, t, last, mounts...)
	last = v.trimmed()
	require.Less(t, h.stored(t, last.Disks[inner]), int64(2*mib))
	require.Equal(t, want, v.sh(sums+"; "+writerSum))
	require.Equal(t, "4\n5", v.sh("cat /v4/f /v5/f"))
	require.Equal(t, last.Disks[1:], v.trimmed().Disks[1:], "the first read since a boot does not change a volume")
	for _, disk := range last.Disks[:4] {
		h.requireClean(t, disk)
	}

	ended, cancel := context.WithCancel(ctx)
	cancel()
	require.Error(t, v.machine.Trim(ended))
	v.sh("echo still >/data/writable; sync")
	v.machine.Close()
}

const writerSum = "cat /data/w/* | md5sum"

// trimBesideWriter trims while a process frees blocks and takes them again. It
// returns the sum of the files that are left, as the guest's cache has them.
func (v *storedVM) trimBesideWriter() string {
	id := v.spawn(`set -e; mkdir /data/w; cd /data/w; i=0
		until [ -e /run/enough ]; do
			i=$((i+1))
			{ echo $i; cat /kept /kept; } >$((i%3)).passing; head -c 20000 $((i%3)).passing >$i; sync
		done`, false)
	for v.number("ls /data/w | wc -l") < 15 {
		require.NoError(v.t, v.machine.Trim(v.ctx))
	}
	v.sh("touch /run/enough")
	writer, err := v.guest.Wait(v.ctx, id)
	require.NoError(v.t, err)
	require.Zero(v.t, writer.ExitCode)
	return v.sh(writerSum)
}

// trimmed takes a snapshot as an owner does.
func (v *storedVM) trimmed() manifest.Manifest {
	require.NoError(v.t, v.machine.Trim(v.ctx))
	require.NoError(v.t, v.machine.Sync(v.ctx, patience))
	snap, err := v.checkpoint()
	require.NoError(v.t, err)
	return snap
}

func (v *session) number(script string) int64 {
	v.t.Helper()
	n, err := strconv.ParseInt(v.sh(script), 10, 64)
	require.NoError(v.t, err)
	return n
}

// pages returns an open blob, and the offsets of its pages that are not holes.
func (h *host) pages(t *testing.T, blob objectstore.Blob) (stack *objectstore.Stack, offsets []int64) {
	stack, err := h.launcher.Store.OpenBlob(t.Context(), blob)
	require.NoError(t, err)
	for off := int64(0); off < blob.Size; off += objectstore.PageSize {
		if !stack.IsHole(off, objectstore.PageSize) {
			offsets = append(offsets, off)
		}
	}
	return stack, offsets
}

func (h *host) stored(t *testing.T, blob objectstore.Blob) int64 {
	_, offsets := h.pages(t, blob)
	return int64(len(offsets)) * objectstore.PageSize
}

// requireClean runs e2fsck on a copy of a disk that was mounted when it was saved.
func (h *host) requireClean(t *testing.T, blob objectstore.Blob) {
	f, err := os.Create(filepath.Join(t.TempDir(), "disk"))
	require.NoError(t, err)
	defer f.Close()
	require.NoError(t, f.Truncate(blob.Size))
	stack, offsets := h.pages(t, blob)
	page := make([]byte, objectstore.PageSize)
	for _, off := range offsets {
		require.NoError(t, stack.Read(t.Context(), page, off))
		_, err := f.WriteAt(page, off)
		require.NoError(t, err)
	}
	for _, args := range [][]string{{"-p", "-E", "journal_only"}, {"-fn"}} {
		out, _, err := tool.Run(t.Context(), tool.Command(t.Context(), "", "e2fsck", append(args, f.Name())...))
		require.NoError(t, err, out)
	}
}

// badVolumesFailInit uses the booted guest, whose second disk holds only zeros.
func (s *suite) badVolumesFailInit(t *testing.T) {
	v := s.booted.restore(t).run()
	v.sh("touch /file; ln -s / /up")
	for path, want := range map[string]struct {
		code  schemas.Code
		cause string
	}{
		"/data":      {schemas.CodeInternal, "no usable ext4 filesystem"},
		"/file/data": {schemas.CodeInvalid, "not a directory"},
		"/up":        {schemas.CodeInvalid, "cover another disk"},
		"data":       {schemas.CodeInvalid, "absolute"},
	} {
		err := v.guest.Init(v.ctx, guestproto.Init{Epoch: v.epoch, Volumes: []string{path}})
		require.Equal(t, want.code, schemas.CodeOf(err), "%v", err)
		require.ErrorContains(t, err, path)
		require.ErrorContains(t, err, want.cause)
	}
}
