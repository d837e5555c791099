package overlay

import (
	"maps"
	"slices"
	"sort"
)

// GroupPages is how many pages the masks of [Overlay.Masks] cover.
const GroupPages = groupPages

// Watch begins to note which pages are written, until Unwatch. It returns, in
// order, the groups that may hold data now.
func (o *Overlay) Watch() []int64 {
	o.written = new(spans)
	return slices.Sorted(maps.Keys(o.groups))
}

// Unwatch ends a Watch.
func (o *Overlay) Unwatch() { o.written = nil }

// ZeroUnwritten is Zero for those of the pages that have not been written since
// Watch.
func (o *Overlay) ZeroUnwritten(from, to int64) {
	written := *o.written
	i := sort.Search(len(written), func(i int) bool { return written[i].To > from })
	for ; i < len(written) && written[i].From < to; i++ {
		if from < written[i].From {
			o.Zero(from, written[i].From)
		}
		from = written[i].To
	}
	if from < to {
		o.Zero(from, to)
	}
}

// Masks returns those of the pages [from, to), which lie in one group, whose
// newest version is data here, and those that are not here at all.
func (o *Overlay) Masks(from, to int64) (data, absent uint64) {
	i := from / groupPages
	liveZeros, asked := o.liveZeros.mask(i), maskOf(from-i*groupPages, to-i*groupPages)
	if g := o.groups[i]; g != nil {
		data = g.live | g.frozen&^liveZeros
	}
	return data & asked, asked &^ (data | liveZeros | o.frozenZeros.mask(i))
}
