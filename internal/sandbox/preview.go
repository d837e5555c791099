package sandbox

import (
	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// Previews lists the links that may still be good.
type Previews []schemas.PreviewEvent

func (p Previews) apply(events.Event, schemas.SandboxEvent) Previews { return p }
