// Package qemu runs guests on QEMU's microvm machine, or on virt for arm64,
// with KVM where it works and by emulation elsewhere.
//
// Guest RAM is a file that QEMU maps shared, so a snapshot needs only the
// device state from QEMU. The files of a vmm.Config may lie on a FUSE mount
// that this very process serves, and a process that is killed while it waits
// on its own mount never exits. So this package hands their paths to QEMU and
// never opens or examines them.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"runtime"

	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/confine"
	"github.com/sandstate/sandstate/internal/vmm/kvm"
	"github.com/sandstate/sandstate/schemas"
)

const (
	accelAuto = "auto"
	accelKVM  = "kvm"
	accelTCG  = "tcg"
)

// Options chooses the accelerator.
type Options struct {
	// Accel is "auto" (the default), "kvm" or "tcg".
	Accel string
	// Kernel and Initrd are booted to try KVM. Without them auto means tcg,
	// unless an answer is remembered.
	Kernel, Initrd string
	// CacheDir, if set, is where the answer is remembered.
	CacheDir string
	// Unconfined runs QEMU as this process's user even if that is root.
	Unconfined bool
}

// Driver implements [vmm.Driver].
type Driver struct {
	board   board
	program string
	version string // such as 7.2.22
	series  string // such as 7.2
	host    kvm.CPU
	accel   string
	reason  string
	// unconfined is why QEMU keeps this process's user, or nil if it does not.
	unconfined error
}

var _ vmm.Driver = (*Driver)(nil)

var versionLine = regexp.MustCompile(`version ((\d+\.\d+)\.\d+)`)

// New finds QEMU and chooses an accelerator, which takes some seconds the
// first time on a machine whose KVM does not work.
func New(ctx context.Context, opts Options) (*Driver, error) {
	b, ok := boards[runtime.GOARCH]
	if !ok {
		return nil, schemas.Errorf(schemas.CodeIncompatible, "guests run on amd64 and arm64, not on %s", runtime.GOARCH)
	}
	program, err := exec.LookPath(b.program)
	if err != nil {
		return nil, schemas.Errorf(schemas.CodeNotFound, "%s is not on PATH: install the package %s", b.program, b.pkg)
	}
	out, err := exec.CommandContext(ctx, program, "-version").CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("run %s: %w: %s", program, err, out)
	}
	version := versionLine.FindStringSubmatch(string(out))
	if version == nil {
		return nil, fmt.Errorf("%s -version printed no version: %q", program, out)
	}
	d := &Driver{board: b, program: program, version: version[1], series: version[2], host: kvm.HostCPU(), unconfined: confine.Possible()}
	if opts.Unconfined {
		d.unconfined = errors.New("that was asked for")
	}
	if d.accel, d.reason, err = d.chooseAccel(ctx, opts); err != nil {
		return nil, err
	}
	return d, nil
}

// Reason says in a line which accelerator was chosen and why, and how QEMU is confined.
func (d *Driver) Reason() string {
	if d.unconfined != nil {
		return fmt.Sprintf("%s: %s; QEMU runs as this user, with seccomp: %v", d.accel, d.reason, d.unconfined)
	}
	return fmt.Sprintf("%s: %s; each QEMU runs as a user of its own, with seccomp", d.accel, d.reason)
}

// SharesMemory implements [vmm.Driver].
func (d *Driver) SharesMemory() bool { return false }

// Platform implements [vmm.Driver].
func (d *Driver) Platform() schemas.Platform {
	cpu := d.board.emulatedCPU
	if d.accel == accelKVM {
		cpu = d.host.Model
	}
	return schemas.Platform{
		Arch: runtime.GOARCH, VMM: "qemu", Version: d.version,
		Format: fmt.Sprintf("%s-r%d", d.series, layoutRevision), Accel: d.accel, CPU: cpu,
	}
}
