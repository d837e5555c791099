package objectstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/objectstore/internal/bucket"
	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

// secondOpinion is the pause before a report of damage is checked again.
const secondOpinion = 250 * time.Millisecond

// insist runs a read against the leader, through short outages. A server that
// is shutting down or has just been deposed calls messages missing that are
// not, so damage counts only when two tries in a row find it.
func (s *Store) insist(ctx context.Context, read func() error) error {
	return s.buckets.Retry(ctx, func() error {
		if err := read(); schemas.CodeOf(err) != schemas.CodeCorrupt {
			return err
		}
		select {
		case <-time.After(secondOpinion):
			return read()
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// locate finds an object's root, and the hints that came with it.
func (s *Store) locate(ctx context.Context, id string, from bucket.Source) (*object, bucket.Chunk, error) {
	place, root, err := s.buckets.Locate(ctx, id, from)
	if errors.Is(err, bucket.ErrMissing) {
		return nil, root, schemas.Errorf(schemas.CodeCorrupt, "object %s is missing from every bucket", id)
	} else if err != nil {
		return nil, root, err
	}
	o, err := newObject(id, root.Data, place)
	return o, root, err
}

// fetchObject reads and verifies all of an object but its frames. An empty
// kind accepts any.
func (s *Store) fetchObject(ctx context.Context, id, kind string) (*object, *record, error) {
	if err := checkID(id); err != nil {
		return nil, nil, err
	}
	o, root, err := s.locate(ctx, id, bucket.Replica)
	if err != nil {
		err = s.insist(ctx, func() (err error) {
			o, root, err = s.locate(ctx, id, bucket.Leader)
			return err
		})
	}
	if err != nil {
		return nil, nil, err
	}
	if kind != "" && o.root.Kind != kind {
		return nil, nil, schemas.Errorf(schemas.CodeInvalid, "object %s is of kind %q, not %q", id, o.root.Kind, kind)
	}
	r := &record{Place: *o.place.Load(), Root: root.Data, Hints: root.Hints}
	parts := format.PartCount(o.root.Size)
	if parts == 0 {
		return o, r, nil
	}

	r.Parts = make([][]byte, parts)
	partSeqs, frameSeqs := make([]uint64, parts), make([]uint64, o.root.Frames)
	format.DecodeHints(partSeqs, root.Hints)
	err = inParallel(ctx, parts, func(ctx context.Context, i int) error {
		part, err := s.fetchChunk(ctx, o, o.root.Frames+int64(i), partSeqs[i], o.root.PartHash(i))
		r.Parts[i] = part.Data
		format.DecodeHints(format.HintShare(frameSeqs, i, parts), part.Hints)
		return err
	})
	r.Hints = format.EncodeHints(frameSeqs)
	return o, r, err
}

// fetchChunk returns chunk n, which has the given hash and may be at the
// hinted sequence.
func (s *Store) fetchChunk(ctx context.Context, o *object, n int64, hint uint64, hash format.Hash) (bucket.Chunk, error) {
	guess := hint + o.drift.Load()
	chunk, err := s.buckets.At(ctx, o.place.Load().Bucket, guess)
	if err == nil && sha256.Sum256(chunk.Data) == hash {
		return chunk, nil
	}
	search := func() (err error) {
		chunk, err = s.buckets.Search(ctx, *o.place.Load(), n, guess)
		if errors.Is(err, bucket.ErrMissing) {
			return corrupt(o.id, "%s is missing", o.chunkName(n))
		} else if err == nil && sha256.Sum256(chunk.Data) != hash {
			return corrupt(o.id, "%s does not match its hash", o.chunkName(n))
		}
		return err
	}
	err = s.insist(ctx, func() error {
		if err := search(); schemas.CodeOf(err) != schemas.CodeCorrupt {
			return err
		}
		// The object may have moved since it was located.
		moved, _, err := s.locate(ctx, o.id, bucket.Leader)
		if err != nil {
			return err
		}
		o.place.Store(moved.place.Load())
		return search()
	})
	if err != nil {
		return bucket.Chunk{}, err
	}
	o.drift.Store(chunk.Seq - hint)
	return chunk, nil
}

// inParallel calls do for 0 to n-1, a few at a time, until one fails.
func inParallel(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	if n == 1 {
		return do(ctx, 0)
	}
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	i := 0
	for ; i < n && running.Err() == nil; i++ {
		next := i
		group.Go(func() error { return do(running, next) })
	}
	if err := group.Wait(); err != nil || i == n {
		return err
	}
	return ctx.Err()
}
