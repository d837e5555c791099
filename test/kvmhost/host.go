package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestos/kernel"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/vmm"
	"github.com/sandstate/sandstate/internal/vmm/kvm"
	"github.com/sandstate/sandstate/internal/vmm/process"
	"github.com/sandstate/sandstate/test/programs"
)

const (
	rootSize     = 64 << 30
	bootPatience = 5 * time.Minute
	// silencePatience turns a host that has locked up into a failure.
	silencePatience = 5 * time.Minute
)

// furnish adds to a guest what a host needs. Overcommitting lets a test start a
// guest that is larger than this host, and touch little of it. Polling for an
// idle guest would only burn the emulator's time.
const furnish = `set -e
mkdir -p /payload && mount /dev/vdb /payload
mountpoint -q /sys/fs/cgroup || mount -t cgroup2 cgroup2 /sys/fs/cgroup
depmod 2>/dev/null && modprobe kvm-amd
echo 1 >/proc/sys/vm/overcommit_memory
echo 0 >/sys/module/kvm/parameters/halt_poll_ns
test -c /dev/kvm && test -c /dev/fuse`

var environment = map[string]string{
	"PATH":                       "/payload/bin:/usr/sbin:/usr/bin:/sbin:/bin",
	"SANDSTATE_CACHE":            "/payload/cache",
	"SANDSTATE_TEST_FIRECRACKER": "1",
	programs.Variable:            "/payload/bin",
}

// host is the emulated host. Its init is the guest agent, which runs commands
// for it as for any sandbox.
type host struct {
	ctx   context.Context // ends with QEMU
	qemu  *process.Process
	agent *guestlink.Client

	stdout, stderr io.Writer
}

// boot starts a host in the new folder dir, on copies of the system's root disk
// and of the payload in work.
func boot(ctx context.Context, dir, work, system string) (_ *host, err error) {
	if err := prepareBoot(dir, work, system); err != nil {
		return nil, err
	}
	cmd := exec.Command("qemu-system-x86_64", qemuArgs(filepath.Join(system, kernelFile))...)
	cmd.Dir = dir
	h := &host{stdout: os.Stdout, stderr: os.Stderr}
	if h.qemu, err = process.Start(cmd, process.Options{Name: "the emulated host"}); err != nil {
		return nil, err
	}
	var end context.CancelCauseFunc
	h.ctx, end = context.WithCancelCause(ctx)
	go func() {
		<-h.qemu.Done()
		end(h.qemu.Err())
	}()
	h.agent = guestlink.New(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, "agent.sock"))
	})
	defer func() {
		if err != nil {
			h.close()
		}
	}()
	err = h.within(bootPatience, func(ctx context.Context) error {
		return h.agent.Init(ctx, guestproto.Init{Hostname: "emulated-host", UID: "emulated-host", Epoch: 1})
	})
	if err != nil {
		return nil, err
	}
	go h.prod()
	status, err := h.run("/", "sh", "-c", furnish)
	if err == nil && status != 0 {
		err = errors.New("it has no KVM, FUSE or cgroups")
	}
	return h, err
}

func prepareBoot(dir, work, system string) error {
	agent, err := os.ReadFile(filepath.Join(work, programs.Guest))
	if err != nil {
		return err
	}
	bundle, err := os.ReadFile(filepath.Join(system, modulesFile))
	if err != nil {
		return err
	}
	var modules []kernel.Module
	if err := json.Unmarshal(bundle, &modules); err != nil {
		return fmt.Errorf("%s is damaged, so delete it: %w", system, err)
	}
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	if out, err := exec.Command("cp", "--sparse=always", filepath.Join(system, rootFile), filepath.Join(work, payloadFile), dir).CombinedOutput(); err != nil {
		return fmt.Errorf("copy the disks: %w: %s", err, out)
	}
	return errors.Join(os.Truncate(filepath.Join(dir, rootFile), rootSize), os.WriteFile(filepath.Join(dir, "initrd"), kernel.Initrd(agent, modules), 0o600))
}

// qemuArgs names the host's own files by relative paths, which need no escaping.
func qemuArgs(kernel string) []string {
	args := strings.Fields(`-machine microvm,rtc=on -accel tcg -cpu EPYC,+svm,+npt -smp 1 -m 4G
		-nodefaults -no-user-config -display none -no-reboot -serial stdio -global virtio-mmio.force-legacy=false
		-chardev socket,id=agent,server=on,wait=off,path=agent.sock
		-device virtio-serial-device,max_ports=2 -device virtserialport,chardev=agent,name=sandstate -initrd initrd`)
	for i, disk := range []string{rootFile, payloadFile} {
		args = append(args, "-drive", fmt.Sprintf("id=disk%d,if=none,format=raw,cache=unsafe,file=%s", i, disk),
			"-device", fmt.Sprintf("virtio-blk-device,drive=disk%d", i))
	}
	kernelArgs := "console=ttyS0 quiet reboot=t tsc=reliable no_timer_check mitigations=off " + vmm.KernelArgs
	if rate := kvm.HostCPU().TSCKHz; rate > 0 {
		// Measuring the counter against an emulated timer fails under load.
		kernelArgs += fmt.Sprintf(" tsc_early_khz=%d", rate)
	}
	return append(args, "-kernel", kernel, "-append", kernelArgs)
}

// prod gives the host an interrupt every second. Left to its own timer, a host
// that runs guests on QEMU 7.2 has fallen silent for good, as it would if the
// emulator lost one of that timer's interrupts.
func (h *host) prod() {
	for tick := time.Tick(time.Second); h.ctx.Err() == nil; <-tick {
		ctx, cancel := context.WithTimeout(h.ctx, time.Second)
		_ = h.agent.Ping(ctx) // run notices a host that stays silent
		cancel()
	}
}

// run streams a command's output, and returns its exit status.
func (h *host) run(dir string, argv ...string) (status int, err error) {
	spec := guestproto.Spec{ID: rand.Text(), Argv: argv, Env: environment, Cwd: dir, Lossless: true}
	if err := h.within(silencePatience, func(ctx context.Context) error { return h.agent.Start(ctx, spec) }); err != nil {
		return 0, err
	}
	for out := (guestproto.Output{}); !out.Exited || out.More; {
		err := h.within(silencePatience, func(ctx context.Context) (err error) {
			out, err = h.agent.Output(ctx, guestproto.OutputRequest{ID: spec.ID, Cursor: out.Next, Wait: 30 * time.Second})
			return err
		})
		if err != nil {
			return 0, err
		}
		_, _ = h.stdout.Write(out.Stdout) // a closed pipe ends the run by SIGPIPE
		_, _ = h.stderr.Write(out.Stderr)
	}
	ended, err := h.agent.Wait(h.ctx, spec.ID)
	return ended.ExitCode, err
}

// within runs a call to the agent. If the host is at fault, the error quotes its console.
func (h *host) within(limit time.Duration, call func(context.Context) error) error {
	defer time.AfterFunc(limit, func() { h.qemu.Abort(fmt.Errorf("it did not answer for %v", limit)) }).Stop()
	err := call(h.ctx)
	if err != nil && h.ctx.Err() != nil {
		return context.Cause(h.ctx)
	}
	return err
}

func (h *host) close() {
	h.agent.Close()
	h.qemu.Kill()
	<-h.qemu.Done()
}
