package hostagent

import (
	"context"
	"fmt"
	"os"

	"github.com/sandstate/sandstate/internal/trial"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/firecracker"
	"github.com/sandstate/sandstate/internal/vmm/kvm"
	"github.com/sandstate/sandstate/internal/vmm/qemu"
	"github.com/sandstate/sandstate/schemas"
)

// chooseDriver returns the first that the configuration allows and that works
// here: Firecracker, QEMU on KVM, or QEMU's emulation.
func (a *agent) chooseDriver(ctx context.Context) (vmm.Driver, error) {
	dir, err := os.MkdirTemp(a.dir.VMs, "trial")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	boot, err := a.findTrial(ctx, dir)
	if err != nil {
		return nil, err
	}

	passedOver := ""
	if a.VMM != vmmQEMU && a.Accel != accelTCG {
		driver, why, err := a.tryFirecracker(ctx, boot)
		switch {
		case err == nil:
			return a.announce(driver, why), nil
		case a.VMM == vmmFirecracker || ctx.Err() != nil:
			return nil, fmt.Errorf("cannot use Firecracker: %w", err)
		}
		passedOver = fmt.Sprintf("not Firecracker: %v; ", err)
	}
	driver, err := qemu.New(ctx, qemu.Options{Accel: a.Accel, Kernel: boot.Kernel, Initrd: boot.Initrd, CacheDir: boot.CacheDir, Unconfined: a.NoJail})
	if err != nil {
		return nil, fmt.Errorf("%snot QEMU: %w", passedOver, err)
	}
	return a.announce(driver, passedOver+driver.Reason()), nil
}

// findTrial returns a trial with no kernel if none is needed, or none is to be had.
func (a *agent) findTrial(ctx context.Context, dir string) (boot kvm.Trial, err error) {
	if a.Accel != auto || kvm.Open() != nil {
		return boot, nil
	}
	if boot, ok := trial.FromCache(); ok {
		return boot, nil
	}
	err = a.persist(ctx, func() error {
		boot, err = trial.FromImage(ctx, a.js, a.store, dir)
		return err
	})
	if code := schemas.CodeOf(err); code == schemas.CodeNotFound || code == schemas.CodeCorrupt {
		a.Logger.Warn("no kernel to try KVM with: restart this host once there is one, or give it --accel kvm", "error", err)
		err = nil
	}
	boot.CacheDir = a.Dir
	return boot, err
}

func (a *agent) tryFirecracker(ctx context.Context, boot kvm.Trial) (vmm.Driver, string, error) {
	driver, err := firecracker.New(ctx, firecracker.Options{Unjailed: a.NoJail})
	switch {
	case err != nil:
		return nil, "", err
	case a.Accel == accelKVM:
		return driver, "KVM was asked for; " + driver.Reason(), nil
	case a.VMM == vmmFirecracker && boot.Kernel == "":
		return driver, "Firecracker was asked for; " + driver.Reason(), nil
	}
	verdict, err := driver.Try(ctx, boot)
	if err != nil {
		return nil, "", fmt.Errorf("%w (--accel kvm skips the trial)", err)
	}
	return driver, verdict + "; " + driver.Reason(), nil
}

func (a *agent) announce(driver vmm.Driver, why string) vmm.Driver {
	p := driver.Platform()
	a.Logger.Info("chose a VMM", "vmm", p.VMM, "version", p.Version, "accel", p.Accel, "why", why)
	return driver
}
