// Package document stores versioned msgpack maps as objects.
package document

import (
	"context"
	"fmt"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Kind is one format of document. T must encode a "version" field.
type Kind[T any] struct {
	Name string
	// Version is the newest that this program reads.
	Version int64
}

// Put stores v and returns its id.
func (k Kind[T]) Put(ctx context.Context, store *objectstore.Store, owner string, v T) (string, error) {
	data, err := codec.Marshal(v)
	if err != nil {
		return "", err
	}
	id, err := store.Put(ctx, owner, data)
	if err != nil {
		return "", fmt.Errorf("store %s: %w", k.Name, err)
	}
	return id, nil
}

// Get loads a document. A newer one is CodeIncompatible, whatever its other
// fields hold, and an unreadable one is CodeCorrupt.
func (k Kind[T]) Get(ctx context.Context, store *objectstore.Store, id string) (v T, err error) {
	data, err := store.Get(ctx, id)
	if err != nil {
		return v, fmt.Errorf("load %s: %w", k.Name, err)
	}
	var head struct {
		Version int64 `msgpack:"version"`
	}
	if err = codec.Unmarshal(data, &head); err == nil && head.Version > k.Version {
		return v, schemas.Errorf(schemas.CodeIncompatible,
			"%s %s has format %d, newer than this program's %d: upgrade sandstate", k.Name, id, head.Version, k.Version)
	} else if err == nil {
		err = codec.Unmarshal(data, &v)
	}
	if err != nil {
		return v, schemas.Errorf(schemas.CodeCorrupt, "%s %s is unreadable: %v", k.Name, id, err)
	}
	return v, nil
}
