package lsm

import (
	"context"
	"slices"

	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Version is the format of rows and segments.
const Version = 1

// CheckVersion refuses a format that a later release wrote.
func CheckVersion(version uint64) error {
	if version > Version {
		return schemas.Errorf(schemas.CodeIncompatible, "rows of format %d are newer than this program's %d: upgrade sandstate", version, Version)
	}
	return nil
}

// segment has its footer in memory, and reads its blocks through the host's cache.
type segment struct {
	schemas.Segment
	stack *objectstore.Stack
	// firsts has the first key of each block, and starts its offset and then the footer's.
	firsts []string
	starts []int64
	drops  ranges
	filter filter
}

func (s *segment) damage(err error) error {
	return schemas.Errorf(schemas.CodeCorrupt, "segment %s is damaged: %v", s.Layer, err)
}

func openSegment(ctx context.Context, store *objectstore.Store, stored schemas.Segment) (_ *segment, err error) {
	s := &segment{Segment: stored, starts: []int64{0}}
	if s.Footer < 0 || s.Footer >= s.Size {
		return nil, s.damage(errMalformed)
	}
	if s.stack, err = store.OpenBlob(ctx, objectstore.Blob{Size: s.Size, Layers: []string{s.Layer}}); err != nil {
		return nil, err
	}
	d := decoder{rest: make([]byte, s.Size-s.Footer)}
	if err := s.stack.Read(ctx, d.rest, s.Footer); err != nil {
		return nil, err
	}
	if err := CheckVersion(d.number()); err != nil {
		return nil, err
	}
	blocks, drops := decoder{rest: d.bytes()}, decoder{rest: d.bytes()}
	for end := int64(0); blocks.more(); {
		s.firsts = append(s.firsts, string(blocks.bytes()))
		end += int64(min(blocks.number(), uint64(s.Size)))
		s.starts = append(s.starts, end)
	}
	for drops.more() {
		s.drops = append(s.drops, Range{string(drops.bytes()), string(drops.bytes())})
	}
	if s.filter = slices.Clone(d.bytes()); blocks.err != nil || drops.err != nil || len(s.filter) == 0 || s.starts[len(s.firsts)] != s.Footer {
		return nil, s.damage(errMalformed)
	}
	return s, nil
}

func (s *segment) dropped() ranges { return s.drops }

func (s *segment) block(ctx context.Context, from string) (rows []*Row, next string, err error) {
	i, exact := slices.BinarySearch(s.firsts, from)
	if !exact && i > 0 {
		i--
	}
	if i == len(s.firsts) {
		return nil, "", nil
	}
	data := make([]byte, s.starts[i+1]-s.starts[i])
	if err := s.stack.Read(ctx, data, s.starts[i]); err != nil {
		return nil, "", err
	}
	if rows, err = Decode(data); err != nil {
		return nil, "", s.damage(err)
	}
	if i+1 < len(s.firsts) {
		next = s.firsts[i+1]
	}
	first, _ := search(rows, from)
	return rows[first:], next, nil
}
