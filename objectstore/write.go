package objectstore

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"github.com/sandstate/sandstate/objectstore/internal/bucket"
	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/schemas"
)

// firstAckWait doubles with each attempt, for a server that is only slow.
const firstAckWait = 4 * time.Second

// writer is one attempt at one object.
type writer struct {
	store  *Store
	upload *bucket.Upload
	nonce  []byte
}

// write runs attempt until one succeeds: again after an outage or a lost ack,
// and in another bucket when one is full. What a failed attempt stored is purged.
func (s *Store) write(ctx context.Context, owner string, attempt func(context.Context, *writer) error) error {
	if len(owner) > bucket.MaxOwner {
		return schemas.Errorf(schemas.CodeInvalid, "an owner tag has at most %d bytes", bucket.MaxOwner)
	}
	ctx, cancel := s.whileOpen(ctx)
	defer cancel()
	var (
		target  = bucket.Bucket(s.writable.Load())
		full    []bucket.Bucket
		last    error // of the attempt before
		ackWait = firstAckWait
	)
	return s.buckets.Retry(ctx, func() (err error) {
		for {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if last != nil {
				if target, err = s.chooseBucket(ctx, target, full, last); err != nil {
					return err
				}
			}
			w := &writer{s, s.buckets.NewUpload(target, owner, ackWait), make([]byte, format.NonceSize)}
			_, _ = rand.Read(w.nonce) // never fails
			if last = attempt(ctx, w); last == nil {
				s.writable.Store(int64(target))
				return nil
			}
			w.upload.Abort(ctx)
			if !errors.Is(last, bucket.ErrFull) {
				ackWait = min(2*ackWait, 4*firstAckWait)
				return last
			}
			full = append(full, target)
		}
	})
}

// chooseBucket picks the bucket for the attempt after a failure.
func (s *Store) chooseBucket(ctx context.Context, current bucket.Bucket, full []bucket.Bucket, failure error) (bucket.Bucket, error) {
	if err := s.buckets.Refresh(ctx); err != nil {
		return current, err
	}
	open := slices.DeleteFunc(slices.Clone(s.buckets.Known()), func(b bucket.Bucket) bool { return slices.Contains(full, b) })
	switch {
	case slices.Contains(open, current):
		return current, nil
	case len(open) > 0:
		return open[0], nil
	case len(full) == 0:
		return current, errNoBucket
	}
	return current, schemas.Errorf(schemas.CodeStorageFull,
		"no bucket has room: free some, raise a limit or add a bucket (%s: %v)", current, failure)
}

// finish stores the body, the root and the metadata, each once all before it
// is acknowledged. frames is the sequence of each frame already stored.
func (w *writer) finish(ctx context.Context, kind string, body []byte, frames []uint64) (*object, *record, error) {
	if len(body) > format.MaxBody {
		return nil, nil, schemas.Errorf(schemas.CodeTooLarge, "a layer of %d frames is too large", len(frames))
	}
	root := &format.Root{Version: format.Version, Kind: kind, Nonce: w.nonce, Frames: int64(len(frames)), Size: int64(len(body))}
	r := &record{Hints: format.EncodeHints(frames)}
	rootHints := r.Hints
	if parts := format.PartCount(root.Size); parts == 0 {
		root.Body = format.Compress(nil, body)
	} else {
		var seqs []uint64
		p := w.startPipeline(ctx, func(c *chunk) {
			root.Parts, seqs = append(root.Parts, c.hash[:]...), append(seqs, c.seq)
			if kind == format.KindLayer { // only indexes are cached
				r.Parts = append(r.Parts, c.stored)
			}
		})
		var err error
		for i := 0; i < parts && err == nil; i++ {
			part := body[i*format.PartSize : min((i+1)*format.PartSize, len(body))]
			err = p.add(part, format.EncodeHints(format.HintShare(frames, i, parts)))
		}
		if err := p.close(err); err != nil {
			return nil, nil, err
		}
		rootHints = format.EncodeHints(seqs)
	}

	var err error
	if r.Root, err = root.Encode(); err != nil {
		return nil, nil, err
	}
	ack, err := w.upload.Send(r.Root, rootHints)
	if err != nil {
		return nil, nil, err
	}
	if _, err := w.upload.Wait(ctx, ack); err != nil {
		return nil, nil, err
	}
	root.Body = nil
	o := &object{id: format.ID(r.Root), root: root}
	if r.Place, err = w.upload.Commit(ctx, o.id, kind); err != nil {
		return nil, nil, err
	}
	place := r.Place
	o.place.Store(&place)
	return o, r, nil
}
