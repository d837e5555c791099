package objectstore

import (
	"context"

	"github.com/sandstate/sandstate/objectstore/internal/format"
)

// Verify reads every byte of these objects from JetStream, past all caches,
// and returns the first damage that it finds. It checks that an intact copy
// can be had, not that every replica holds one.
func (s *Store) Verify(ctx context.Context, ids ...string) error {
	ctx, cancel := s.whileOpen(ctx)
	defer cancel()
	for _, id := range ids {
		if err := s.verify(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) verify(ctx context.Context, id string) error {
	o, r, err := s.fetchObject(ctx, id, "")
	if err != nil {
		return err
	}
	if o.root.Kind != format.KindLayer {
		_, err := o.body(r.Parts)
		return err
	}
	l, err := newLayer(o, r)
	if err != nil {
		return err
	}
	return inParallel(ctx, len(l.index.Frames), func(ctx context.Context, n int) error {
		_, _, err := s.fetchFrame(ctx, l, n)
		return err
	})
}
