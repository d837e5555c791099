// Package tunnel is the guest's end of its network: it moves batches of packets
// through a tun device. The kernel's queue is the only one, and nothing runs
// while there is no traffic.
package tunnel

import (
	"bytes"
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Tunnel is safe for concurrent use.
type Tunnel struct {
	device *os.File
	local  netip.Addr
	// used is false only if there can be no connection through the device.
	used atomic.Bool

	reading sync.Mutex
	buf     []byte
}

// New takes over a device that does not block, whose address is local.
func New(device *os.File, local netip.Addr) *Tunnel {
	return &Tunnel{device: device, local: local, buf: make([]byte, guestproto.MaxPacket)}
}

// Close removes the device.
func (t *Tunnel) Close() error { return t.device.Close() }

// Out waits for a packet, and returns it with those that are queued behind it.
func (t *Tunnel) Out(ctx context.Context) (batch guestproto.Packets, err error) {
	t.reading.Lock()
	defer t.reading.Unlock()
	raw, err := t.device.SyscallConn()
	if err != nil {
		return batch, err
	}
	cut := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = t.device.SetReadDeadline(time.Unix(1, 0))
		close(cut)
	})
	defer func() {
		if !stop() {
			<-cut
			_ = t.device.SetReadDeadline(time.Time{})
		}
	}()
	var readErr error
	err = raw.Read(func(fd uintptr) bool {
		batch.Packets, readErr = t.drain(int(fd))
		return len(batch.Packets) > 0 || !errors.Is(readErr, syscall.EAGAIN)
	})
	if len(batch.Packets) > 0 {
		t.used.Store(true)
	} else if err == nil {
		err = os.NewSyscallError("read the network device", readErr)
	}
	return batch, err
}

func (t *Tunnel) drain(fd int) (packets [][]byte, _ error) {
	for size := 0; size < guestproto.FullBatch && len(packets) < guestproto.MaxPackets; {
		n, err := syscall.Read(fd, t.buf)
		if err == syscall.EINTR {
			continue
		} else if err != nil {
			return packets, err
		}
		packets, size = append(packets, bytes.Clone(t.buf[:n])), size+n
	}
	return packets, nil
}

// In hands packets to the kernel. One that it refuses is lost, as on any network.
func (t *Tunnel) In(batch guestproto.Packets) {
	for _, packet := range batch.Packets {
		_, _ = t.device.Write(packet)
	}
}
