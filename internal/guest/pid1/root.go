package pid1

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	rootDisk = "/dev/vda"
	newRoot  = "/newroot"

	ext4ResizeFS = 0x40086610 // EXT4_IOC_RESIZE_FS
)

// mountRoot avoids access times and the zeroing of inode tables, because every
// block that is written gets stored.
func mountRoot() error {
	if !await(5*time.Second, func() bool { return unix.Access(rootDisk, unix.F_OK) == nil }) {
		return errors.New("there is no root disk " + rootDisk)
	}
	if err := mount(rootDisk, newRoot, "ext4", unix.MS_NOATIME, "noinit_itable"); err != nil {
		return fmt.Errorf("the root disk holds no usable ext4 filesystem: %w", err)
	}
	if err := growRoot(); err != nil {
		return fmt.Errorf("grow the root filesystem to its disk: %w", err)
	}
	return nil
}

func growRoot() error {
	disk, err := os.Open(rootDisk)
	if err != nil {
		return err
	}
	defer func() { _ = disk.Close() }()
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	root, err := os.Open(newRoot)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	var fs unix.Statfs_t
	if err := unix.Fstatfs(int(root.Fd()), &fs); err != nil {
		return err
	}
	blocks := uint64(size / fs.Bsize)
	return ioctl(root, ext4ResizeFS, unsafe.Pointer(&blocks))
}

func ioctl(f *os.File, request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}

// switchRoot empties the initramfs, which can never be unmounted, and puts the
// disk on top of it.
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
		if path := "/" + e.Name(); path != newRoot && !slices.Contains(carried, path) {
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
