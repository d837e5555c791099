// Package pid1 turns a kernel that has just started its initramfs into a
// machine that can run commands, and is that machine to the agent.
package pid1

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Home is root's home folder.
const Home = "/root"

// ErrNotInit is Boot's refusal to touch a machine that is not a fresh guest.
var ErrNotInit = errors.New("this program runs only as /init of a sandbox's initramfs")

// Boot mounts the root disk and what programs expect to find on it, and makes
// it the root. A first disk that is an initrd asks for package tools instead.
//
// The kernel's OOM killer never picks PID 1, so there is no score to adjust,
// and none for commands to inherit.
func Boot() (*Machine, error) {
	if os.Getpid() != 1 || !inInitramfs() {
		return nil, ErrNotInit
	}
	// Caught signals, unlike ignored ones, are back at their defaults in a child.
	signal.Notify(make(chan os.Signal, 1))
	if err := inOrder(mountKernel, openConsole, loadModules); err != nil {
		return nil, err
	}
	if err := mountRoot(); err != nil {
		return bootTools(err)
	}
	if err := inOrder(keepProgram, switchRoot, furnish, offerCommand, raiseLoopback, raiseFileLimit, stillMemory); err != nil {
		return nil, err
	}
	return openMachine()
}

func inInitramfs() bool {
	var root unix.Statfs_t
	return unix.Statfs("/", &root) == nil && (root.Type == unix.RAMFS_MAGIC || root.Type == unix.TMPFS_MAGIC)
}

func inOrder(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// Fail prints err as the console's last line and ends the machine. Exiting
// instead would bury that line under a kernel panic.
func Fail(err error) {
	fmt.Fprintln(os.Stderr, "sandstate-guest:", err)
	if !errors.Is(err, ErrNotInit) && os.Getpid() == 1 {
		_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1) // waits until the line is out
		_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
	os.Exit(1)
}

func mount(source, target, fstype string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return fmt.Errorf("mount %s: %w", source, err)
	}
	if err := unix.Mount(source, target, fstype, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

const inert = unix.MS_NOSUID | unix.MS_NODEV

func mountKernel() error {
	return errors.Join(
		mount("devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=755"),
		mount("proc", "/proc", "proc", inert|unix.MS_NOEXEC, ""),
		mount("sysfs", "/sys", "sysfs", inert|unix.MS_NOEXEC, ""),
	)
}

// openConsole covers an initramfs with no /dev/console, for which the kernel
// opens none. A machine may also have no console at all.
func openConsole() error {
	fd, err := unix.Open("/dev/console", unix.O_WRONLY|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil || fd == unix.Stderr {
		return nil
	}
	return errors.Join(unix.Dup3(fd, unix.Stderr, 0), unix.Close(fd))
}

// loadModules only reports a module that fails. If it was needed, the step that
// misses its device fails next.
func loadModules() error {
	paths, err := filepath.Glob("/modules/*.ko") // sorted
	for _, path := range paths {
		f, err := os.Open(path)
		if err == nil {
			err = unix.FinitModule(int(f.Fd()), "", 0)
			_ = f.Close()
		}
		if err != nil && !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.EEXIST) {
			warn(fmt.Errorf("load %s: %w", path, err))
		}
	}
	return err
}

func warn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "sandstate-guest: warning:", err)
	}
}

// await polls for a device, which may appear a moment after its driver loads.
func await(patience time.Duration, found func() bool) bool {
	for start := time.Now(); !found(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > patience {
			return found()
		}
	}
	return true
}

func furnish() error {
	err := errors.Join(
		mount("devpts", "/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"),
		mount("shm", "/dev/shm", "tmpfs", inert, "mode=1777"),
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
	)
	// The rest needs folders on the disk, which may be too full to make them.
	warn(mountRun())
	if os.Mkdir("/tmp", 0o777) == nil {
		warn(os.Chmod("/tmp", os.ModeSticky|0o777))
	}
	return err
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("bring up loopback: %w", err)
	}
	defer func() { _ = unix.Close(fd) }()
	req, err := unix.NewIfreq("lo")
	if err == nil {
		req.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
		err = unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req)
	}
	if err != nil {
		return fmt.Errorf("bring up loopback: %w", err)
	}
	return nil
}

// raiseFileLimit lifts the kernel's 1024, which package managers and file
// watchers exceed, for the agent and its commands.
func raiseFileLimit() error {
	return os.NewSyscallError("setrlimit", unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 16, Max: 1 << 20}))
}

// stillMemory keeps the kernel from moving pages about to make room for huge ones,
// which it has no use for. A snapshot would store every page that it moved.
func stillMemory() error {
	for _, setting := range []string{"compaction_proactiveness", "watermark_boost_factor"} {
		_ = os.WriteFile("/proc/sys/vm/"+setting, []byte("0"), 0) // a kernel without it does not do that
	}
	return nil
}
