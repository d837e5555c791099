package qemu

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestos/filelock"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/schemas"
)

// probeDeadline is several times what a boot takes even when emulated, so a
// KVM that misses it is not worth having.
const probeDeadline = 6 * time.Second

// verdict is the outcome of a trial boot under KVM.
type verdict struct {
	Works  bool   `json:"works"`
	Reason string `json:"reason"`
}

func (d *Driver) chooseAccel(ctx context.Context, opts Options) (accel, reason string, err error) {
	switch opts.Accel {
	case accelTCG:
		return accelTCG, "emulation was asked for", nil
	case accelKVM:
		if err := openKVM(); err != nil {
			return "", "", schemas.Errorf(schemas.CodeUnavailable, "%v; the accelerator tcg needs no KVM", err)
		}
		return accelKVM, "KVM was asked for", nil
	case accelAuto, "":
	default:
		return "", "", schemas.Errorf(schemas.CodeInvalid, "unknown accelerator %q: use auto, kvm or tcg", opts.Accel)
	}
	if err := openKVM(); err != nil {
		return accelTCG, err.Error(), nil
	}
	v, err := d.judgeKVM(ctx, opts)
	if v.Works {
		return accelKVM, v.Reason, err
	}
	return accelTCG, v.Reason, err
}

func openKVM() error {
	f, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return errors.New("this machine has no /dev/kvm")
	case errors.Is(err, os.ErrPermission):
		return errors.New("this user may not open /dev/kvm (the group kvm may)")
	case err != nil:
		return err
	}
	return f.Close()
}

// judgeKVM returns the remembered verdict, or else reaches one. Hosts that
// share a cache folder and start together boot one trial between them.
func (d *Driver) judgeKVM(ctx context.Context, opts Options) (verdict, error) {
	if opts.CacheDir == "" {
		v, _, err := d.probe(ctx, opts)
		return v, err
	}
	if err := os.MkdirAll(opts.CacheDir, 0o755); err != nil {
		return verdict{}, err
	}
	unlock, err := filelock.Lock(ctx, filepath.Join(opts.CacheDir, "kvm.lock"), func() {})
	if err != nil {
		return verdict{}, err
	}
	defer unlock()

	path := d.verdictPath(opts.CacheDir)
	var v verdict
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &v) == nil {
		v.Reason += " (remembered in " + path + ")"
		return v, nil
	}
	v, lasting, err := d.probe(ctx, opts)
	if err != nil || !lasting {
		return v, err
	}
	data, err := json.Marshal(v)
	if err != nil {
		return v, err
	}
	return v, os.WriteFile(path, data, 0o644) // a torn file does not parse, and is made again
}

// verdictPath changes with whatever could change the verdict.
func (d *Driver) verdictPath(dir string) string {
	var uname unix.Utsname
	_ = unix.Uname(&uname) // fails only for a bad pointer
	key := sha256.Sum256(fmt.Append(nil, uname.Release, uname.Version, d.host.model, d.version))
	return filepath.Join(dir, fmt.Sprintf("kvm-%x.json", key[:8]))
}

// probe boots under KVM, since /dev/kvm may open on a machine where a stock
// kernel then crawls. Only a verdict on KVM's speed is lasting: a QEMU that
// fails at once may have other causes, and is cheap to try again.
func (d *Driver) probe(ctx context.Context, opts Options) (v verdict, lasting bool, err error) {
	if opts.Kernel == "" || opts.Initrd == "" {
		return verdict{Reason: "no kernel to try KVM with; sandstate setup makes one"}, false, nil
	}
	kvm := *d
	kvm.accel = accelKVM
	trial, cancel := context.WithTimeout(ctx, probeDeadline)
	defer cancel()
	began := time.Now()
	switch err := kvm.trialBoot(trial, opts); {
	case ctx.Err() != nil:
		return v, false, ctx.Err()
	case err == nil:
		return verdict{true, fmt.Sprintf("a trial boot under KVM took %v", time.Since(began).Round(10*time.Millisecond))}, true, nil
	case trial.Err() != nil:
		return verdict{false, fmt.Sprintf("/dev/kvm opens, but a trial boot did not finish in %v", probeDeadline)}, true, nil
	default:
		return verdict{false, "a trial boot under KVM failed: " + strings.Join(strings.Fields(err.Error()), " ")}, false, nil
	}
}

// trialBoot runs the kernel to the end of its boot. It is given no init and no
// disk, so it then panics, which ends QEMU.
func (d *Driver) trialBoot(ctx context.Context, opts Options) error {
	dir, err := os.MkdirTemp("", "sandstate-kvm")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// QEMU creates a memory file that is missing.
	cfg := vmm.Config{Dir: dir, CPUs: 1, MemorySize: 256 << 20, Memory: filepath.Join(dir, "ram"), Kernel: opts.Kernel, Initrd: opts.Initrd}
	m, err := d.start(ctx, cfg, "quiet rdinit=/none")
	if err != nil {
		return err
	}
	defer m.Kill()
	if err := m.Thaw(ctx); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-m.Done():
	}
	if err := m.Err(); !strings.Contains(err.Error(), "Unable to mount root") {
		return err
	}
	return nil
}
