package objectstore

import (
	"context"
	"errors"
	"time"

	"github.com/sandstate/sandstate/objectstore/internal/bucket"
	"github.com/sandstate/sandstate/schemas"
)

// Object is something that takes room in a bucket.
type Object struct {
	// ID is empty for an upload that is under way or was never finished.
	ID, Owner string
	// Bytes counts its chunks as stored, once however many replicas there are.
	Bytes int64
	// Written is when its last message was stored, by the server's clock.
	Written time.Time

	entry bucket.Entry
}

func objectOf(e bucket.Entry) Object {
	return Object{ID: e.ID, Owner: e.Owner, Bytes: e.Bytes, Written: e.Written, entry: e}
}

// List returns what every bucket holds, in no order. An object that was stored
// before the call is listed with its ID, unless it is removed meanwhile. One that
// two buckets hold is listed twice. The store remembers what it has listed, so
// later calls read only new metadata.
func (s *Store) List(ctx context.Context) ([]Object, error) {
	var objects []Object
	err := s.eachBucket(ctx, func(ctx context.Context, b bucket.Bucket) error {
		entries, err := s.buckets.List(ctx, b)
		for _, e := range entries {
			objects = append(objects, objectOf(e))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return objects, nil
}

// Stat describes one object, or fails with CodeNotFound.
func (s *Store) Stat(ctx context.Context, id string) (Object, error) {
	if err := checkID(id); err != nil {
		return Object{}, err
	}
	ctx, cancel := s.whileOpen(ctx)
	defer cancel()
	// The usual case takes one request, and no listing of the buckets.
	if e, err := s.buckets.Stat(ctx, bucket.Bucket(s.writable.Load()), id); err == nil && e.NUID != "" {
		return objectOf(e), nil
	}
	copies, err := s.copies(ctx, id)
	for _, e := range copies {
		if e.NUID != "" {
			return objectOf(e), nil
		}
	}
	if err == nil {
		err = schemas.Errorf(schemas.CodeNotFound, "no bucket has object %s", id)
	}
	return Object{}, err
}

func (s *Store) copies(ctx context.Context, id string) (copies []bucket.Entry, err error) {
	err = s.eachBucket(ctx, func(ctx context.Context, b bucket.Bucket) error {
		e, err := s.buckets.Stat(ctx, b, id)
		if err == nil {
			copies = append(copies, e)
		} else if !errors.Is(err, bucket.ErrMissing) {
			return err
		}
		return nil
	})
	return copies, err
}

// Remove frees an object that List or Stat returned, or all copies of one that
// has only an ID. It is no error if that is gone already. An upload that has
// gone on or finished since it was listed is left alone. A Remove that is cut
// short leaves chunks, which List still shows.
func (s *Store) Remove(ctx context.Context, o Object) error {
	ctx, cancel := s.whileOpen(ctx)
	defer cancel()
	entries := []bucket.Entry{o.entry}
	if o.entry == (bucket.Entry{}) {
		err := checkID(o.ID)
		if err == nil {
			entries, err = s.copies(ctx, o.ID)
		}
		if err != nil {
			return err
		}
	}
	for _, e := range entries {
		if err := s.buckets.Retry(ctx, func() error { return s.buckets.Remove(ctx, e) }); err != nil {
			return err
		}
	}
	return nil
}

// eachBucket calls do for every bucket there is now, and again after an outage.
func (s *Store) eachBucket(ctx context.Context, do func(context.Context, bucket.Bucket) error) error {
	ctx, cancel := s.whileOpen(ctx)
	defer cancel()
	if err := s.buckets.Retry(ctx, func() error { return s.buckets.Refresh(ctx) }); err != nil {
		return err
	}
	for _, b := range s.buckets.Known() {
		if err := s.buckets.Retry(ctx, func() error { return do(ctx, b) }); err != nil {
			return err
		}
	}
	return nil
}
