package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/vmm/confine"
	"github.com/sandstate/sandstate/internal/vmm/firecracker"
	"github.com/sandstate/sandstate/internal/vmm/qemu"
)

const (
	oldestQEMU         = "7.2.0"
	installFirecracker = "put firecracker and jailer from one official release, 1.16.1 or newer, on PATH"
)

// machine checks what a host needs. conn may be nil.
func machine(ctx context.Context, conn *nats.Conn) []Finding {
	fc, haveFirecracker := checkFirecracker(ctx)
	qm, haveQEMU := checkQEMU(ctx)
	accel, best := checkKVM(ctx, conn, haveFirecracker, haveQEMU)
	choice := ok("vmm", "--vmm auto picks %s", best)
	switch {
	case best == "" && haveFirecracker && accel.Status == Unknown:
		choice = finding("vmm", Unknown, "Firecracker is the only VMM here, and it could not be tried", accel.Remedy)
	case best == "":
		choice = finding("vmm", Failure, "nothing on this machine can run a guest", "install QEMU, which needs no KVM, or make KVM and Firecracker work")
	}
	return []Finding{accel, checkFUSE(), fc, qm, choice, checkConfinement(), checkCgroups()}
}

// checkFirecracker also reports whether a host would accept it.
func checkFirecracker(ctx context.Context) (Finding, bool) {
	const check = "firecracker"
	release, err := firecracker.Find(ctx)
	if err != nil {
		return finding(check, Warning, err.Error(), "for production, "+installFirecracker), false
	}
	if fault := firecracker.Fault(release.Version); fault != "" {
		return finding(check, Warning, fmt.Sprintf("hosts refuse %s at %s: %s", release.Version, release.Program, fault), installFirecracker), false
	}
	if _, err := firecracker.FindJailer(ctx, release); err != nil {
		// Only a host that can jail insists on it.
		return finding(check, Warning, err.Error(), installFirecracker), confine.Possible() != nil
	}
	return ok(check, "%s at %s, with its jailer", release.Version, release.Program), true
}

func checkQEMU(ctx context.Context) (Finding, bool) {
	const check = "qemu"
	driver, err := qemu.New(ctx, qemu.Options{Accel: "tcg"})
	if err != nil {
		return finding(check, Warning, err.Error(), "install QEMU, unless this machine is to run only Firecracker"), false
	}
	version := driver.Platform().Version
	if olderThan(version, oldestQEMU) {
		return finding(check, Warning, version+" is older than any release that sandstate is tested with", "upgrade to "+oldestQEMU+" or newer"), true
	}
	return ok(check, "%s", version), true
}

func checkFUSE() Finding {
	const check = "fuse"
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if err != nil {
		return finding(check, Failure, err.Error(), "run `modprobe fuse` and let this user open /dev/fuse; give a container --device /dev/fuse")
	}
	_ = device.Close()
	if err := tryMount(); err != nil {
		return finding(check, Failure, "/dev/fuse opens, but a mount failed: "+err.Error(),
			"install the package fuse3; give a container the capability SYS_ADMIN")
	}
	return ok(check, "a trial mount worked")
}

func tryMount() error {
	dir, err := os.MkdirTemp("", "sandstate-doctor")
	if err != nil {
		return err
	}
	mounted, err := fs.Mount(dir, new(fs.Inode), &fs.Options{MountOptions: fuse.MountOptions{DirectMount: true}})
	if err == nil {
		err = mounted.Unmount()
	}
	return errors.Join(err, os.Remove(dir))
}

func checkConfinement() Finding {
	const check = "confinement"
	if err := confine.Possible(); err != nil {
		return finding(check, Warning, "VMMs would run unjailed, as this user: "+err.Error(), "for guests that you do not trust, run the host as the machine's root")
	}
	return ok(check, "each VMM gets a user of its own")
}

func checkCgroups() Finding {
	const check = "cgroups"
	if _, err := confine.FindCgroups(); err != nil {
		return finding(check, Warning, "jailed VMs would have no limits on CPU, memory and processes: "+err.Error(),
			"mount cgroup v2 writable, with the controllers cpu, memory and pids; with systemd, boot with systemd.unified_cgroup_hierarchy=1")
	}
	return ok(check, "version 2, with the controllers cpu, memory and pids")
}
