package pid1

import (
	"fmt"
	"math"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// From linux/fsmap.h.
const (
	getFSMap     = 0xc0c0583b // FS_IOC_GETFSMAP
	specialOwner = 0x10       // FMR_OF_SPECIAL_OWNER
	ownerFree    = 1          // FMR_OWN_FREE
)

type fsmapRecord struct {
	device, flags                   uint32
	physical, owner, offset, length uint64
	_                               [3]uint64
}

type fsmapHead struct {
	_, _, count, entries uint32
	_                    [6]uint64
	low, high            fsmapRecord
}

// fsmap is used again and again, because each fresh page of the agent's is one
// more for a snapshot to store.
var fsmap struct {
	sync.Mutex
	query struct {
		fsmapHead
		records [guestproto.MaxExtents]fsmapRecord
	}
}

// Free lists what is free of a disk or of the memory.
func (m *Machine) Free(req guestproto.FreeRequest) (guestproto.FreeResult, error) {
	disks := m.mounted()
	switch {
	case req.From < 0 || req.To <= req.From:
		return guestproto.FreeResult{}, guestproto.Errorf(guestproto.CodeInvalid, "the bytes from %d to %d are no part of a disk", req.From, req.To)
	case req.Disk == guestproto.Memory:
		return m.memory.free(req)
	case req.Disk < 0 || req.Disk >= len(disks) || disks[req.Disk] == nil:
		return guestproto.FreeResult{}, guestproto.Errorf(guestproto.CodeNotFound, "disk %d is not mounted", req.Disk)
	}
	d := disks[req.Disk]
	if req.First {
		d.mu.Lock()
		d.looked = new(d.drift)
		d.mu.Unlock()
	}
	result, err := d.free(req.From, req.To)
	if err != nil {
		return result, fmt.Errorf("list the free blocks of %s: %w", d.path, err)
	}
	return result, nil
}

// free asks ext4's allocator, which counts a block as free only once the
// journal has committed its release. So no crash can bring its content back.
func (d *disk) free(from, to int64) (result guestproto.FreeResult, err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(d.forSurvey.Fd()), &stat); err != nil {
		return result, err
	}
	fsmap.Lock()
	defer fsmap.Unlock()
	q, device := &fsmap.query, uint32(stat.Dev)
	q.fsmapHead = fsmapHead{
		count: uint32(len(q.records)),
		low:   fsmapRecord{device: device, physical: uint64(from)},
		high:  fsmapRecord{device: device, physical: uint64(to - 1), flags: math.MaxUint32, owner: math.MaxUint64, offset: math.MaxUint64},
	}
	if err := ioctl(d.forSurvey, getFSMap, unsafe.Pointer(q)); err != nil {
		return result, err
	}
	end := from
	for _, r := range q.records[:q.entries] {
		e := guestproto.Extent{From: max(int64(r.physical), end), To: min(int64(r.physical+r.length), to)}
		if r.flags&specialOwner != 0 && r.owner == ownerFree && e.From < e.To {
			result.Free, end = append(result.Free, e), e.To
		}
	}
	if result.Next = to; q.entries == q.count && end > from {
		result.Next = end
	}
	return result, nil
}
