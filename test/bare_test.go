package test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/firecracker"
	"github.com/sandstate/sandstate/internal/vmm/qemu"
	"github.com/sandstate/sandstate/objectstore"
)

// bare is the benchmarks' baseline: a paused sandbox as plain files, for the same VMM to run
// with no agent and no NATS. Its guest is given no network.
type bare struct {
	w      *world
	driver vmm.Driver
	saved  vmm.Config
	init   guestproto.Init
}

func (b *box) bare() *bare {
	t, ctx, s, m := b.w.t, b.w.ctx, b.get(), b.manifest()
	r := &bare{w: b.w, init: guestproto.Init{Hostname: b.address.Name, UID: s.UID, Epoch: 1 << 32}}
	var err error
	if p := s.Snapshot.Platform; p.VMM == "firecracker" {
		r.driver, err = firecracker.New(ctx, firecracker.Options{})
	} else {
		r.driver, err = qemu.New(ctx, qemu.Options{Accel: p.Accel})
	}
	require.NoError(t, err)
	store, err := objectstore.Open(ctx, b.w.js, objectstore.Options{})
	require.NoError(t, err)
	defer store.Close()
	dir := t.TempDir()
	r.saved = vmm.Config{CPUs: s.CPUs, MemorySize: m.Memory.Size, State: m.Device, SavedMemory: filepath.Join(dir, "memory"), Disks: []string{filepath.Join(dir, "disk")}}
	require.NoError(t, writeBlob(ctx, store, m.Memory, r.saved.SavedMemory))
	require.NoError(t, writeBlob(ctx, store, m.Disks[0], r.saved.Disks[0]))
	return r
}

func writeBlob(ctx context.Context, store *objectstore.Store, blob objectstore.Blob, path string) error {
	stack, err := store.OpenBlob(ctx, blob)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	piece := make([]byte, mib)
	for off := int64(0); off < blob.Size && err == nil; off += mib {
		if piece = piece[:min(mib, blob.Size-off)]; stack.IsHole(off, mib) {
			continue
		}
		if err = stack.Read(ctx, piece, off); err == nil {
			_, err = file.WriteAt(piece, off)
		}
	}
	if err != nil {
		return err
	}
	return file.Truncate(blob.Size)
}

// bareVM runs on copies of the files, which are in the page cache.
type bareVM struct {
	*bare
	vmm.Machine
	cfg   vmm.Config
	guest *guestlink.Client
}

// prepare does all that can be done before a restore is asked for.
func (r *bare) prepare() *bareVM {
	dir, err := os.MkdirTemp(scratch, "bare")
	require.NoError(r.w.t, err)
	cfg := r.saved
	cfg.Dir, cfg.Memory, cfg.Disks = filepath.Join(dir, "run"), filepath.Join(dir, "memory"), []string{filepath.Join(dir, "disk")}
	out, err := exec.Command("cp", "--sparse=always", r.saved.SavedMemory, r.saved.Disks[0], dir).CombinedOutput()
	require.NoError(r.w.t, err, "%s", out)
	require.NoError(r.w.t, os.Mkdir(cfg.Dir, 0o700))
	return &bareVM{bare: r, cfg: cfg}
}

// restore adds the time from nothing to a first command's answer.
func (r *bare) restore(took *samples) {
	v := r.prepare()
	defer v.close()
	took.time(func() {
		v.load()
		v.resume()
	})
}

func (v *bareVM) load() {
	var err error
	v.Machine, err = v.driver.Start(v.w.ctx, v.cfg)
	require.NoError(v.w.t, err)
	v.guest = guestlink.New(v.Dial)
}

// resume lets the guest run, tells it the time, and has it answer a command.
func (v *bareVM) resume() {
	require.NoError(v.w.t, v.Thaw(v.w.ctx))
	v.init.Epoch++
	require.NoError(v.w.t, v.guest.Init(v.w.ctx, v.init))
	require.Equal(v.w.t, greeting+"\n", v.sh("echo "+greeting))
}

func (v *bareVM) sh(script string) string {
	t, ctx, id := v.w.t, v.w.ctx, rand.Text()
	require.NoError(t, v.guest.Start(ctx, guestproto.Spec{ID: id, Argv: shell(script).Argv}))
	exit, err := v.guest.Wait(ctx, id)
	require.NoError(t, err)
	output, err := v.guest.Record(ctx, id)
	require.NoError(t, err)
	require.Zero(t, exit.ExitCode, fmt.Sprintf("%s: %s", script, output.Stderr))
	return string(output.Stdout)
}

func (v *bareVM) save() {
	require.NoError(v.w.t, v.Freeze(v.w.ctx))
	_, err := v.Save(v.w.ctx)
	require.NoError(v.w.t, err)
}

func (v *bareVM) close() {
	v.Kill()
	<-v.Done()
	v.guest.Close()
	require.NoError(v.w.t, os.RemoveAll(filepath.Dir(v.cfg.Dir)))
}
