package objectstore

import (
	"context"
	"errors"
	"time"
)

// Object is something that takes room in a bucket.
type Object struct {
	ID, Owner string
	Bytes     int64
	Written   time.Time
}

// Key identifies the stored thing.
func (o Object) Key() string { return o.ID }

// List returns what every bucket holds.
func (s *Store) List(ctx context.Context) ([]Object, error) { return nil, errors.ErrUnsupported }

// Stat describes one object.
func (s *Store) Stat(ctx context.Context, id string) (Object, error) {
	return Object{}, errors.ErrUnsupported
}

// Remove frees an object.
func (s *Store) Remove(ctx context.Context, o Object) error { return errors.ErrUnsupported }

// Prune drops from the caches what the store no longer holds.
func (s *Store) Prune(ctx context.Context) error { return errors.ErrUnsupported }
