package objectstore

import (
	"cmp"
	"slices"
	"sort"
)

// span is the pages [from, to).
type span struct{ from, to int64 }

// survivors returns, in page order, what a layer needs in order to replace
// sources: their pages that still show, and their zeros that still hide a page
// of lower.
//
// Pushes go on meanwhile, and can only hide more. The zeros are settled first,
// because a hole never turns into a page of sources, but such a page may turn
// into a hole, and would then be listed twice.
func (k *Stack) survivors(lower, sources []*layer) []run {
	var runs, showing []run
	look := func(page, count int64) []run {
		k.mu.RLock()
		defer k.mu.RUnlock()
		showing = k.pages.AppendRuns(showing[:0], page, count)
		return showing
	}
	for _, s := range storedWithin(lower, zerosOf(sources)) {
		for _, r := range append(look(s.from, s.to-s.from), run{Page: s.to}) {
			if r.Page > s.from {
				runs = append(runs, run{Page: s.from, Count: r.Page - s.from})
			}
			s.from = r.Page + r.Count
		}
	}
	for _, l := range sources {
		for e := range l.data() {
			for _, r := range look(e.Page, e.Count) {
				if r.Layer == l {
					runs = append(runs, r)
				}
			}
		}
	}
	slices.SortFunc(runs, func(a, b run) int { return cmp.Compare(a.Page, b.Page) })
	return runs
}

// zerosOf returns the pages that any of the layers sets to zeros.
func zerosOf(layers []*layer) (zeros []span) {
	for _, l := range layers {
		for e := range l.index.Extents() {
			if e.Zero {
				zeros = append(zeros, span{e.Page, e.Page + e.Count})
			}
		}
	}
	return union(zeros)
}

// storedWithin returns the parts of a union that any of the layers has data for.
func storedWithin(layers []*layer, within []span) (stored []span) {
	for _, l := range layers {
		rest := within
		for e := range l.data() {
			rest = rest[sort.Search(len(rest), func(i int) bool { return rest[i].to > e.Page }):]
			if len(rest) == 0 {
				break
			}
			for i := 0; i < len(rest) && rest[i].from < e.Page+e.Count; i++ {
				stored = append(stored, span{max(rest[i].from, e.Page), min(rest[i].to, e.Page+e.Count)})
			}
		}
	}
	return union(stored)
}

// union sorts spans, in place, and joins those that touch.
func union(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	joined := spans[:0]
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && s.from <= joined[last].to {
			joined[last].to = max(joined[last].to, s.to)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}
