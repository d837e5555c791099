// Package lsm is a sorted map of any size: a log-structured merge tree whose newest
// rows are in memory, and whose older ones are in segments, which are layers in the
// object store. A read fetches only the blocks that it needs.
package lsm

import (
	"context"
	"iter"
	"slices"
	"sort"
	"strings"

	"github.com/sandstate/sandstate/objectstore"
	"github.com/sandstate/sandstate/schemas"
)

// Tree is a value, and its zero is empty. The rows that it returns must not be changed.
type Tree struct {
	fresh    memory
	segments []*segment // newest first
}

// level is the rows of one age, which hide those of older levels.
type level interface {
	// block returns some of the rows from a key on, and the key to go on from, or "".
	block(ctx context.Context, from string) (rows []*Row, next string, err error)
	// dropped lists what it deletes of the older levels, beside single keys.
	dropped() ranges
}

// ranges are in order, and do not touch.
type ranges []Range

// around returns the end of the range that has a key, or "".
func (rs ranges) around(key string) string {
	if i := sort.Search(len(rs), func(i int) bool { return rs[i].To > key }); i < len(rs) && rs[i].From <= key {
		return rs[i].To
	}
	return ""
}

func union(lists ...ranges) (joined ranges) {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b Range) int { return strings.Compare(a.From, b.From) })
	for _, r := range all {
		if last := len(joined) - 1; last >= 0 && r.From <= joined[last].To {
			joined[last].To = max(joined[last].To, r.To)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

type memory struct {
	rows  []*Row
	drops ranges
	size  int64
}

func search(rows []*Row, key string) (int, bool) {
	return slices.BinarySearchFunc(rows, key, func(r *Row, key string) int { return strings.Compare(r.Key, key) })
}

func (m memory) block(_ context.Context, from string) ([]*Row, string, error) {
	i, _ := search(m.rows, from)
	return m.rows[i:], "", nil
}

func (m memory) dropped() ranges { return m.drops }

// Open returns the tree of some segments. It takes those that t has from there.
func (t Tree) Open(ctx context.Context, store *objectstore.Store, segments []schemas.Segment) (opened Tree, err error) {
	opened.segments = make([]*segment, len(segments))
	for i, s := range segments {
		if j := slices.IndexFunc(t.segments, func(old *segment) bool { return old.Segment == s }); j >= 0 {
			opened.segments[i] = t.segments[j]
		} else if opened.segments[i], err = openSegment(ctx, store, s); err != nil {
			return Tree{}, err
		}
	}
	return opened, nil
}

// With returns the tree after some changes, made in order.
func (t Tree) With(rows ...*Row) Tree {
	m := &t.fresh
	m.rows = append(make([]*Row, 0, len(m.rows)+len(rows)), m.rows...)
	var drops ranges
	for _, r := range rows {
		m.size += int64(len(r.Key) + len(r.Value) + idSize*len(r.Objects))
		switch i, found := search(m.rows, r.Key); {
		case r.End != "":
			if end, _ := search(m.rows, r.End); r.End > r.Key {
				m.rows, drops = slices.Delete(m.rows, i, end), append(drops, Range{r.Key, r.End})
			}
		case found:
			m.rows[i] = r
		default:
			m.rows = slices.Insert(m.rows, i, r)
		}
	}
	if drops != nil {
		m.drops = union(m.drops, drops)
	}
	return t
}

// Unflushed returns about how many bytes have changed since Open.
func (t Tree) Unflushed() int64 { return t.fresh.size }

func (t Tree) levels() []level {
	all := []level{t.fresh}
	for _, s := range t.segments {
		all = append(all, s)
	}
	return all
}

// Get returns a key's row, or nil.
func (t Tree) Get(ctx context.Context, key string) (*Row, error) {
	hash := hashOf(key)
	for i, l := range t.levels() {
		if i == 0 || t.segments[i-1].filter.mayHave(hash) {
			switch rows, _, err := l.block(ctx, key); {
			case err != nil:
				return nil, err
			case len(rows) == 0 || rows[0].Key != key:
			case rows[0].Deleted:
				return nil, nil
			default:
				return rows[0], nil
			}
		}
		if l.dropped().around(key) != "" {
			break
		}
	}
	return nil, nil
}

// Scan yields the rows of a range in order. An empty To has no end. An error is the
// last thing that it yields.
func (t Tree) Scan(ctx context.Context, r Range) iter.Seq2[*Row, error] {
	return func(yield func(*Row, error) bool) {
		for row, err := range merge(ctx, t.levels(), r) {
			if (err != nil || !row.Deleted) && !yield(row, err) {
				return
			}
		}
	}
}

// cursor is a place in one level.
type cursor struct {
	level
	newer []level
	rows  []*Row
	next  string
	ended bool
}

// peek returns the first row before end that no newer level has dropped, or nil.
func (c *cursor) peek(ctx context.Context, end string) (_ *Row, err error) {
	for {
		if len(c.rows) == 0 {
			if c.ended || (end != "" && c.next >= end) {
				return nil, nil
			}
			if c.rows, c.next, err = c.block(ctx, c.next); err != nil {
				return nil, err
			}
			c.ended = c.next == ""
			continue
		}
		row, past := c.rows[0], ""
		if end != "" && row.Key >= end {
			return nil, nil
		}
		for _, l := range c.newer {
			past = max(past, l.dropped().around(row.Key))
		}
		if past == "" {
			return row, nil
		}
		i, _ := search(c.rows, past)
		c.rows, c.next = c.rows[i:], max(c.next, past)
	}
}

// merge yields the newest row of each key, deletions too.
func merge(ctx context.Context, levels []level, r Range) iter.Seq2[*Row, error] {
	return func(yield func(*Row, error) bool) {
		cursors := make([]cursor, len(levels))
		for i, l := range levels {
			cursors[i] = cursor{level: l, newer: levels[:i], next: r.From}
		}
		for {
			var least *Row
			for i := range cursors {
				if row, err := cursors[i].peek(ctx, r.To); err != nil {
					yield(nil, err)
					return
				} else if row != nil && (least == nil || row.Key < least.Key) {
					least = row
				}
			}
			if least == nil || !yield(least, nil) {
				return
			}
			for i := range cursors {
				if c := &cursors[i]; len(c.rows) > 0 && c.rows[0].Key == least.Key {
					c.rows = c.rows[1:]
				}
			}
		}
	}
}
