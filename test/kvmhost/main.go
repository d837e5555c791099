// Command kvmhost runs tests that need the real Firecracker, its jailer, KVM
// and root. Where this machine has all of them it runs the tests here.
// Otherwise it runs them in an emulated host: a QEMU machine whose emulated
// CPU offers virtualization, so that its kernel has a real KVM. That host has
// no network device, and is far too slow for any timing to mean something.
//
// From the root of the checkout:
//
//	go run ./test/kvmhost [-run REGEXP] PACKAGE...
//	go run ./test/kvmhost [-with FILE] -sh SCRIPT
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/vmm/qemu"
	"github.com/sandstate/sandstate/test/programs"
)

// job is what the command line asks for.
type job struct {
	packages []string
	run      string
	script   string
	timeout  time.Duration
	emulate  bool
	hosts    int
	// files are put on the emulated host's PATH.
	files []string
}

func main() {
	var j job
	flag.StringVar(&j.run, "run", "", "run only the tests that match `REGEXP`")
	flag.StringVar(&j.script, "sh", "", "run a shell `SCRIPT` in the emulated host, instead of tests")
	flag.DurationVar(&j.timeout, "timeout", time.Hour, "the limit on a run of a test binary")
	flag.BoolVar(&j.emulate, "emulate", false, "use the emulated host even where KVM works")
	flag.IntVar(&j.hosts, "hosts", min(runtime.NumCPU(), 2), "how many emulated hosts share the tests")
	flag.Func("with", "put `FILE` on the emulated host's PATH; may be repeated", func(path string) error {
		j.files = append(j.files, path)
		return nil
	})
	flag.Parse()
	if j.packages = flag.Args(); (len(j.packages) == 0) == (j.script == "") || j.hosts < 1 {
		say("give either packages or -sh, and at least one host")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	status, err := j.do(ctx)
	stop()
	if err != nil {
		say(err.Error())
		status = 1
	}
	os.Exit(status)
}

func say(text string) { fmt.Fprintln(os.Stderr, "kvmhost:", text) }

// do returns the exit status of what it ran.
func (j job) do(ctx context.Context) (int, error) {
	for _, name := range []string{"firecracker", "jailer"} {
		path, err := exec.LookPath(name)
		if err != nil {
			return 0, fmt.Errorf("%s is not on PATH: install firecracker and jailer from an official release, as docs/setup.md describes", name)
		}
		j.files = append(j.files, path)
	}
	work, err := os.MkdirTemp("", "kvmhost-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(work)
	if err := programs.Build(ctx, work, programs.Guest); err != nil {
		return 0, err
	}
	assets, err := guestos.Setup(ctx, guestos.Options{Guest: filepath.Join(work, programs.Guest), Images: []string{"tiny"}, Progress: say})
	if err != nil {
		return 0, err
	}
	why, err := j.whyEmulate(ctx, assets)
	switch {
	case err != nil:
		return 0, err
	case why == "":
		say("KVM works, so the tests run on this machine")
		return j.direct(ctx)
	case runtime.GOARCH != "amd64":
		return 0, fmt.Errorf("%s, and the emulated host exists only for amd64", why)
	}
	say("using an emulated host: " + why)
	return j.emulated(ctx, work, assets)
}

// whyEmulate returns "" if this machine will do.
func (j job) whyEmulate(ctx context.Context, assets guestos.Assets) (string, error) {
	switch {
	case j.emulate || j.script != "":
		return "it was asked for", nil
	case os.Geteuid() != 0:
		return "the jailer needs root", nil
	}
	cache, err := guestos.DefaultDir()
	if err != nil {
		return "", err
	}
	driver, err := qemu.New(ctx, qemu.Options{Kernel: assets.Kernel, Initrd: assets.Initrd, CacheDir: cache})
	if err != nil || driver.Platform().Accel == "kvm" {
		return "", err
	}
	return driver.Reason(), nil
}

func (j job) direct(ctx context.Context) (int, error) {
	args := append([]string{"test", "-v", "-p=1", "-count=1", "-timeout=" + j.timeout.String(), "-run=" + j.run}, j.packages...)
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "SANDSTATE_TEST_FIRECRACKER=1"), os.Stdout, os.Stderr
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}
