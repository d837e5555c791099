package guestproto

import (
	"fmt"
	"path"
	"slices"
)

// CheckVolumes returns an *[Error] unless paths suit Init.Volumes.
func CheckVolumes(paths []string) error {
	if len(paths) > MaxVolumes {
		return Errorf(CodeInvalid, "a guest mounts at most %d volumes, not %d", MaxVolumes, len(paths))
	}
	for i, p := range paths {
		if !path.IsAbs(p) || path.Clean(p) != p || p == "/" {
			return Errorf(CodeInvalid, "cannot mount a volume on %q: it must be a clean, absolute path below /", p)
		} else if slices.Contains(paths[:i], p) {
			return Errorf(CodeInvalid, "two volumes cannot both be mounted on %s", p)
		}
	}
	return nil
}

// Memory stands for the guest's RAM among the numbers of its disks. Its bytes
// are those of the VMM's memory file: the banks of RAM, end to end.
const Memory = 31

// Survey says where a trim may find something.
type Survey struct {
	// Due has bit n set if disk n may have freed much since a [FreeRequest]
	// last began a pass over it. Disk 0 is the root.
	Due uint32 `msgpack:"due,omitempty"`
}

// MaxExtents is the most extents in a [FreeResult].
const MaxExtents = 2048

// Extent is the bytes [From, To) of a disk.
type Extent struct {
	From int64 `msgpack:"from"`
	To   int64 `msgpack:"to"`
}

// FreeRequest asks which of the bytes [From, To) of a disk are free. It changes
// nothing on the disk, and holds up no writer.
type FreeRequest struct {
	Disk int   `msgpack:"disk"`
	From int64 `msgpack:"from"`
	To   int64 `msgpack:"to"`
	// Size is that of the whole file. It tells the layout of [Memory].
	Size int64 `msgpack:"size,omitempty"`
	// First begins a pass over the disk, which answers the latest [Survey].
	First bool `msgpack:"first,omitempty"`
}

// FreeResult lists, in order, extents before Next. Each was free at some moment
// after the request arrived, and may be in use again by now.
type FreeResult struct {
	Free []Extent `msgpack:"free,omitempty"`
	// Next is where to ask again, or the request's To.
	Next int64 `msgpack:"next"`
}

// Validate checks that r answers req.
func (r FreeResult) Validate(req FreeRequest) error {
	if r.Next <= req.From || r.Next > req.To {
		return fmt.Errorf("it ends at %d, outside the request", r.Next)
	} else if len(r.Free) > MaxExtents {
		return fmt.Errorf("%d extents", len(r.Free))
	}
	end := req.From
	for i, e := range r.Free {
		if e.From < end || e.To <= e.From || e.To > r.Next {
			return fmt.Errorf("extent %d is out of order", i)
		}
		end = e.To
	}
	return nil
}

// VolumeFolder is the part of a volume's filesystem that commands see. Beside it
// lies lost+found, which e2fsck demands and initdb refuses.
const VolumeFolder = "files"
