// Package firecracker runs guests on Firecracker, in its jailer if this process
// is root.
//
// Guest RAM is private to the VMM. A restore maps Config.SavedMemory, and each
// Save writes the pages that changed since the last one into Config.Memory. The
// files of a vmm.Config may lie on a FUSE mount that this very process serves,
// and a process that is killed while it waits on its own mount never exits. So
// this package passes their paths to children, and never opens or examines them.
package firecracker

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/confine"
	"github.com/sandstate/sandstate/internal/vmm/kvm"
	"github.com/sandstate/sandstate/schemas"
)

// Options are the operator's choices.
type Options struct {
	// Unjailed runs Firecracker as this process's user even if that is root.
	Unjailed bool
}

// Driver implements [vmm.Driver].
type Driver struct {
	release Release
	jailer  *jailer // nil if VMMs are not jailed
	reason  string
}

var _ vmm.Driver = (*Driver)(nil)

// New finds Firecracker and prepares to confine it. Its errors say what to do
// about them. It boots nothing: see [Driver.Try].
func New(ctx context.Context, opts Options) (*Driver, error) {
	release, err := Find(ctx)
	if err != nil {
		return nil, err
	}
	if fault := Fault(release.Version); fault != "" {
		return nil, schemas.Errorf(schemas.CodeIncompatible, "%s", fault)
	}
	if err := kvm.Open(); err != nil {
		return nil, schemas.Errorf(schemas.CodeUnavailable, "Firecracker needs KVM, and %v", err)
	}
	d := &Driver{release: release}
	unjailed := confine.Possible()
	if opts.Unjailed {
		unjailed = errors.New("that was asked for")
	}
	if unjailed != nil {
		d.reason = fmt.Sprintf("not jailed, so VMMs run as this user, with seccomp and without limits: %v", unjailed)
		return d, nil
	}
	program, err := FindJailer(ctx, release)
	if err != nil {
		return nil, err
	}
	d.jailer, d.reason = &jailer{program: program, firecracker: release.Program}, "jailed, with cgroup limits"
	cgroups, err := confine.FindCgroups()
	if err == nil {
		err = cgroups.Prepare()
	}
	if err != nil {
		d.reason = fmt.Sprintf("jailed, without limits on CPU, memory and processes: %v", err)
	} else {
		d.jailer.cgroups = cgroups
	}
	return d, nil
}

// Try boots a guest, or recalls that it did, and says how that went. After an
// error the driver is of no use on this machine.
func (d *Driver) Try(ctx context.Context, trial kvm.Trial) (reason string, err error) {
	verdict, err := trial.Judge(ctx, "firecracker "+d.release.Version+" "+d.reason, d.start)
	if err == nil && !verdict.Works {
		err = schemas.Errorf(schemas.CodeUnavailable, "%s", verdict.Reason)
	}
	if err != nil {
		return "", err
	}
	return verdict.Reason, nil
}

// Reason says in a line how VMMs are confined, and why no further.
func (d *Driver) Reason() string { return d.reason }

// Jailed reports whether VMMs run in the jailer.
func (d *Driver) Jailed() bool { return d.jailer != nil }

// SharesMemory implements [vmm.Driver].
func (d *Driver) SharesMemory() bool { return true }

var kernelSeries = regexp.MustCompile(`^\d+\.\d+`)

// Platform implements [vmm.Driver]. Firecracker loads a snapshot from another
// CPU with no more than a warning, and the state that KVM saves differs between
// series of Linux, so CPU names both.
func (d *Driver) Platform() schemas.Platform {
	var uname unix.Utsname
	_ = unix.Uname(&uname) // fails only for a bad pointer
	cpu := kvm.HostCPU()
	return schemas.Platform{
		Arch: runtime.GOARCH, VMM: "firecracker", Version: d.release.Version,
		Format: fmt.Sprintf("%s-r%d", d.release.Format, layoutRevision), Accel: "kvm",
		CPU: fmt.Sprintf("%s/%s linux-%s", cpu.Model, cpu.Stepping, kernelSeries.Find(uname.Release[:])),
	}
}
