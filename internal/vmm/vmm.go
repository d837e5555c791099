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

// KernelArgs suit a guest on any hypervisor. They make a panic end the VMM, and
// keep the kernel from touching memory that a snapshot would then have to
// store: huge pages, bounce buffers and watchdogs.
const KernelArgs = "panic=-1 cryptomgr.notests random.trust_cpu=on transparent_hugepage=never swiotlb=noforce " +
	"nowatchdog audit=0 rcupdate.rcu_cpu_stall_suppress=1"

// Config describes one virtual machine. A driver that confines its VMM may make
// that VMM's user the owner of Memory and Disks, and needs the other files to
// be readable by anyone who can reach them.
type Config struct {
	// Dir is an empty folder with a short path, for sockets and logs.
	Dir  string
	CPUs int
	// MemorySize is the guest's RAM in bytes, a whole number of MiB.
	MemorySize int64
	// Memory is a writable file of MemorySize bytes: zeros for a boot, the
	// saved RAM for a restore.
	Memory string
	// SavedMemory, which a restore may have, is a file that holds what Memory
	// holds at the start, and never changes. Many machines may be given the
	// same one: see Driver.SharesMemory.
	SavedMemory string
	// Disks are raw images. The first is the root disk. The guest must be able to
	// tell which is which: by the serial sandstate-<index>, or else by their order.
	Disks []string
	// Kernel and Initrd are needed for a boot. A restore never reads them.
	Kernel, Initrd string
	// State, if set, is what Machine.Save returned, and makes this a restore.
	State []byte
}

// Check refuses what no driver can start. socket is the path of the longest
// socket that the driver will make in Dir.
func (c Config) Check(socket string) error {
	const maxSocketPath = 107
	switch {
	case c.CPUs < 1:
		return schemas.Errorf(schemas.CodeInvalid, "a machine needs at least one CPU")
	case c.MemorySize <= 0 || c.MemorySize%(1<<20) != 0:
		return schemas.Errorf(schemas.CodeInvalid, "memory must be a whole number of MiB, not %d bytes", c.MemorySize)
	case c.Dir == "" || c.Memory == "":
		return schemas.Errorf(schemas.CodeInvalid, "a machine needs a folder and a memory file")
	case len(c.State) == 0 && (c.Kernel == "" || c.Initrd == ""):
		return schemas.Errorf(schemas.CodeInvalid, "a boot needs a kernel and an initrd")
	case len(socket) > maxSocketPath:
		return schemas.Errorf(schemas.CodeInvalid, "the path %s is too long for a socket: use a folder with a shorter path", socket)
	}
	return nil
}

// Driver starts machines on one hypervisor.
type Driver interface {
	Platform() schemas.Platform
	// SharesMemory reports whether machines that are given one SavedMemory
	// share the pages that they have not changed. If not, it is ignored.
	SharesMemory() bool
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
	// and a new one may begin with the remains of an earlier one. Dial may wait
	// until the machine runs and its agent listens.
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
