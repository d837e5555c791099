package tools

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
)

// An initrd with tools begins with a cpio entry that holds e2fsck, or nothing.
// The entry is of no file type, so the kernel skips it: an ordinary boot spends
// no time on unpacking it, and no copy stays in the memory that snapshots store.
const (
	// HeaderSize is how many bytes of an initrd [Offered] needs.
	HeaderSize = 128

	entryName = "sandstate-tools-1\x00"
	sizeAt    = 54 // in a newc header, as 8 hex digits
)

func header(size int64) string {
	return fmt.Sprintf("070701%048d%08X%032d%08X%08d%s", 0, size, 0, len(entryName), 0, entryName)
}

// Entry returns the start of an initrd with tools. fsck is a static e2fsck, or empty.
func Entry(fsck []byte) []byte {
	entry := append([]byte(header(int64(len(fsck)))), fsck...)
	return append(entry, make([]byte, -len(entry)&3)...)
}

// Offered reports whether an initrd that begins with head has tools.
func Offered(head []byte) bool {
	_, ok := fsckSize(head)
	return ok
}

func fsckSize(head []byte) (int64, bool) {
	if len(head) < HeaderSize {
		return 0, false
	}
	size, err := strconv.ParseUint(string(head[sizeAt:][:8]), 16, 32)
	return int64(size), err == nil && string(head[:HeaderSize]) == header(int64(size))
}

// Install readies the initramfs for the tools, if disk holds an initrd with them.
func Install(disk string) (installed bool, err error) {
	in, err := os.Open(disk)
	if err != nil {
		return false, err
	}
	defer func() { _ = in.Close() }()
	head := make([]byte, HeaderSize)
	if _, err := io.ReadFull(in, head); err != nil {
		return false, err
	}
	if !Offered(head) {
		return false, nil
	}
	// There e2fsck looks whether a device is mounted.
	if err := errors.Join(os.MkdirAll("/etc", 0o755), os.Symlink("/proc/mounts", "/etc/mtab")); err != nil {
		return false, err
	}
	size, _ := fsckSize(head)
	if size == 0 {
		return true, nil
	}
	out, err := os.OpenFile(fsckPath, os.O_WRONLY|os.O_CREATE, 0o755)
	if err != nil {
		return false, err
	}
	_, err = io.CopyN(out, in, size)
	return true, errors.Join(err, out.Close())
}
