package objectstore

import (
	"context"
	"encoding/hex"
	"maps"
	"strings"

	"github.com/sandstate/sandstate/objectstore/internal/bucket"
)

// Prune drops from the disk cache what the store no longer holds, and frames
// that cannot be traced to any object.
func (s *Store) Prune(ctx context.Context) error {
	// The cache is looked at first, so whatever it names was stored by the time
	// the buckets are asked.
	files := s.cachedFiles()
	if len(files) == 0 {
		return nil
	}
	stored := map[string]bool{}
	err := s.eachBucket(ctx, func(ctx context.Context, b bucket.Bucket) error { return s.buckets.IDs(ctx, b, stored) })
	if err != nil {
		return err
	}
	for name, id := range files {
		if !stored[id] {
			s.disk.Remove(name)
		}
	}
	return nil
}

// Forget drops from the disk cache what it has of these objects. It does no
// network I/O.
func (s *Store) Forget(ids []string) {
	gone := make(map[string]bool, len(ids))
	for _, id := range ids {
		gone[id] = true
	}
	for name, id := range s.cachedFiles() {
		if gone[id] {
			s.disk.Remove(name)
		}
	}
}

// noteNonce records whose frames are cached under a nonce. The cached index says
// so too, but may be evicted long before frames that are in use.
func (s *Store) noteNonce(nonce []byte, id string) {
	if s.disk != nil {
		s.nonces.Store(hex.EncodeToString(nonce), id)
	}
}

// cachedFiles gives each file of the disk cache the id of its object, or none if
// that is unknown. It leaves out the frames of uploads under way, and forgets the
// nonces that name no file.
func (s *Store) cachedFiles() map[string]string {
	files, segments := map[string]string{}, map[string][]string{}
	for _, name := range s.disk.Names() {
		if nonce, _, isSegment := strings.Cut(name, "-"); isSegment {
			segments[nonce] = append(segments[nonce], name)
		} else {
			files[name] = name
		}
	}
	unread := maps.Clone(files)
	trace := func(nonce, id string) {
		for _, name := range segments[nonce] {
			if id != "" {
				files[name] = id
			}
		}
		delete(segments, nonce)
	}
	s.nonces.Range(func(nonce, id any) bool {
		if id != "" && segments[nonce.(string)] == nil {
			s.nonces.Delete(nonce)
		}
		delete(unread, id.(string))
		trace(nonce.(string), id.(string))
		return true
	})
	// What an earlier process cached is known only from its indexes.
	for id := range unread {
		if len(segments) == 0 {
			break
		}
		if l := s.cachedLayer(id); l != nil {
			s.noteNonce(l.root.Nonce, id)
			trace(hex.EncodeToString(l.root.Nonce), id)
		}
	}
	for _, names := range segments {
		for _, name := range names {
			files[name] = ""
		}
	}
	return files
}
