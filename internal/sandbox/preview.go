package sandbox

import (
	"slices"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// MaxPreviews is how many links to one sandbox may be good at once.
const MaxPreviews = 60

// Previews lists the links that may still be good.
type Previews []schemas.PreviewEvent

// Live returns those that are good at now.
func (p Previews) Live(now time.Time) Previews {
	return without(p, func(link schemas.PreviewEvent) bool { return !now.Before(link.ExpiresAt) })
}

// Find returns a link that is good at now.
func (p Previews) Find(id string, now time.Time) (schemas.PreviewEvent, error) {
	if i := slices.IndexFunc(p, func(link schemas.PreviewEvent) bool { return link.ID == id && now.Before(link.ExpiresAt) }); i >= 0 {
		return p[i], nil
	}
	return schemas.PreviewEvent{}, schemas.Errorf(schemas.CodeNotFound, "the sandbox has no preview %q: it may have expired, or have been revoked", id)
}

// CreatePreview adds a link that is good for ttl.
func (s State) CreatePreview(id string, port int, now time.Time, ttl time.Duration) (Change, error) {
	if len(s.Previews.Live(now)) >= MaxPreviews {
		return Change{}, schemas.Errorf(schemas.CodeNoCapacity, "the sandbox already has %d previews: revoke one, or wait for one to expire", MaxPreviews)
	}
	c := s.change(schemas.EventPreviewCreated)
	c.Data.Preview = &schemas.PreviewEvent{ID: id, Port: port, ExpiresAt: now.Add(ttl).UTC().Truncate(time.Millisecond)}
	return c, nil
}

// RevokePreview ends a link, or all of them if it is nil.
func (s State) RevokePreview(link *schemas.PreviewEvent) Change {
	c := s.change(schemas.EventPreviewRevoked)
	c.Data.Preview = link
	return c
}

func (p Previews) apply(e events.Event, d schemas.SandboxEvent) Previews {
	switch p = p.Live(e.Time); {
	case e.Type == schemas.EventPreviewRevoked:
		return without(p, func(link schemas.PreviewEvent) bool { return d.Preview == nil || link.ID == d.Preview.ID })
	case d.Preview != nil:
		return push(p, *d.Preview, MaxPreviews)
	}
	return p
}
