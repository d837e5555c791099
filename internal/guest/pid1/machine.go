package pid1

import (
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Machine is a booted guest. It keeps its files open, so commands that remove
// or cover their paths do not disable it.
type Machine struct {
	root, random *os.File
}

func openMachine() (*Machine, error) {
	root, err := os.Open("/")
	if err != nil {
		return nil, err
	}
	random, err := os.Open("/dev/urandom")
	if err != nil {
		return nil, err
	}
	return &Machine{root: root, random: random}, nil
}

// SetClock sets the wall clock. The monotonic clock, and so every timeout, is
// unaffected.
func (m *Machine) SetClock(now time.Time) error {
	return os.NewSyscallError("set the clock", unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now.UnixNano()))))
}

// Reseed makes guests restored from one snapshot draw different numbers.
func (m *Machine) Reseed(entropy []byte) error {
	var info struct { // struct rand_pool_info
		bits, size int32
		data       [256]byte
	}
	info.size = int32(copy(info.data[:], entropy))
	info.bits = 8 * info.size
	if err := ioctl(m.random, unix.RNDADDENTROPY, unsafe.Pointer(&info)); err != nil {
		return fmt.Errorf("add entropy: %w", err)
	}
	return os.NewSyscallError("reseed the kernel's generator", ioctl(m.random, unix.RNDRESEEDCRNG, nil))
}

// Sync uses syncfs, which unlike sync reports a failed write.
func (m *Machine) Sync() error {
	return os.NewSyscallError("sync the root disk", unix.Syncfs(int(m.root.Fd())))
}
