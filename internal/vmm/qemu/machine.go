package qemu

import (
	"context"
	"fmt"
	"net"
	"sync"

	"github.com/sandstate/sandstate/internal/vmm/process"
)

// machine implements vmm.Machine.
type machine struct {
	*process.Process
	monitor *monitor
	// loaded receives the outcome of an incoming migration.
	loaded chan string

	// saved is the device state, for as long as the guest has not run since.
	// Only the operation in progress uses it.
	saved []byte

	channelPath string
	channelMu   sync.Mutex
	channel     net.Conn
}

func newMachine(proc *process.Process, mon *monitor, channelPath string) *machine {
	m := &machine{Process: proc, monitor: mon, loaded: make(chan string, 1), channelPath: channelPath}
	go mon.read(m.watch)
	return m
}

func (m *machine) watch(event message) {
	switch data := event.Data; {
	case event.Event == "MIGRATION" && (data.Status == "completed" || data.Status == "failed"):
		select {
		case m.loaded <- data.Status:
		default:
		}
	case event.Event == "BLOCK_IO_ERROR":
		// A guest that saw the error would damage its file system, and the next
		// snapshot would keep the damage. The last snapshot is still good.
		m.Abort(fmt.Errorf("a %s of %s failed: %s", data.Operation, data.Device, data.Reason))
	}
}

func (m *machine) Freeze(ctx context.Context) error {
	return m.Do(ctx, func() error { return m.monitor.call("stop", nil, nil) })
}

func (m *machine) Thaw(ctx context.Context) error {
	return m.Do(ctx, func() error {
		m.saved = nil
		return m.monitor.call("cont", nil, nil)
	})
}

// Dial closes the connection before it, since QEMU accepts one at a time.
func (m *machine) Dial(ctx context.Context) (net.Conn, error) {
	m.channelMu.Lock()
	defer m.channelMu.Unlock()
	if m.channel != nil {
		_ = m.channel.Close()
	}
	if err := m.Err(); err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", m.channelPath)
	m.channel = conn
	return conn, err
}
