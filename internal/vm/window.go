package vm

import (
	"context"
	"encoding/binary"
	"os"
	"sync"
	"syscall"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// window is the file behind a guest's [guestproto.Slot]s. The guest can write to it too,
// so the host never reads it.
type window struct {
	file *os.File
	// filling also bounds the memory that one guest's large reads take.
	filling sync.Mutex
}

func openWindow(path string) (*window, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	w := &window{file: file}
	if err := file.Truncate(guestproto.WindowSize); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

func (w *window) close() {
	if w != nil {
		_, _ = w.file.Close(), os.Remove(w.file.Name())
	}
}

// Window returns the number of the guest's disk that is one, or zero.
func (v *VM) Window() int {
	if v.window == nil {
		return 0
	}
	return 1 + len(v.source.Volumes)
}

// Stage answers a read that is to go to a slot. It may be used by any goroutine. Nothing
// is written once ctx has ended, since the guest may then have moved on to another run.
func (v *VM) Stage(ctx context.Context, slot guestproto.Slot, read func() guestproto.DriveReply) guestproto.DriveReply {
	w := v.window
	if w == nil || slot.Index < 0 || slot.Index >= guestproto.Slots {
		return guestproto.DriveReply{Errno: uint32(syscall.EINVAL)}
	}
	w.filling.Lock()
	defer w.filling.Unlock()
	reply := read()
	if reply.Errno != 0 || ctx.Err() != nil {
		return reply
	}
	_, err := w.file.WriteAt(reply.Data, slot.Offset())
	if err == nil {
		_, err = w.file.WriteAt(binary.LittleEndian.AppendUint64(nil, slot.Stamp), slot.StampOffset())
	}
	if reply.Data = nil; err != nil {
		reply.Errno = uint32(syscall.ENOSPC) // the guest falls back on the link
	}
	return reply
}
