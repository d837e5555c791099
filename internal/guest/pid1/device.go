package pid1

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	serialPrefix = "sandstate-"

	ext4ResizeFS = 0x40086610 // EXT4_IOC_RESIZE_FS
)

// findDisk returns the device of the machine's disk n, or "". QEMU gives disks
// serials, because its boards list them in different orders. Firecracker cannot
// give any, and lists them in order.
func findDisk(n int) string {
	device := "/dev/vd" + string(rune('a'+n))
	files, _ := filepath.Glob("/sys/block/vd*/serial")
	for _, file := range files {
		serial, _ := os.ReadFile(file)
		if number, ours := strings.CutPrefix(string(serial), serialPrefix); number == strconv.Itoa(n) && ours {
			device = "/dev/" + filepath.Base(filepath.Dir(file))
			break
		} else if ours {
			device = ""
		}
	}
	if unix.Access(device, unix.F_OK) != nil {
		return ""
	}
	return device
}

// awaitDisk is findDisk for a disk that may not have appeared yet.
func awaitDisk(n int) (device string) {
	await(5*time.Second, func() bool { device = findDisk(n); return device != "" })
	return device
}

// Disk returns the device of the machine's disk n, or "".
func (m *Machine) Disk(n int) string { return awaitDisk(n) }

// mountExt4 avoids access times and the zeroing of inode tables, because every
// block that is written gets stored.
func mountExt4(device, dir string) error {
	return mount(device, dir, "ext4", unix.MS_NOATIME, "noinit_itable")
}

// grow extends the filesystem mounted on dir to the end of its device.
func grow(device, dir string) error {
	have, room, err := measure(device)
	if err != nil || have >= room {
		return err
	}
	top, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = top.Close() }()
	// Under noinit_itable a resize zeroes the new inode tables at once. That is a
	// sixty-fourth of the disk, and Firecracker has no way but to write it all.
	remount := func(option string) error { return mount(device, dir, "", unix.MS_REMOUNT|unix.MS_NOATIME, option) }
	if err := remount("init_itable"); err != nil {
		return err
	}
	return errors.Join(ioctl(top, ext4ResizeFS, unsafe.Pointer(&room)), remount("noinit_itable"))
}

// measure returns how many blocks a mounted ext4 filesystem has, and how many
// its device has room for.
func measure(device string) (have, room uint64, err error) {
	f, err := os.Open(device)
	if err != nil {
		return 0, 0, err
	}
	defer func() { _ = f.Close() }()
	var super [1024]byte
	if _, err := f.ReadAt(super[:], 1024); err != nil {
		return 0, 0, err
	}
	const countLow, logBlockSize, countHigh = 0x4, 0x18, 0x150
	field := func(at int) uint64 { return uint64(binary.LittleEndian.Uint32(super[at:])) }
	size, err := f.Seek(0, io.SeekEnd)
	return field(countHigh)<<32 | field(countLow), uint64(size) >> (10 + field(logBlockSize)), err
}
