package pid1

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const newRoot = "/newroot"

func mountRoot() error {
	device := awaitDisk(0)
	if device == "" {
		return errors.New("there is no root disk")
	}
	if err := mountExt4(device, newRoot); err != nil {
		return fmt.Errorf("the root disk holds no usable ext4 filesystem: %w", err)
	}
	if err := grow(device, newRoot); err != nil {
		return fmt.Errorf("grow the root filesystem to its disk: %w", err)
	}
	return nil
}

func ioctl(f *os.File, request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}

// switchRoot empties the initramfs but for this program, and puts the disk on top of
// it, since it can never be unmounted.
func switchRoot() error {
	carried := []string{"/dev", "/proc", "/sys"}
	for _, dir := range carried {
		if err := mount(dir, newRoot+dir, "", unix.MS_MOVE, ""); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir("/")
	if err != nil {
		return err
	}
	for _, e := range entries {
		if path := "/" + e.Name(); path != newRoot && path != "/init" && !slices.Contains(carried, path) {
			warn(os.RemoveAll(path))
		}
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return os.NewSyscallError("chroot", err)
	}
	return os.Chdir("/")
}
