package mount

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// worthASlot is the size of a read that suggests that more of its file will follow.
const worthASlot = 128 << 10

// stamps are on the heap, which aligns them as a direct read needs.
var stamps = sync.Pool{New: func() any { return new([guestproto.StampPage]byte) }}

// window reads files through the disk that has the host's [guestproto.Slot]s.
type window struct {
	device int

	mu    sync.Mutex
	slots []*slot // the one used longest ago first
}

// stretch is the part of a version that fills one slot.
type stretch struct {
	drive       string
	id, version uint64
	offset      int64
}

type slot struct {
	guestproto.Slot
	stretch
	// readers belongs to window.mu. filled is closed once the host has answered.
	readers int
	filled  chan struct{}
}

// openWindow returns nil if it cannot, since the link does too.
func openWindow(path string) *window {
	device, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	w := &window{device: device}
	for i := range guestproto.Slots {
		w.slots = append(w.slots, &slot{Slot: guestproto.Slot{Index: i}})
	}
	return w
}

// take returns the slot that has a stretch or, if claim is set, one that is to get it.
// That is nil if none is free, and must otherwise be given back.
func (w *window) take(want stretch, claim bool) (s *slot, fresh bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.IndexFunc(w.slots, func(s *slot) bool { return s.stretch == want })
	if fresh = i < 0 && claim; fresh {
		i = slices.IndexFunc(w.slots, func(s *slot) bool { return s.readers == 0 })
	}
	if i < 0 {
		return nil, false
	}
	if s = w.slots[i]; fresh {
		s.stretch, s.Stamp, s.filled = want, rand.Uint64()|1, make(chan struct{})
	}
	s.readers++
	w.slots = append(slices.Delete(w.slots, i, i+1), s)
	return s, fresh
}

func (w *window) giveBack(s *slot, good bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.readers--; !good {
		s.stretch = stretch{}
	}
}

// stage is take, which also has the host fill a slot that is claimed.
func (f *FS) stage(w *window, attr guestproto.Attr, offset int64, claim bool) *slot {
	s, fresh := w.take(stretch{f.drive.Name, attr.ID, attr.Version, offset}, claim)
	if fresh { // a failure shows as a missing stamp
		_, _ = f.call(guestproto.DriveCall{Op: guestproto.OpRead, ID: attr.ID, Version: attr.Version, Offset: offset, Length: guestproto.SlotSize, Slot: &s.Slot})
		close(s.filled)
	}
	return s
}

// peek fills the beginning of a buffer from the window, and returns how much of it.
func (f *FS) peek(w *window, attr guestproto.Attr, offset int64, into []byte, claim bool) int {
	const page = guestproto.StampPage
	start := offset &^ (guestproto.SlotSize - 1)
	n := int(min(int64(len(into)), start+guestproto.SlotSize-offset))
	whole := (n + page - 1) &^ (page - 1)
	if whole > cap(into) || (uintptr(offset)|uintptr(unsafe.Pointer(&into[0])))%page != 0 {
		return 0
	}
	s := f.stage(w, attr, start, claim)
	if s == nil {
		return 0
	}
	if next := start + guestproto.SlotSize; claim && next < attr.Size && offset-start < maxRequest {
		go func() {
			if s := f.stage(w, attr, next, true); s != nil {
				w.giveBack(s, true)
			}
		}()
	}
	<-s.filled
	// The stamp is read last, so it shows that the window was the same one throughout.
	stamp := stamps.Get().(*[page]byte)
	defer stamps.Put(stamp)
	got, _ := unix.Pread(w.device, into[:whole], s.Offset()+offset-start)
	stamped, _ := unix.Pread(w.device, stamp[:], s.StampOffset())
	good := got == whole && stamped == page && binary.LittleEndian.Uint64(stamp[:]) == s.Stamp
	if w.giveBack(s, good); !good {
		return 0
	}
	return n
}

// fetch reads a version, and may use into for that.
func (f *FS) fetch(attr guestproto.Attr, offset int64, into []byte) ([]byte, error) {
	into = into[:max(0, min(int64(len(into)), attr.Size-offset))]
	for done := 0; done < len(into); {
		n := 0
		if w := f.window.Load(); w != nil {
			n = f.peek(w, attr, offset+int64(done), into[done:], len(into) >= worthASlot)
		}
		if n == 0 {
			length := min(len(into)-done, guestproto.MaxPiece)
			a, err := f.call(guestproto.DriveCall{Op: guestproto.OpRead, ID: attr.ID, Version: attr.Version, Offset: offset + int64(done), Length: int64(length)})
			if n = copy(into[done:], a.Data); err != nil || n == 0 {
				return into[:done], err
			}
		}
		done += n
	}
	return into, nil
}
