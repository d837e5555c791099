package qemu

import (
	"context"

	"github.com/sandstate/sandstate/internal/vmm/kvm"
	"github.com/sandstate/sandstate/schemas"
)

func (d *Driver) chooseAccel(ctx context.Context, opts Options) (accel, reason string, err error) {
	switch opts.Accel {
	case accelTCG:
		return accelTCG, "emulation was asked for", nil
	case accelKVM:
		if err := kvm.Open(); err != nil {
			return "", "", schemas.Errorf(schemas.CodeUnavailable, "%v; the accelerator tcg needs no KVM", err)
		}
		return accelKVM, "KVM was asked for", nil
	case accelAuto, "":
	default:
		return "", "", schemas.Errorf(schemas.CodeInvalid, "unknown accelerator %q: use auto, kvm or tcg", opts.Accel)
	}
	if err := kvm.Open(); err != nil {
		return accelTCG, err.Error(), nil
	}
	v, err := d.judgeKVM(ctx, opts)
	if v.Works {
		return accelKVM, v.Reason, err
	}
	return accelTCG, v.Reason, err
}

func (d *Driver) judgeKVM(ctx context.Context, opts Options) (kvm.Verdict, error) {
	accelerated := *d
	accelerated.accel = accelKVM
	trial := kvm.Trial{Kernel: opts.Kernel, Initrd: opts.Initrd, CacheDir: opts.CacheDir}
	return trial.Judge(ctx, d.version, accelerated.start)
}
