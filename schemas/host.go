package schemas

import "time"

// Platform says what a host runs guests with. Saved memory loads only where
// the platform is the same but for Version; disks need only the same Arch.
type Platform struct {
	Arch    string `json:"arch" jsonschema:"amd64 or arm64"`
	VMM     string `json:"vmm"`
	Version string `json:"version" jsonschema:"the VMM's release"`
	Format  string `json:"format" jsonschema:"the format of the VMM's saved device state"`
	Accel   string `json:"accel" jsonschema:"kvm, or tcg for emulation"`
	CPU     string `json:"cpu" jsonschema:"the CPU model that guests see"`
}

// Host is a host agent, as its lease describes it.
type Host struct {
	Name        string    `json:"name"`
	Incarnation string    `json:"incarnation" jsonschema:"identifies one run of the agent"`
	State       string    `json:"state" jsonschema:"alive, stopping, left or dead"`
	Drained     bool      `json:"drained,omitempty" jsonschema:"it takes no sandboxes"`
	Platform    Platform  `json:"platform"`
	CPUs        int       `json:"cpus" jsonschema:"the most CPUs that one sandbox may have"`
	Memory      Size      `json:"memory" jsonschema:"bytes of guest memory on offer"`
	MemoryUsed  Size      `json:"memory_used"`
	Sandboxes   int       `json:"sandboxes" jsonschema:"how many it has claimed"`
	StartedAt   time.Time `json:"started_at"`
	RenewedAt   time.Time `json:"renewed_at"`
}

// The values of Host.State.
const (
	HostAlive    = "alive"
	HostStopping = "stopping"
	HostLeft     = "left"
	HostDead     = "dead"
)

// HostList is the reply to a list of hosts.
type HostList struct {
	Hosts []Host `json:"hosts"`
}

// The verbs that decide where sandboxes run.
const (
	VerbMove    = "move"
	VerbDrain   = "drain"
	VerbUndrain = "undrain"
)

// MoveRequest has a sandbox carry on on another host. One at rest is started there.
type MoveRequest struct {
	Host string `json:"host"`
}

// Drain is the reply to a drain or an undrain.
type Drain struct {
	Host    string   `json:"host"`
	Drained bool     `json:"drained"`
	Moved   []string `json:"moved,omitempty" jsonschema:"as NAMESPACE.NAME, the sandboxes that now run elsewhere"`
	Paused  []string `json:"paused,omitempty" jsonschema:"those that no other host could take"`
}

// The types of a host's events.
const (
	EventDrained   = "drained"
	EventUndrained = "undrained"
)

// HostEvent is the data of a host's events, which are in [SystemNamespace].
type HostEvent struct {
	Drained bool   `json:"drained"`
	Detail  string `json:"detail,omitempty" jsonschema:"the damage that a reset gets past"`
	Key     *Key   `json:"key,omitempty"`
}
