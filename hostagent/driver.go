package hostagent

import (
	"context"
	"strings"

	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/qemu"
	"github.com/sandstate/sandstate/schemas"
)

func chooseDriver(ctx context.Context, cfg Config) (vmm.Driver, error) {
	switch strings.ToLower(cfg.VMM) {
	case "", "auto", "qemu":
	case "firecracker":
		return nil, schemas.Errorf(schemas.CodeInvalid, "this release has no Firecracker driver: use --vmm qemu")
	default:
		return nil, schemas.Errorf(schemas.CodeInvalid, "unknown VMM %.40q: use auto, firecracker or qemu", cfg.VMM)
	}
	// Guests boot what NATS holds. A local kernel serves only to try KVM.
	opts := qemu.Options{Accel: strings.ToLower(cfg.Accel)}
	if dir, err := guestos.DefaultDir(); err == nil {
		if assets, err := guestos.Load(dir); err == nil {
			opts.Kernel, opts.Initrd, opts.CacheDir = assets.Kernel, assets.Initrd, dir
		}
	}
	driver, err := qemu.New(ctx, opts)
	if err != nil {
		return nil, err
	}
	p := driver.Platform()
	cfg.Logger.Info("chose a VMM", "vmm", p.VMM, "version", p.Version, "accel", p.Accel, "why", driver.Reason())
	return driver, nil
}
