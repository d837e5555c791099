// Package image is the aggregate of what sandboxes start from.
package image

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/keys"
	"github.com/sandstate/sandstate/schemas"
)

// Shared is the namespace of the images that every other sees.
const Shared = schemas.SystemNamespace

// State is the fold of one name's events, and a permanent format.
type State struct {
	// Contents holds the newest for each architecture.
	Contents  map[string]schemas.ImageEvent `json:"contents,omitempty"`
	UpdatedAt time.Time                     `json:"updated_at"`
	Keys      keys.Window                   `json:"keys,omitempty"`
}

// Exists reports whether the name stands for an image now.
func (s State) Exists() bool { return len(s.Contents) > 0 }

// Archs lists the architectures for which the image exists.
func (s State) Archs() []string { return slices.Sorted(maps.Keys(s.Contents)) }

// Describe returns the image as users see it.
func (s State) Describe(address schemas.Address) schemas.Image {
	out := schemas.Image{Name: address.Name, Shared: address.Namespace == Shared, Archs: append([]string{}, s.Archs()...), UpdatedAt: s.UpdatedAt}
	for _, c := range s.Contents { // only a shared image has several
		out.Source = c.Source
		out.Disk, out.Booted, out.CPUs, out.Memory, out.Origin = max(out.Disk, c.Size), c.Platform != nil, c.CPUs, c.Memory, c.Origin
	}
	return out
}

// Apply folds one event into s.
func Apply(s State, e events.Event) (State, error) {
	var d schemas.ImageEvent
	if err := json.Unmarshal(e.Data, &d); err != nil {
		return s, err
	}
	next := State{UpdatedAt: e.Time, Keys: s.Keys.Add(d.Key, e.Sequence)}
	switch e.Type {
	case schemas.EventImported, schemas.EventCommitted, schemas.EventReset, schemas.EventDeleted:
	default:
		return s, schemas.Errorf(schemas.CodeIncompatible, "the event type %.40q is newer than this program: upgrade sandstate", e.Type)
	}
	if d.Manifest == "" {
		return next, nil
	}
	next.Contents = map[string]schemas.ImageEvent{}
	if d.Origin == nil && d.Source == nil {
		maps.Copy(next.Contents, s.Contents)
	}
	next.Contents[d.Arch] = d
	return next, nil
}

// Address names an image.
func Address(namespace, name string) schemas.Address {
	return schemas.Address{Namespace: namespace, Kind: schemas.KindImage, Name: name}
}

// Find returns the image of that name that a namespace sees: its own, or else a
// shared one.
func Find(ctx context.Context, log *events.Log[State], namespace, name string) (events.View[State], error) {
	v, err := log.Load(ctx, Address(namespace, name))
	switch {
	case schemas.CodeOf(err) == schemas.CodeCorrupt && namespace == Shared:
		return v, schemas.Errorf(schemas.CodeCorrupt, "%v: `sandstate init` uploads it again", err)
	case schemas.CodeOf(err) == schemas.CodeCorrupt:
		return v, schemas.Errorf(schemas.CodeCorrupt, "%v: `image rm` still works", err)
	case err != nil || v.State.Exists():
		return v, err
	case namespace != Shared:
		return Find(ctx, log, Shared, name)
	}
	return v, schemas.Errorf(schemas.CodeNotFound,
		"image %q does not exist: `image ls` lists those that do, and `sandstate setup` and `sandstate init` provide base and tiny", name)
}
