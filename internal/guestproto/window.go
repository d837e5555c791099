package guestproto

// A window is a disk through which a host hands a guest large reads of drives, at far
// less cost than through the link. It has slots, and after them a page for the stamp of
// each. No snapshot holds it: a restored guest finds zeros, and so no stamp of its own.
const (
	Slots      = 8
	SlotSize   = 4 << 20
	StampPage  = 4096
	WindowSize = Slots * (SlotSize + StampPage)
)

// Slot asks that a read go to the window. Its stamp is written last, in 8 little-endian bytes.
type Slot struct {
	Index int    `msgpack:"index"`
	Stamp uint64 `msgpack:"stamp"`
}

// Offset returns where in the window the slot begins.
func (s Slot) Offset() int64 { return int64(s.Index) * SlotSize }

// StampOffset returns where its stamp is.
func (s Slot) StampOffset() int64 { return Slots*SlotSize + int64(s.Index)*StampPage }
