package volume

import (
	"cmp"
	"encoding/json"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// Change is an event that has been decided on and not yet appended.
type Change struct {
	Type string
	Data schemas.VolumeEvent
}

// Event returns the change in the form that the log takes.
func (c Change) Event(cause sandbox.Cause) (events.Event, error) {
	e := events.Event{Type: c.Type, RequestID: cause.RequestID, Actor: cause.Actor}
	if c.Data.Key = cause.Key; c.Data.Head != nil {
		e.Refs = c.Data.Head.Layers
	}
	var err error
	e.Data, err = json.Marshal(c.Data)
	return e, err
}

func (s State) change(eventType string, to schemas.State) Change {
	c := Change{eventType, schemas.VolumeEvent{UID: s.UID, From: cmp.Or(s.Status, schemas.StateNone), To: to, Size: s.Head.Size}}
	if s.Attached() {
		c.Data.Holder = &s.Holder
	}
	return c
}

// Create makes a volume that is available.
func Create(uid string, head schemas.Contents) Change {
	c := State{UID: uid, Head: head}.change(schemas.EventCreated, schemas.StateAvailable)
	c.Data.Head = &head
	return c
}

// Clone makes a fork's copy of the volume named source, attached from the start.
func Clone(uid, source string, head schemas.Contents, holder schemas.Holder) Change {
	c := Create(uid, head)
	c.Data.To, c.Data.Source, c.Data.Holder = schemas.StateAttached, source, &holder
	return c
}

// Attach gives an available volume to a sandbox whose log asks for it.
func (s State) Attach(holder schemas.Holder) Change {
	c := s.change(schemas.EventAttached, schemas.StateAttached)
	c.Data.Holder, c.Data.Head = &holder, &s.Head
	return c
}

// Detach takes the final contents from a holder that has released the volume.
func (s State) Detach(head schemas.Contents) Change {
	c := s.change(schemas.EventDetached, schemas.StateAvailable)
	head.Size = max(head.Size, s.Head.Size)
	c.Data.Head, c.Data.Size = &head, head.Size
	return c
}

// Grow raises the size. The guest grows the filesystem when it next mounts it.
func (s State) Grow(size schemas.Size) Change {
	c := s.change(schemas.EventGrown, s.Status)
	c.Data.Size = size
	return c
}

// Delete ends the volume.
func (s State) Delete() Change { return s.change(schemas.EventDeleted, schemas.StateDeleted) }

// Reset restarts a damaged log from s, which is what could be salvaged of it, or
// with the volume deleted.
func (s State) Reset(damage string, deleted bool) Change {
	c := s.change(schemas.EventReset, s.Status)
	if c.Data.Detail = damage; deleted || !s.Exists() {
		c.Data.To = schemas.StateDeleted
	} else {
		c.Data.Head = &s.Head
	}
	return c
}
