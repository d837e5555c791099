// Package objectstore keeps immutable objects in JetStream object stores:
// plain contents, and the layers that make up blobs.
//
// An object is named by its id, a lower-case hex SHA-256 that covers all its
// bytes and a random nonce. Whoever holds an id can check every byte, and once
// the object is erased the id reveals nothing. An id is returned only after
// JetStream has acknowledged the whole object.
//
// Errors carry a code for [schemas.CodeOf]:
//
//   - CodeUnavailable: JetStream did not answer for about ten seconds, or the
//     context ended. It says nothing about the data.
//   - CodeStorageFull: no bucket has room.
//   - CodeCorrupt: the stream's leader lacks something that an id names, or
//     holds other bytes. The message names the object and the chunk.
//   - CodeIncompatible: a later release wrote the object.
package objectstore

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/sandstate/sandstate/objectstore/internal/bucket"
	"github.com/sandstate/sandstate/objectstore/internal/cache"
	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

const (
	defaultCacheBytes = 10 << 30
	// memoryCacheBytes holds the frames of a whole restore, which are more than the
	// 16 MiB that it reads of them. The sandboxes of one image share most of those.
	memoryCacheBytes = 48 << 20
	// parallelReads is how many chunks or indexes one call fetches at a time.
	parallelReads = 16
)

var (
	errClosed   = schemas.Errorf(schemas.CodeUnavailable, "the object store is closed")
	errNoBucket = schemas.Errorf(schemas.CodeNotFound, "JetStream has no bucket for blobs: run `sandstate init`")
)

// Options configures a [Store].
type Options struct {
	// CacheDir is where layers are cached, for one Store at a time. It may be
	// deleted or damaged at any moment. Empty means no disk cache.
	CacheDir string
	// CacheBytes bounds the disk cache. Zero means 10 GiB.
	CacheBytes int64
}

// Stats describes a [Store] since it was opened.
type Stats struct {
	// FetchedBytes and StoredBytes count message payloads read from JetStream
	// and acknowledged by it.
	FetchedBytes, StoredBytes int64
	// CachedBytes is the size of the disk cache now.
	CachedBytes int64
}

// Store reads and writes the objects of all buckets. It is safe for
// concurrent use.
type Store struct {
	buckets  *bucket.Client
	writable atomic.Int64        // the bucket that last had room
	budget   *semaphore.Weighted // bytes between any writer's source and their ack

	disk    *cache.Disk
	nonces  sync.Map // the id for each nonce that names cached frames; empty during its upload
	memory  *cache.Memory[format.Hash]
	flights singleflight.Group

	life  context.Context
	close context.CancelFunc
}

// AddBucket creates the bucket sandstate-blobs-<n>, or changes its settings.
// The first is 0. A maxBytes of zero sets no limit, and one below what the
// bucket holds is refused. Open stores find a new bucket by themselves.
func AddBucket(ctx context.Context, js jetstream.JetStream, n, replicas int, maxBytes int64) error {
	if n < 0 || replicas < 1 || maxBytes < 0 {
		return schemas.Errorf(schemas.CodeInvalid, "bucket %d cannot have %d replicas and %d bytes", n, replicas, maxBytes)
	}
	return bucket.Create(ctx, js, bucket.Bucket(n), replicas, maxBytes)
}

// Open returns a store. With no bucket the error is CodeNotFound.
func Open(ctx context.Context, js jetstream.JetStream, o Options) (*Store, error) {
	if o.CacheBytes < 0 {
		return nil, schemas.Errorf(schemas.CodeInvalid, "a cache cannot hold %d bytes", o.CacheBytes)
	} else if o.CacheBytes == 0 {
		o.CacheBytes = defaultCacheBytes
	}
	s := &Store{budget: semaphore.NewWeighted(writeBudget), memory: newMemoryCache()}
	var err error
	if o.CacheDir != "" {
		if s.disk, err = cache.OpenDisk(o.CacheDir, o.CacheBytes); err != nil {
			return nil, fmt.Errorf("open cache: %w", err)
		}
	}
	if s.buckets, err = bucket.NewClient(js); err != nil {
		return nil, err
	}
	s.life, s.close = context.WithCancel(context.Background())
	err = s.buckets.Retry(ctx, func() error { return s.buckets.Refresh(ctx) })
	if err == nil && len(s.buckets.Known()) == 0 {
		err = errNoBucket
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.writable.Store(int64(s.buckets.Known()[0]))
	return s, nil
}

func newMemoryCache() *cache.Memory[format.Hash] {
	return cache.NewMemory[format.Hash](memoryCacheBytes)
}

// Close fails the calls that wait for JetStream. It leaves the connection open
// and the disk cache in place.
func (s *Store) Close() {
	s.close()
	s.buckets.Close()
}

// Stats returns the store's counters.
func (s *Store) Stats() Stats {
	return Stats{FetchedBytes: s.buckets.Fetched.Load(), StoredBytes: s.buckets.Stored.Load(), CachedBytes: s.disk.Used()}
}

// whileOpen returns a context that also ends when the store is closed.
func (s *Store) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if s.life.Err() != nil {
		cancel(errClosed)
	}
	stop := context.AfterFunc(s.life, func() { cancel(errClosed) })
	return ctx, func() { stop(); cancel(nil) }
}

// shared runs fetch once for all who want key at the same time. The fetch
// outlives a caller that gives up, so that the others are not failed with it.
func shared[T any](ctx context.Context, s *Store, key string, fetch func(context.Context) (T, error)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	select {
	case r := <-s.flights.DoChan(key, func() (any, error) { return fetch(s.life) }):
		return r.Val.(T), r.Err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
