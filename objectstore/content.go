package objectstore

import (
	"context"

	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

const maxContent = 64 << 20

// Put stores up to 64 MiB as a new object. owner is a tag of at most 128 bytes
// that tells garbage collection whose upload this is.
func (s *Store) Put(ctx context.Context, owner string, data []byte) (id string, err error) {
	if len(data) > maxContent {
		return "", schemas.Errorf(schemas.CodeTooLarge, "%d bytes are more than the %d that an object's contents may have", len(data), maxContent)
	}
	err = s.write(ctx, owner, func(ctx context.Context, w *writer) error {
		o, _, err := w.finish(ctx, format.KindContent, data, nil)
		if err == nil {
			id = o.id
		}
		return err
	})
	return id, err
}

// Get returns what Put stored. Contents may be secret and must go when their
// object is erased, so they always come from JetStream and are never cached.
func (s *Store) Get(ctx context.Context, id string) ([]byte, error) {
	ctx, cancel := s.whileOpen(ctx)
	defer cancel()
	o, r, err := s.fetchObject(ctx, id, format.KindContent)
	if err != nil {
		return nil, err
	}
	return o.body(r.Parts)
}
