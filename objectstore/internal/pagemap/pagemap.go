// Package pagemap flattens a stack of layers into one map from page to layer.
//
// Pages are grouped into regions, each a short sorted list of runs. So a
// lookup costs the same at any depth, an update costs what it covers, and
// holes cost nothing.
package pagemap

import (
	"iter"
	"slices"
	"sort"
)

const regionPages = 1024

// run places the pages [from, to) of a region at consecutive slots of a layer.
type run[L any] struct {
	layer    *L
	slot     uint32
	from, to uint16
}

// Map says which layer holds each page. The zero value is all holes. It is not
// safe for concurrent use.
type Map[L any] struct {
	regions map[int64][]run[L]
	counts  map[*L]int64
}

// Run is consecutive pages at consecutive slots of a layer.
type Run[L any] struct {
	Page, Count int64
	Layer       *L
	Slot        uint32
}

// Count returns how many pages a layer holds.
func (m *Map[L]) Count(layer *L) int64 { return m.counts[layer] }

// AppendRuns appends, in order, the parts of count pages that are not holes.
func (m *Map[L]) AppendRuns(found []Run[L], page, count int64) []Run[L] {
	for region := page / regionPages; count > 0 && region*regionPages < page+count; region++ {
		runs := m.regions[region]
		from, to := clip(region, page, count)
		for i := firstPast(runs, from); i < len(runs) && runs[i].from < to; i++ {
			r := runs[i]
			first := max(r.from, from)
			found = append(found, Run[L]{region*regionPages + int64(first), int64(min(r.to, to) - first), r.layer, r.slot + uint32(first-r.from)})
		}
	}
	return found
}

// Lookup returns the layer and slot of a page, or nil for a hole.
func (m *Map[L]) Lookup(page int64) (*L, uint32) {
	runs, at := m.regions[page/regionPages], uint16(page%regionPages)
	if i := firstPast(runs, at); i < len(runs) && runs[i].from <= at {
		return runs[i].layer, runs[i].slot + uint32(at-runs[i].from)
	}
	return nil, 0
}

// Set places count pages at consecutive slots of a layer.
func (m *Map[L]) Set(page, count int64, layer *L, slot uint32) {
	if m.regions == nil {
		m.regions, m.counts = map[int64][]run[L]{}, map[*L]int64{}
	}
	for region := page / regionPages; region*regionPages < page+count; region++ {
		from, to := clip(region, page, count)
		m.replace(region, run[L]{layer, slot, from, to})
		slot += uint32(to - from)
	}
}

// Clear makes a hole of count pages.
func (m *Map[L]) Clear(page, count int64) {
	for region := range m.occupied(page, count) {
		from, to := clip(region, page, count)
		m.replace(region, run[L]{from: from, to: to})
	}
}

// IsHole reports whether no layer holds any of count pages.
func (m *Map[L]) IsHole(page, count int64) bool {
	for region := range m.occupied(page, count) {
		runs := m.regions[region]
		from, to := clip(region, page, count)
		if i := firstPast(runs, from); i < len(runs) && runs[i].from < to {
			return false
		}
	}
	return true
}

// occupied yields the regions that have runs and overlap the given pages,
// walking the range or the map, whichever is shorter.
func (m *Map[L]) occupied(page, count int64) iter.Seq[int64] {
	first, last := page/regionPages, (page+count-1)/regionPages
	return func(yield func(int64) bool) {
		if last-first > int64(len(m.regions)) {
			for region := range m.regions {
				if first <= region && region <= last && !yield(region) {
					return
				}
			}
			return
		}
		for region := first; region <= last; region++ {
			if m.regions[region] != nil && !yield(region) {
				return
			}
		}
	}
}

// replace lays r over a region. A run without a layer leaves a hole.
func (m *Map[L]) replace(region int64, r run[L]) {
	runs := m.regions[region]
	i := firstPast(runs, r.from)
	j := i
	for j < len(runs) && runs[j].from < r.to {
		hidden := runs[j]
		if m.counts[hidden.layer] -= int64(min(hidden.to, r.to) - max(hidden.from, r.from)); m.counts[hidden.layer] == 0 {
			delete(m.counts, hidden.layer)
		}
		j++
	}
	with := make([]run[L], 0, 3)
	if i < j && runs[i].from < r.from {
		head := runs[i]
		head.to = r.from
		with = append(with, head)
	}
	if r.layer != nil {
		with = append(with, r)
		m.counts[r.layer] += int64(r.to - r.from)
	}
	if i < j && runs[j-1].to > r.to {
		tail := runs[j-1]
		tail.slot, tail.from = tail.slot+uint32(r.to-tail.from), r.to
		with = append(with, tail)
	}
	if runs = slices.Replace(runs, i, j, with...); len(runs) == 0 {
		delete(m.regions, region)
	} else {
		m.regions[region] = runs
	}
}

// firstPast returns the index of the first run that ends after page at.
func firstPast[L any](runs []run[L], at uint16) int {
	return sort.Search(len(runs), func(i int) bool { return runs[i].to > at })
}

func clip(region, page, count int64) (from, to uint16) {
	base := region * regionPages
	return uint16(max(page-base, 0)), uint16(min(page+count-base, regionPages))
}
