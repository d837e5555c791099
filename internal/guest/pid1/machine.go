package pid1

import (
	"fmt"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Machine is a booted guest. It keeps its files open, so commands that remove
// or cover their paths do not disable it.
type Machine struct {
	random *os.File
	memory *memory

	mu sync.Mutex
	// disks holds the root and the volumes that are mounted, by number.
	disks [1 + guestproto.MaxVolumes]*disk
}

func openMachine() (*Machine, error) {
	root, err := openDisk(findDisk(0), "/")
	if err != nil {
		return nil, err
	}
	random, err := os.Open("/dev/urandom")
	if err != nil {
		return nil, err
	}
	m := &Machine{random: random, memory: openMemory()}
	m.disks[0] = root
	return m, nil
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
