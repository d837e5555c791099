package tools

import (
	"errors"
	"io"
	"strings"

	"golang.org/x/sys/unix"
)

// watchExt4 runs work, and fails if ext4 logs an error meanwhile. The kernel
// leaves a damaged block out of a folder's listing and tells only its log.
func watchExt4(work func() error) error {
	log, err := unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return work() // a kernel may be built without a log
	}
	defer func() { _ = unix.Close(log) }()
	if _, err := unix.Seek(log, 0, io.SeekEnd); err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	record := make([]byte, 8<<10)
	for {
		n, err := unix.Read(log, record)
		if errors.Is(err, unix.EPIPE) {
			continue // the oldest records are gone
		} else if n <= 0 {
			return nil
		}
		line, _, _ := strings.Cut(string(record[:n]), "\n")
		if _, rest, found := strings.Cut(line, ";EXT4-fs error "); found {
			_, what, _ := strings.Cut(rest, ": ") // after the device, which means nothing outside
			return errors.New("the kernel found: " + what)
		}
	}
}
