package hostagent

import (
	"cmp"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// Config describes a host agent. Conn, Name and Dir are required.
type Config struct {
	// Conn should reconnect without limit.
	Conn *nats.Conn
	Name string
	// Dir holds the cache and what guests have written since their last
	// snapshot. Deleting it while no agent runs loses nothing acknowledged.
	Dir string
	// VMM is "firecracker", "qemu" or "auto", the default, which is the first
	// of those that works here.
	VMM string
	// Accel is "kvm", "tcg" for QEMU's emulation, or "auto", the default, which
	// is KVM if a trial boot succeeds.
	Accel string
	// NoJail runs VMMs as this user even if that is root.
	NoJail bool
	// Lease is how long the host may be silent before others take its
	// sandboxes. The default is 10 s.
	Lease time.Duration
	// CheckpointInterval is the most time between the snapshots of a running
	// sandbox. The default is 30 s.
	CheckpointInterval time.Duration
	// CollectInterval is the least time between automatic collections of garbage.
	// The default is a minute.
	CollectInterval time.Duration
	// CollectGrace is how long a collection waits for work that may have been
	// abandoned, such as an upload that no event names yet. The default is an hour.
	CollectGrace time.Duration
	// Memory is the total that guests may have. The default is four fifths of
	// the machine's.
	Memory schemas.Size
	// KeepFrozen is how long the VM of a paused sandbox is kept for a quick resume,
	// unless its memory is needed sooner. The default is a minute.
	KeepFrozen time.Duration
	// CacheSize bounds the cache of layers. The default is 10 GiB.
	CacheSize schemas.Size
	Network   Network
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Ready, if set, is called once, when the host serves commands.
	Ready func()
}

// The values of Config.VMM and Config.Accel.
const (
	auto           = "auto"
	vmmFirecracker = "firecracker"
	vmmQEMU        = "qemu"
	accelKVM       = "kvm"
	accelTCG       = "tcg"
)

// shortest bounds the lease and the other periods from below.
const shortest = 500 * time.Millisecond

// complete checks c and fills in its defaults.
func (c *Config) complete() error {
	if c.Memory == 0 {
		var info unix.Sysinfo_t
		if err := unix.Sysinfo(&info); err != nil {
			return err
		}
		c.Memory = schemas.Size(info.Totalram*uint64(info.Unit)/5*4) &^ (1<<20 - 1)
	}
	c.VMM, c.Accel = cmp.Or(strings.ToLower(c.VMM), auto), cmp.Or(strings.ToLower(c.Accel), auto)
	c.Lease, c.KeepFrozen = cmp.Or(c.Lease, 10*time.Second), cmp.Or(c.KeepFrozen, time.Minute)
	c.CheckpointInterval = cmp.Or(c.CheckpointInterval, 30*time.Second)
	c.CollectInterval, c.CollectGrace = cmp.Or(c.CollectInterval, time.Minute), cmp.Or(c.CollectGrace, time.Hour)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("host", c.Name)
	switch {
	case c.Conn == nil:
		return schemas.Errorf(schemas.CodeInvalid, "a host needs a NATS connection")
	case c.Dir == "":
		return schemas.Errorf(schemas.CodeInvalid, "a host needs a folder")
	case c.VMM != auto && c.VMM != vmmFirecracker && c.VMM != vmmQEMU:
		return schemas.Errorf(schemas.CodeInvalid, "unknown VMM %.40q: use auto, firecracker or qemu", c.VMM)
	case c.Accel != auto && c.Accel != accelKVM && c.Accel != accelTCG:
		return schemas.Errorf(schemas.CodeInvalid, "unknown accelerator %.40q: use auto, kvm or tcg", c.Accel)
	case c.VMM == vmmFirecracker && c.Accel == accelTCG:
		return schemas.Errorf(schemas.CodeInvalid, "Firecracker runs only on KVM: for emulation use --vmm qemu")
	case c.Lease < shortest:
		return schemas.Errorf(schemas.CodeInvalid, "a lease of %v is too short: the least is %v", c.Lease, shortest)
	case c.CheckpointInterval < shortest:
		return schemas.Errorf(schemas.CodeInvalid, "a checkpoint interval of %v is too short: the least is %v", c.CheckpointInterval, shortest)
	case min(c.CollectInterval, c.CollectGrace) < shortest:
		return schemas.Errorf(schemas.CodeInvalid, "a collection's interval or grace of %v is too short: the least is %v", min(c.CollectInterval, c.CollectGrace), shortest)
	case c.Memory < protocol.MinMemory:
		return schemas.Errorf(schemas.CodeInvalid, "%v of memory holds no guest: the least is %v", c.Memory, schemas.Size(protocol.MinMemory))
	case c.CacheSize < 0:
		return schemas.Errorf(schemas.CodeInvalid, "the cache's size cannot be negative")
	case c.Conn.MaxPayload() > 0 && c.Conn.MaxPayload() < 1<<20:
		return schemas.Errorf(schemas.CodeInvalid, "the NATS server's max_payload is %d bytes, and sandstate needs 1MB", c.Conn.MaxPayload())
	}
	return schemas.CheckName("host", c.Name)
}
