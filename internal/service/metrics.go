package service

import (
	"cmp"
	"time"

	"github.com/sandstate/sandstate/internal/monitor"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

func outcome(err error) string { return cmp.Or(string(schemas.CodeOf(err)), "ok") }

// observe counts a command once, on the host that took it from its caller.
func (c *command) observe(err error) {
	if c.forwarded {
		return
	}
	v, known := protocol.Lookup(c.address.Kind, c.verb)
	if !known {
		v.Kind, v.Name = "unknown", "unknown"
	}
	monitor.Commands.WithLabelValues(v.Kind, v.Name, outcome(err)).Inc()
	monitor.CommandSeconds.WithLabelValues(v.Kind, v.Name).Observe(time.Since(c.received).Seconds())
}
