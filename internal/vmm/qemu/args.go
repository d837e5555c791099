package qemu

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sandstate/sandstate/internal/vmm"
)

// layoutRevision must rise with any change in this file after which earlier
// saved state would not load: the machine, the devices, their order or options.
const layoutRevision = 1

// board is what differs between architectures.
type board struct {
	program, pkg string
	machine      string
	emulatedCPU  string
	kernelArgs   string
	// backwards says that the guest finds devices in the reverse of the order given.
	backwards bool
}

var boards = map[string]board{
	"amd64": {
		program: "qemu-system-x86_64", pkg: "qemu-system-x86",
		machine: "microvm,rtc=on",
		// x86-64-v2, which common binary packages assume, and a source of entropy.
		emulatedCPU: "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand",
		// The timer checks misfire on a host that is busy or suspends the VMM.
		kernelArgs: "console=ttyS0 reboot=t tsc=reliable no_timer_check",
	},
	"arm64": {
		program: "qemu-system-aarch64", pkg: "qemu-system-arm",
		machine:     "virt,gic-version=max",
		emulatedCPU: "cortex-a72",
		kernelArgs:  "console=ttyAMA0",
		backwards:   true,
	},
}

const (
	// monitorFD is the first of exec.Cmd's ExtraFiles.
	monitorFD = 3
	// codeCacheMiB bounds the emulator's translated code, by default 1 GiB a guest.
	codeCacheMiB = 128
)

func channelPath(dir string) string { return filepath.Join(dir, "guest.sock") }

// escape makes a value safe among QEMU's comma-separated options.
func escape(value string) string { return strings.ReplaceAll(value, ",", ",,") }

// machineArgs describes the hardware, which a boot and its restores share.
func (d *Driver) machineArgs(cfg vmm.Config) []string {
	accel, cpu := accelKVM, "host"
	if d.accel == accelTCG {
		accel, cpu = fmt.Sprintf("tcg,tb-size=%d", codeCacheMiB), d.board.emulatedCPU
	}
	size := fmt.Sprintf("%dM", cfg.MemorySize>>20)
	args := []string{
		"-machine", d.board.machine + ",memory-backend=ram,dump-guest-core=off,suppress-vmdesc=on",
		"-accel", accel, "-cpu", cpu, "-smp", strconv.Itoa(cfg.CPUs), "-m", size,
		"-object", "memory-backend-file,id=ram,share=on,size=" + size + ",mem-path=" + escape(cfg.Memory),
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-S",
		"-chardev", fmt.Sprintf("socket,id=monitor,fd=%d", monitorFD), "-mon", "chardev=monitor,mode=control",
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-global", "virtio-mmio.force-legacy=false",
		"-chardev", "socket,id=guest,server=on,wait=off,path=" + escape(channelPath(cfg.Dir)),
		"-device", "virtio-serial-device,max_ports=2",
		"-device", "virtserialport,chardev=guest,name=sandstate",
	}
	disks := slices.All(cfg.Disks)
	if d.board.backwards {
		disks = slices.Backward(cfg.Disks)
	}
	for i, disk := range disks {
		// A failed read or write stops the guest before it sees the error: see machine.watch.
		// With auto-read-only QEMU would open the file again when it no longer may.
		// With drop-cache it would sync the file and empty the host's cache of it after each load or save.
		// The agent goes by the serial, so a surprise in the order cannot mount the wrong disk.
		args = append(args,
			"-drive", fmt.Sprintf("id=disk%d,if=none,format=raw,cache=writeback,aio=threads,discard=unmap,rerror=stop,werror=stop,"+
				"auto-read-only=off,file.driver=file,file.locking=off,file.drop-cache=off,file.filename=%s", i, escape(disk)),
			"-device", fmt.Sprintf("virtio-blk-device,drive=disk%d,num-queues=1,serial=sandstate-%[1]d", i))
	}
	return args
}

// bootArgs loads the kernel. A restore goes without: the kernel is in its RAM.
func (d *Driver) bootArgs(cfg vmm.Config, kernelArgs string) []string {
	kernelArgs += " " + d.board.kernelArgs + " " + vmm.KernelArgs
	if d.accel == accelTCG {
		// An emulated CPU does not speculate. Its counter is the host's, and
		// measuring that against an emulated timer fails under load.
		kernelArgs += " mitigations=off"
		if d.host.TSCKHz > 0 {
			kernelArgs += fmt.Sprintf(" tsc_early_khz=%d", d.host.TSCKHz)
		}
	}
	return []string{"-kernel", cfg.Kernel, "-initrd", cfg.Initrd, "-append", kernelArgs}
}
