// Package image is the aggregate of what sandboxes start from.
package image

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/schemas"
)

// shared holds the images that every namespace sees. No user's namespace can
// have this name.
const shared = "_system"

// State is an image's newest contents for each architecture.
type State map[string]schemas.ImageEvent

// Archs lists the architectures for which the image exists.
func (s State) Archs() []string { return slices.Sorted(maps.Keys(s)) }

// Apply folds one event into s.
func Apply(s State, e events.Event) (State, error) {
	switch e.Type {
	case schemas.EventImported, schemas.EventReset:
		var d schemas.ImageEvent
		if err := json.Unmarshal(e.Data, &d); err != nil {
			return s, err
		}
		next := State{}
		maps.Copy(next, s)
		next[d.Arch] = d
		return next, nil
	default:
		return s, schemas.Errorf(schemas.CodeIncompatible, "the event type %.40q is newer than this program: upgrade sandstate", e.Type)
	}
}

func address(name string) schemas.Address {
	return schemas.Address{Namespace: shared, Kind: schemas.KindImage, Name: name}
}

// Find returns the image with the given name.
func Find(ctx context.Context, js jetstream.JetStream, name string) (State, error) {
	v, err := events.NewLog(js, Apply).Load(ctx, address(name))
	switch {
	case schemas.CodeOf(err) == schemas.CodeCorrupt:
		return nil, schemas.Errorf(schemas.CodeCorrupt, "%v: `sandstate init` uploads it again", err)
	case err == nil && len(v.State) == 0:
		return nil, schemas.Errorf(schemas.CodeNotFound, "image %q does not exist: `sandstate setup` and `sandstate init` provide base and tiny", name)
	}
	return v.State, err
}
