package schemas

import (
	"encoding/json"
	"strings"
	"time"
)

// Idle is how long a sandbox may be idle before it pauses. JSON gives it as a
// [Duration] or as "never".
type Idle Duration

// Standby is how long a sandbox stays paused before it is stopped. JSON gives it
// as a [Duration] or as "forever".
type Standby Duration

// The values that turn a timer off.
const (
	IdleNever      Idle    = -1
	StandbyForever Standby = -1
)

// ParseIdle reads a duration of at least a second, or "never".
func ParseIdle(text string) (Idle, error) { return parseTimer[Idle](text, "never") }

// ParseStandby reads a duration of at least a second, or "forever".
func ParseStandby(text string) (Standby, error) { return parseTimer[Standby](text, "forever") }

// parseTimer refuses zero, which some would take for at once and some for never.
func parseTimer[T ~int64](text, off string) (T, error) {
	switch tidy(text) {
	case "never", "forever":
		return -1, nil
	}
	d, err := ParseDuration(text)
	if err != nil || time.Duration(d) < time.Second {
		return 0, Errorf(CodeInvalid, "%.40q is neither %s nor a duration of at least 1s, such as 90s, 5m or 7d", text, off)
	}
	return T(d), nil
}

func timerString(d Duration, off string) string {
	if d <= 0 {
		return off
	}
	return d.String()
}

func (i Idle) String() string { return timerString(Duration(i), "never") }

// MarshalJSON implements [json.Marshaler].
func (i Idle) MarshalJSON() ([]byte, error) { return json.Marshal(i.String()) }

// UnmarshalJSON implements [json.Unmarshaler].
func (i *Idle) UnmarshalJSON(data []byte) error { return unmarshalUnit(data, i, ParseIdle) }

func (s Standby) String() string { return timerString(Duration(s), "forever") }

// MarshalJSON implements [json.Marshaler].
func (s Standby) MarshalJSON() ([]byte, error) { return json.Marshal(s.String()) }

// UnmarshalJSON implements [json.Unmarshaler].
func (s *Standby) UnmarshalJSON(data []byte) error { return unmarshalUnit(data, s, ParseStandby) }

// Egress says where a guest may connect: [EgressNone], [EgressOpen], or entries
// joined by commas. JSON gives it as a string, and also accepts a list.
type Egress string

const (
	// EgressNone allows nothing.
	EgressNone Egress = "none"
	// EgressOpen allows every public address. It may also be an entry of a list.
	EgressOpen Egress = "open"
)

// UnmarshalJSON implements [json.Unmarshaler]. An empty list allows nothing. An
// empty string is refused, since it would pass for the default, which is open.
func (e *Egress) UnmarshalJSON(data []byte) error {
	var entries []string
	if string(data) != `""` && json.Unmarshal(data, (*string)(e)) == nil {
		return nil
	} else if json.Unmarshal(data, &entries) != nil {
		return Errorf(CodeInvalid, `egress must be "open", "none" or a list of names and CIDRs`)
	}
	if *e = Egress(strings.Join(entries, ",")); *e == "" {
		*e = EgressNone
	}
	return nil
}

// SetRequest changes what it names, and nothing else. It wakes nothing.
type SetRequest struct {
	CPUs         int               `json:"cpus,omitempty" jsonschema:"only while it is stopped"`
	Memory       Size              `json:"memory,omitempty" jsonschema:"only while it is stopped"`
	Disk         Size              `json:"disk,omitempty" jsonschema:"only while it is stopped, and never smaller"`
	Env          map[string]string `json:"env,omitempty" jsonschema:"added, for commands that start afterwards"`
	RemoveEnv    []string          `json:"remove_env,omitempty"`
	Labels       map[string]string `json:"labels,omitempty" jsonschema:"added"`
	RemoveLabels []string          `json:"remove_labels,omitempty"`
	Drives       []DriveMount      `json:"drives,omitempty" jsonschema:"added or moved, at once"`
	RemoveDrives []string          `json:"remove_drives,omitempty"`
	Stores       []string          `json:"stores,omitempty" jsonschema:"added, at once"`
	RemoveStores []string          `json:"remove_stores,omitempty"`
	Durability   Durability        `json:"durability,omitempty" jsonschema:"step or interval"`
	Idle         Idle              `json:"idle,omitempty" jsonschema:"a duration, or never"`
	Standby      Standby           `json:"standby,omitempty" jsonschema:"a duration, or forever"`
	Egress       Egress            `json:"egress,omitempty" jsonschema:"replaces the policy, and ends the connections that it no longer allows"`
}

// HoldRequest wakes a sandbox and keeps it from pausing for idleness.
type HoldRequest struct {
	For     Duration `json:"for,omitempty" jsonschema:"from now; a hold that ends later stays as it is"`
	Release bool     `json:"release,omitempty" jsonschema:"instead of for: end the hold, and wake nothing"`
}

// Shape is the size of a sandbox's machine. Memory restores only into the shape
// that it was saved from.
type Shape struct {
	CPUs   int  `json:"cpus"`
	Memory Size `json:"memory"`
	Disk   Size `json:"disk"`
}
