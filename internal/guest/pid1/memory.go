package pid1

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

const (
	// dueFreed is how far free memory may rise before a trim is due.
	dueFreed = 16 << 20
	// buddy is KPF_BUDDY, the flag of a page that the kernel's allocator holds.
	buddy = 1 << 10
	// flagBatch is how many pages are looked at in one go.
	flagBatch = 1024
)

// memory is the guest's RAM.
type memory struct {
	flags *os.File // /proc/kpageflags, or nil if the kernel has none
	iomem string

	mu sync.Mutex
	// least is the least memory that was seen to be free since a pass began.
	least int64
}

func openMemory() *memory {
	flags, _ := os.Open("/proc/kpageflags")
	iomem, _ := os.ReadFile("/proc/iomem")
	return &memory{flags: flags, iomem: string(iomem), least: freeMemory()}
}

func freeMemory() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // fails only for a bad address
	return int64(info.Freeram) * int64(info.Unit)
}

// due reports whether a trim is.
func (m *memory) due() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := freeMemory()
	m.least = min(m.least, now)
	return now-m.least >= dueFreed
}

// free lists free pages by their place in the memory file. It lists none unless
// it is sure of that place.
func (m *memory) free(req guestproto.FreeRequest) (guestproto.FreeResult, error) {
	if req.First {
		m.mu.Lock()
		m.least = freeMemory()
		m.mu.Unlock()
	}
	for _, b := range banks(m.iomem, req.Size) {
		if m.flags != nil && b.offset <= req.From && req.From < b.offset+b.size {
			return m.scan(req.From, min(req.To, b.offset+b.size), b.address-b.offset)
		}
	}
	return guestproto.FreeResult{Next: req.To}, nil
}

// scan looks at the bytes [from, to) of the file, which lie shift higher in RAM.
func (m *memory) scan(from, to, shift int64) (guestproto.FreeResult, error) {
	pageSize := int64(os.Getpagesize())
	result := guestproto.FreeResult{Next: to}
	// The kernel reads the flags without a lock, and in a rare race can call a
	// page free that is not. So a page has to be free twice.
	var looks [2][flagBatch]uint64
	for at := (from + pageSize - 1) / pageSize * pageSize; at+pageSize <= to; {
		count := min(flagBatch, (to-at)/pageSize)
		for i := range looks {
			clear(looks[i][:]) // RAM that the firmware keeps may lie past the end
			raw := unsafe.Slice((*byte)(unsafe.Pointer(&looks[i])), count*8)
			if _, err := unix.Pread(int(m.flags.Fd()), raw, (at+shift)/pageSize*8); err != nil {
				return result, fmt.Errorf("list the free memory: %w", err)
			}
		}
		for i := range count {
			switch n := len(result.Free); {
			case looks[0][i]&looks[1][i]&buddy == 0:
			case n > 0 && result.Free[n-1].To == at:
				result.Free[n-1].To += pageSize
			case n == guestproto.MaxExtents:
				result.Next = at
				return result, nil
			default:
				result.Free = append(result.Free, guestproto.Extent{From: at, To: at + pageSize})
			}
			at += pageSize
		}
	}
	return result, nil
}

// bank is size bytes of RAM at an address, and at an offset in the memory file.
type bank struct{ address, offset, size int64 }

// banks finds the layout of a memory file in the text of /proc/iomem. Machines
// have one bank at a whole GiB or, on x86, a second at 4 GiB. For anything that
// does not add up to size in one of those ways it returns none.
func banks(iomem string, size int64) []bank {
	const (
		gib = 1 << 30
		// firmware is the most that may be missing from the top of the first bank.
		firmware = 8 << 20
	)
	var ram []guestproto.Extent
	for line := range strings.Lines(iomem) {
		var first, last int64
		if _, err := fmt.Sscanf(line, "%x-%x : System RAM", &first, &last); err == nil && line[0] != ' ' {
			ram = append(ram, guestproto.Extent{From: first, To: last + 1})
		}
	}
	if len(ram) == 0 {
		return nil
	}
	base, top := ram[0].From&^(gib-1), ram[len(ram)-1]
	endsAt := func(r guestproto.Extent, end int64) bool { return end-firmware < r.To && r.To <= end }
	if endsAt(top, base+size) {
		return []bank{{base, 0, size}}
	}
	low := size - (top.To - top.From)
	if base == 0 && top.From == 4*gib && len(ram) > 1 && low%(gib/4) == 0 && endsAt(ram[len(ram)-2], low) {
		return []bank{{0, 0, low}, {top.From, low, size - low}}
	}
	return nil
}
