package hostagent

import (
	"cmp"
	"log/slog"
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
	// VMM is "auto", the default, or "qemu".
	VMM string
	// Accel is "auto", the default, "kvm" or "tcg".
	Accel string
	// Lease is how long the host may be silent before others take its
	// sandboxes. The default is 10 s.
	Lease time.Duration
	// CheckpointInterval is the most time between the snapshots of a running
	// sandbox. The default is 30 s.
	CheckpointInterval time.Duration
	// Memory is the total that guests may have. The default is four fifths of
	// the machine's.
	Memory schemas.Size
	// CacheSize bounds the cache of layers. The default is 10 GiB.
	CacheSize schemas.Size
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Ready, if set, is called once, when the host serves commands.
	Ready func()
}

// shortest bounds the lease and the checkpoint interval from below.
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
	c.Lease = cmp.Or(c.Lease, 10*time.Second)
	c.CheckpointInterval = cmp.Or(c.CheckpointInterval, 30*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("host", c.Name)
	switch {
	case c.Conn == nil:
		return schemas.Errorf(schemas.CodeInvalid, "a host needs a NATS connection")
	case c.Dir == "":
		return schemas.Errorf(schemas.CodeInvalid, "a host needs a folder")
	case c.Lease < shortest:
		return schemas.Errorf(schemas.CodeInvalid, "a lease of %v is too short: the least is %v", c.Lease, shortest)
	case c.CheckpointInterval < shortest:
		return schemas.Errorf(schemas.CodeInvalid, "a checkpoint interval of %v is too short: the least is %v", c.CheckpointInterval, shortest)
	case c.Memory < protocol.MinMemory:
		return schemas.Errorf(schemas.CodeInvalid, "%v of memory holds no guest: the least is %v", c.Memory, schemas.Size(protocol.MinMemory))
	case c.CacheSize < 0:
		return schemas.Errorf(schemas.CodeInvalid, "the cache's size cannot be negative")
	case c.Conn.MaxPayload() > 0 && c.Conn.MaxPayload() < 1<<20:
		return schemas.Errorf(schemas.CodeInvalid, "the NATS server's max_payload is %d bytes, and sandstate needs 1MB", c.Conn.MaxPayload())
	}
	return schemas.CheckName("host", c.Name)
}
