// Package tools is what a guest runs to examine disks that are not its own.
//
// A guest that has its own initrd as its first disk mounts no root. It stays in
// the initramfs, where the host starts [Program] as it would any command. A
// snapshot keeps its initrd while hosts upgrade, so the arguments, the output
// and the exit codes are permanent.
package tools

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Program is the agent itself. Its first argument names a tool.
const Program = "/init"

// The tools. They name a disk by its index among the machine's.
const (
	// Compare takes two disks, either of which may be empty for no files, and
	// prints their differences as a stream of package compare.
	Compare = "compare"
	// Check takes a disk. For one that is damaged it prints a report.
	Check = "check"
)

// Exit codes beside zero. Standard error gives the reason.
const (
	// ExitFailed means that the tool itself failed.
	ExitFailed = 1
	// ExitDamaged means that a filesystem is at fault.
	ExitDamaged = 3
	// ExitMissing means that this initrd lacks the tool.
	ExitMissing = 4
)

// Pulse is the byte that a tool writes to standard error, about once a second,
// for as long as it gets anywhere.
const Pulse = 0

// exit is an error with its own exit code.
type exit struct {
	error
	code int
}

// Main runs the tool that args name, and returns its exit code. find returns
// the device of a disk, or "".
func Main(args []string, find func(disk int) string) int {
	err := run(args, find)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, err)
	if e, ok := errors.AsType[exit](err); ok {
		return e.code
	}
	return ExitFailed
}

func run(args []string, find func(disk int) string) error {
	progress := startPulse()
	devices := make([]string, len(args)-1)
	for i, arg := range args[1:] {
		if disk, err := strconv.Atoi(arg); err == nil {
			devices[i] = find(disk)
		}
		if arg != "" && devices[i] == "" {
			return errors.New("the machine has no disk " + arg)
		}
	}
	switch {
	case args[0] == Compare && len(devices) == 2:
		return compareDisks(devices[0], devices[1], progress)
	case args[0] == Check && len(devices) == 1:
		return checkDisk(devices[0])
	default:
		return exit{fmt.Errorf("its guest agent cannot run %q", args), ExitMissing}
	}
}

// mount replays the filesystem's journal and frees its deleted files, as a boot
// would: the kernel does both for a read-only mount too.
func mount(device, target string) error {
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	const flags = unix.MS_RDONLY | unix.MS_NOATIME | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOSUID
	// The superblock might otherwise ask for a panic at the first error.
	if err := unix.Mount(device, target, "ext4", flags, "errors=continue,noinit_itable"); err != nil {
		return blame(fmt.Errorf("it cannot be mounted as ext4: %w", err))
	}
	return nil
}

// blame puts err down to the filesystem, unless the guest ran out of something.
func blame(err error) error {
	if errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		return err
	}
	return exit{err, ExitDamaged}
}
