package kvm

import (
	"cmp"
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
)

// defaultDeadline is several times what a boot takes even when emulated, so a
// KVM that misses it is not worth having.
const defaultDeadline = 6 * time.Second

// Trial is a boot that tries KVM, since /dev/kvm may open on a machine where a
// stock kernel then crawls.
type Trial struct {
	// Without Kernel and Initrd the verdict is no, unless one is remembered.
	Kernel, Initrd string
	// CacheDir, if set, is where the verdict is remembered.
	CacheDir string
	// Deadline is how long the boot may take, by default 6 s.
	Deadline time.Duration
}

// Verdict is the outcome of a trial.
type Verdict struct {
	Works  bool   `json:"works"`
	Reason string `json:"reason"`
}

// Starter is a driver's Start, with more arguments for the kernel.
type Starter func(ctx context.Context, cfg vmm.Config, kernelArgs string) (vmm.Machine, error)

// Judge returns the verdict that is remembered for this release of a VMM, or
// else reaches one. Hosts that share a cache folder and start together boot one
// trial between them.
func (t Trial) Judge(ctx context.Context, release string, start Starter) (Verdict, error) {
	if t.CacheDir == "" {
		v, _, err := t.probe(ctx, start)
		return v, err
	}
	if err := os.MkdirAll(t.CacheDir, 0o755); err != nil {
		return Verdict{}, err
	}
	unlock, err := filelock.Lock(ctx, filepath.Join(t.CacheDir, "kvm.lock"), func() {})
	if err != nil {
		return Verdict{}, err
	}
	defer unlock()

	path := t.Path(release)
	var v Verdict
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &v) == nil {
		v.Reason += " (remembered in " + path + ")"
		return v, nil
	}
	v, lasting, err := t.probe(ctx, start)
	if err != nil || !lasting {
		return v, err
	}
	data, err := json.Marshal(v)
	if err != nil {
		return v, err
	}
	return v, os.WriteFile(path, data, 0o644) // a torn file does not parse, and is made again
}

// Path is where the verdict is kept. It changes with whatever could change that.
func (t Trial) Path(release string) string {
	var uname unix.Utsname
	_ = unix.Uname(&uname) // fails only for a bad pointer
	key := sha256.Sum256(fmt.Append(nil, uname.Release, uname.Version, HostCPU().Model, release))
	return filepath.Join(t.CacheDir, fmt.Sprintf("kvm-%x.json", key[:8]))
}

// probe calls only a verdict on KVM's speed lasting: a VMM that fails at once
// may have other causes, and is cheap to try again.
func (t Trial) probe(ctx context.Context, start Starter) (v Verdict, lasting bool, err error) {
	if t.Kernel == "" || t.Initrd == "" {
		return Verdict{Reason: "no kernel to try KVM with; sandstate setup makes one"}, false, nil
	}
	deadline := cmp.Or(t.Deadline, defaultDeadline)
	trial, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	began := time.Now()
	switch err := t.Boot(trial, start); {
	case ctx.Err() != nil:
		return v, false, ctx.Err()
	case err == nil:
		return Verdict{true, fmt.Sprintf("a trial boot under KVM took %v", time.Since(began).Round(10*time.Millisecond))}, true, nil
	case trial.Err() != nil:
		return Verdict{false, fmt.Sprintf("/dev/kvm opens, but a trial boot did not finish in %v", deadline)}, true, nil
	default:
		return Verdict{false, "a trial boot under KVM failed: " + strings.Join(strings.Fields(err.Error()), " ")}, false, nil
	}
}

// Boot runs the kernel to the end of its boot. It is given no init and no disk,
// so it then panics, which ends the VMM.
func (t Trial) Boot(ctx context.Context, start Starter) error {
	dir, err := os.MkdirTemp("", "sandstate-kvm")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	cfg := vmm.Config{Dir: dir, CPUs: 1, MemorySize: 256 << 20, Memory: filepath.Join(dir, "ram"), Kernel: t.Kernel, Initrd: t.Initrd}
	if err := errors.Join(os.WriteFile(cfg.Memory, nil, 0o600), os.Truncate(cfg.Memory, cfg.MemorySize)); err != nil {
		return err
	}
	m, err := start(ctx, cfg, "quiet rdinit=/none")
	if err != nil {
		return err
	}
	defer func() {
		m.Kill()
		<-m.Done()
	}()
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
