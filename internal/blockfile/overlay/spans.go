package overlay

import (
	"slices"
	"sort"
)

// Span is the pages [From, To).
type Span struct{ From, To int64 }

// spans is a set of pages, sorted, with space between its members. A discard
// of a whole disk is one entry.
type spans []Span

func (s *spans) add(n Span) {
	old := *s
	i := sort.Search(len(old), func(i int) bool { return old[i].To >= n.From })
	j := i
	for ; j < len(old) && old[j].From <= n.To; j++ {
		n = Span{min(n.From, old[j].From), max(n.To, old[j].To)}
	}
	*s = slices.Replace(old, i, j, n)
}

// union merges two sets, changing neither.
func union(a, b spans) (all spans) {
	for len(a)+len(b) > 0 {
		if len(a) == 0 || (len(b) > 0 && b[0].From < a[0].From) {
			a, b = b, a
		}
		all.add(a[0])
		a = a[1:]
	}
	return all
}

// mask returns the members among the pages of a group.
func (s spans) mask(group int64) (mask uint64) {
	first := group * groupPages
	i := sort.Search(len(s), func(i int) bool { return s[i].To > first })
	for ; i < len(s) && s[i].From < first+groupPages; i++ {
		mask |= maskOf(s[i].From-first, s[i].To-first)
	}
	return mask
}

// maskOf returns the bits [from, to), as far as there are such.
func maskOf(from, to int64) uint64 {
	const all = ^uint64(0)
	return all << max(from, 0) &^ (all << max(to, 0))
}
