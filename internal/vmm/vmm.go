// Package vmm is the interface between the host agent and a hypervisor.
//
// A driver sees guest memory and disks as files, and knows nothing of layers
// or NATS. It sets no deadlines of its own, because a host that cannot renew
// its lease suspends its VMMs for as long as that lasts: every wait ends with
// its context or with the VMM's exit.
package vmm

import (
	"context"
	"net"

	"github.com/sandstate/sandstate/schemas"
)

// Config describes one virtual machine.
type Config struct {
	// Dir is an empty folder with a short path, for sockets and logs.
	Dir  string
	CPUs int
	// MemorySize is the guest's RAM in bytes, a whole number of MiB.
	MemorySize int64
	// Memory is a writable file of MemorySize bytes: zeros for a boot, the
	// saved RAM for a restore.
	Memory string
	// Disks are raw images. The first is the root disk.
	Disks []string
	// Kernel and Initrd are needed for a boot. A restore never reads them.
	Kernel, Initrd string
	// State, if set, is what Machine.Save returned, and makes this a restore.
	State []byte
}

// Driver starts machines on one hypervisor.
type Driver interface {
	Platform() schemas.Platform
	// Start returns a frozen machine that has not run yet. ctx bounds the
	// start alone. The VMM dies with this process.
	Start(ctx context.Context, cfg Config) (Machine, error)
}

// Machine is one VMM process. Freeze, Save and Thaw are called by one
// goroutine at a time; the other methods by any.
type Machine interface {
	// Freeze stops the CPUs and finishes the I/O in flight. Freezing a frozen
	// machine succeeds.
	Freeze(ctx context.Context) error
	// Save returns a frozen machine's device state. By then every change to
	// RAM has been written to Config.Memory and every finished disk write to
	// its file, though the host's page cache may still hold them. Save may
	// break the guest channel. After an error the next Save is still whole.
	Save(ctx context.Context) ([]byte, error)
	// Thaw lets the machine run. Thawing a running machine succeeds.
	Thaw(ctx context.Context) error
	// Dial opens the channel to the guest agent. Only one is open at a time,
	// and a new one may begin with the remains of an earlier one.
	Dial(ctx context.Context) (net.Conn, error)
	// Suspend stops the whole process by signal. Unlike Freeze it never waits
	// on I/O. Continue undoes it.
	Suspend()
	Continue()
	// Kill ends the process without waiting for it.
	Kill()
	// Done is closed once the process has exited. Err then says why, with the
	// last lines of the VMM's and the console's output.
	Done() <-chan struct{}
	Err() error
}
