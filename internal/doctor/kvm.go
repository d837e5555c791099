package doctor

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/internal/trial"
	"github.com/sandstate/sandstate/internal/vmm/firecracker"
	"github.com/sandstate/sandstate/internal/vmm/kvm"
	"github.com/sandstate/sandstate/internal/vmm/qemu"
	"github.com/sandstate/sandstate/objectstore"
)

const (
	needVirtualization = "use a machine with hardware or nested virtualization; emulation is for development only"
	fetchPatience      = time.Minute
)

// checkKVM boots a guest as a starting host does, and also returns what that
// host would pick, or "".
func checkKVM(ctx context.Context, conn *nats.Conn, haveFirecracker, haveQEMU bool) (_ Finding, best string) {
	const check = "kvm"
	if haveQEMU {
		best = "QEMU's emulation"
	}
	if err := kvm.Open(); err != nil {
		return finding(check, Warning, err.Error(), "load kvm_intel or kvm_amd and join the group kvm, or "+needVirtualization), best
	}
	if !haveFirecracker && !haveQEMU {
		return finding(check, Unknown, "/dev/kvm opens, but there is no VMM to try it with", "install Firecracker or QEMU"), best
	}
	dir, err := os.MkdirTemp("", "sandstate-doctor")
	if err != nil {
		return finding(check, Unknown, err.Error(), "set TMPDIR to a folder that this user may write"), best
	}
	defer os.RemoveAll(dir)
	boot, err := findTrial(ctx, conn, dir)
	if err != nil {
		return finding(check, Unknown, "/dev/kvm opens, but there is no kernel to try it with: "+err.Error(), "run `sandstate setup`"), best
	}

	var refusals []string
	if haveFirecracker {
		verdict, err := tryFirecracker(ctx, boot)
		if err == nil {
			return ok(check, "Firecracker, tried without its jail: %s", verdict), "Firecracker"
		}
		refusals = append(refusals, "Firecracker: "+err.Error())
	}
	if haveQEMU {
		driver, err := qemu.New(ctx, qemu.Options{Kernel: boot.Kernel, Initrd: boot.Initrd, CacheDir: boot.CacheDir})
		if err != nil {
			return finding(check, Unknown, "the trial boot could not be made: "+err.Error(), "set SANDSTATE_CACHE to a folder that this user may write"), best
		}
		verdict := "QEMU on " + driver.Reason()
		refusals = append(refusals, verdict)
		switch works := driver.Platform().Accel == "kvm"; {
		case works && haveFirecracker:
			return finding(check, Warning, strings.Join(refusals, "; "), installFirecracker), "QEMU on KVM"
		case works:
			return ok(check, "%s", verdict), "QEMU on KVM"
		}
	}
	return finding(check, Warning, strings.Join(refusals, "; "), needVirtualization), best
}

// tryFirecracker goes without the jail, which would leave cgroups behind.
func tryFirecracker(ctx context.Context, boot kvm.Trial) (string, error) {
	driver, err := firecracker.New(ctx, firecracker.Options{Unjailed: true})
	if err != nil {
		return "", err
	}
	return driver.Try(ctx, boot)
}

func findTrial(ctx context.Context, conn *nats.Conn, dir string) (kvm.Trial, error) {
	boot, found := trial.FromCache()
	if found {
		return boot, nil
	}
	if conn == nil {
		return boot, errors.New("setup has not run here, and NATS is out of reach")
	}
	ctx, cancel := context.WithTimeout(ctx, fetchPatience)
	defer cancel()
	js, err := jetstream.New(conn)
	if err != nil {
		return boot, err
	}
	if _, err := listStreams(ctx, js); err != nil { // the store would wait for a JetStream that is away
		return boot, err
	}
	store, err := objectstore.Open(ctx, js, objectstore.Options{})
	if err != nil {
		return boot, err
	}
	defer store.Close()
	return trial.FromImage(ctx, js, store, dir)
}
