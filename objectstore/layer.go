package objectstore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"iter"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/objectstore/internal/format"
)

// segmentFrames is how many frames share a file of the disk cache. A file per
// frame would cost more in inodes and bookkeeping than the frames are worth.
const segmentFrames = 64

// layer is a loaded index.
type layer struct {
	*object
	index *format.Index
	seqs  []uint64 // a hint for each frame

	// The rest is set by the stack that has it, in a copy of its own.
	inherited bool // it was there when the stack was opened
	hasZeros  bool
	damaged   bool // a merge could not read it
}

// data yields the extents that frames hold, each with its first slot.
func (l *layer) data() iter.Seq2[format.Extent, uint32] {
	return func(yield func(format.Extent, uint32) bool) {
		var slot uint32
		for e := range l.index.Extents() {
			if e.Zero {
				continue
			}
			if !yield(e, slot) {
				return
			}
			slot += uint32(e.Count)
		}
	}
}

func newLayer(o *object, r *record) (*layer, error) {
	body, err := o.body(r.Parts)
	if err != nil {
		return nil, err
	}
	o.root.Body = nil
	index, err := format.DecodeIndex(body, int(o.root.Frames))
	if err != nil {
		return nil, corrupt(o.id, "index: %v", err)
	}
	l := &layer{object: o, index: index, seqs: make([]uint64, len(index.Frames))}
	format.DecodeHints(l.seqs, r.Hints)
	return l, nil
}

// loadLayer reads an index through the disk cache.
func (s *Store) loadLayer(ctx context.Context, id string) (*layer, error) {
	if err := checkID(id); err != nil {
		return nil, err
	}
	return shared(ctx, s, id, func(ctx context.Context) (*layer, error) {
		if l := s.cachedLayer(id); l != nil {
			return l, nil
		}
		o, r, err := s.fetchObject(ctx, id, format.KindLayer)
		if err != nil {
			return nil, err
		}
		s.cacheLayer(id, r)
		return newLayer(o, r)
	})
}

// cacheLayer adds a checksum, for the place and the hints that no id covers.
func (s *Store) cacheLayer(id string, r *record) {
	if s.disk == nil {
		return
	}
	if data, err := codec.Marshal(r); err == nil {
		s.disk.Write(id, 0, binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
	}
}

func (s *Store) cachedLayer(id string) *layer {
	data := s.disk.ReadAll(id)
	var r record
	if n := len(data) - crc32.Size; n > 0 && crc32.ChecksumIEEE(data[:n]) == binary.BigEndian.Uint32(data[n:]) &&
		codec.Unmarshal(data[:n], &r) == nil {
		if o, err := newObject(id, r.Root, r.Place); err == nil && o.intact(r.Parts) {
			if l, err := newLayer(o, &r); err == nil {
				return l
			}
		}
	}
	s.disk.Remove(id)
	return nil
}

// segment returns where in the disk cache frame n belongs. Files are named by
// the nonce because a writer has that before it has the id.
func segment(nonce []byte, frames []format.Frame, n int) (name string, offset int64) {
	for _, f := range frames[n-n%segmentFrames : n] {
		offset += int64(f.Length)
	}
	return fmt.Sprintf("%x-%d", nonce, n/segmentFrames), offset
}

// frame returns the pages of frame n. They are shared and must not be changed.
func (s *Store) frame(ctx context.Context, l *layer, n int) ([]byte, error) {
	if pages := s.memory.Get(l.index.Frames[n].Hash); pages != nil {
		return pages, nil
	}
	return shared(ctx, s, fmt.Sprintf("%s/%d", l.id, n), func(ctx context.Context) ([]byte, error) {
		if pages := s.cachedFrame(l, n); pages != nil {
			return pages, nil
		}
		stored, pages, err := s.fetchFrame(ctx, l, n)
		if err != nil {
			return nil, err
		}
		name, offset := segment(l.root.Nonce, l.index.Frames, n)
		s.disk.Write(name, offset, stored)
		s.noteNonce(l.root.Nonce, l.id)
		s.memory.Add(l.index.Frames[n].Hash, pages)
		return pages, nil
	})
}

// cachedFrame returns the pages of frame n if this host has them intact.
func (s *Store) cachedFrame(l *layer, n int) []byte {
	f := l.index.Frames[n]
	if pages := s.memory.Get(f.Hash); pages != nil {
		return pages
	}
	name, offset := segment(l.root.Nonce, l.index.Frames, n)
	stored := s.disk.Read(name, offset, int(f.Length))
	if stored == nil || sha256.Sum256(stored) != f.Hash {
		return nil
	}
	pages := make([]byte, f.Pages*PageSize)
	if format.Decompress(pages, stored) != nil {
		return nil
	}
	s.memory.Add(f.Hash, pages)
	return pages
}

func (s *Store) fetchFrame(ctx context.Context, l *layer, n int) (stored, pages []byte, err error) {
	f := l.index.Frames[n]
	chunk, err := s.fetchChunk(ctx, l.object, int64(n), l.seqs[n], f.Hash)
	if err != nil {
		return nil, nil, err
	}
	pages = make([]byte, f.Pages*PageSize)
	if err := format.Decompress(pages, chunk.Data); err != nil {
		return nil, nil, corrupt(l.id, "frame %d: %v", n, err)
	}
	return chunk.Data, pages, nil
}
