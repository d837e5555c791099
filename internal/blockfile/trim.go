package blockfile

import (
	"context"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sandstate/sandstate/internal/blockfile/overlay"
)

const (
	// A region is asked about only if it holds regionLeast pages. Most of a large
	// disk is holes with a few blocks of metadata, and every region that a guest
	// looks at costs it time and memory. A region is as large as an ext4 block group.
	regionPages = 128 << 20 / pageSize
	regionLeast = 16
	// maxAsked bounds the pages that one question covers.
	maxAsked = 32 * regionPages
)

// Extent is the bytes [From, To) of a file.
type Extent struct{ From, To int64 }

// Lister returns, in order, extents of within that the file's user had no need
// of at some moment during the call. It has covered within up to next, which
// lies past its start.
type Lister func(ctx context.Context, within Extent) (free []Extent, next int64, err error)

// sweep is how far trims have come through a file.
type sweep struct {
	sync.Mutex
	next       int64 // a page
	unfinished atomic.Bool
	written    atomic.Int64
}

// WrittenSinceTrim returns how many bytes have been written since a Trim last
// began at the file's start, or else since it was opened.
func (f *File) WrittenSinceTrim() int64 { return f.sweep.written.Load() }

// TrimUnfinished reports whether the latest Trim failed before the file's end.
func (f *File) TrimUnfinished() bool { return f.sweep.unfinished.Load() }

// Trim makes zeros of what list calls free, unless that holds less than least
// bytes of data. It begins at the file's start, or where a Trim that failed had
// come to.
//
// The file's user carries on meanwhile, and may take a free page back at any
// time. It has to write that page before it relies on its content. If the write
// arrives after Trim began, the page is spared, and if it arrives later still,
// it replaces the zeros. So it does not matter how late an answer is, or how
// long the kernel holds a write. The kernel's cache may keep the old bytes of a
// page that is free.
func (f *File) Trim(ctx context.Context, least int64, list Lister) (err error) {
	f.sweep.Lock()
	defer f.sweep.Unlock()
	t := trim{file: f, end: f.size / pageSize, missing: least / pageSize}
	if f.sweep.next == 0 {
		f.sweep.written.Store(0)
	}
	f.mu.Lock()
	t.groups = f.overlay.Watch()
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.overlay.Unwatch()
		f.sweep.unfinished.Store(err != nil)
	}()
	for from, to := t.ask(f.sweep.next); from < to; from, to = t.ask(f.sweep.next) {
		free, next, err := list(ctx, Extent{from * pageSize, to * pageSize})
		for i := 0; i < len(free) && err == nil; i++ {
			if err = context.Cause(ctx); err == nil {
				err = t.add(max(pagesIn(free[i].From), from), min(free[i].To/pageSize, to))
			}
		}
		if err != nil {
			return err
		}
		f.sweep.next = pagesIn(next)
	}
	f.sweep.next = 0
	return nil
}

// trim is one call of Trim. It counts in pages.
type trim struct {
	file   *File
	end    int64
	groups []int64 // of the overlay, when it began
	// found waits until missing more pages of data have been found.
	found   []overlay.Span
	missing int64
}

// ask returns the next pages to ask about: none at the file's end, and always
// some at its start.
func (t *trim) ask(from int64) (_, to int64) {
	regionEnd := func(page int64) int64 { return min((page/regionPages+1)*regionPages, t.end) }
	worthy := func(page int64) bool {
		return page == 0 || t.held(page/regionPages*regionPages, regionEnd(page), regionLeast) >= regionLeast
	}
	for from < t.end && !worthy(from) {
		from = regionEnd(from)
	}
	for to = from; to < t.end && to-from < maxAsked && worthy(to); {
		to = regionEnd(to)
	}
	return from, to
}

// add deals with free pages.
func (t *trim) add(from, to int64) error {
	held := t.held(from, to, max(t.missing, 1))
	if held == 0 {
		return nil
	}
	t.found = append(t.found, overlay.Span{From: from, To: to})
	if t.missing -= held; t.missing > 0 {
		return nil
	}
	return t.file.change(func() error {
		for _, span := range t.found {
			t.file.overlay.ZeroUnwritten(span.From, span.To)
		}
		t.found = t.found[:0]
		return nil
	})
}

// held counts the pages in [from, to) that take storage, or will. It may stop
// once it has found enough.
func (t *trim) held(from, to, enough int64) int64 {
	if from >= to || enough <= 0 {
		return 0
	}
	f := t.file
	first, last := from/overlay.GroupPages, (to-1)/overlay.GroupPages
	i, _ := slices.BinarySearch(t.groups, first)
	if (i == len(t.groups) || t.groups[i] > last) && f.base.IsHole(from*pageSize, (to-from)*pageSize) {
		return 0
	}
	if first < last {
		middle := (first + last + 1) / 2 * overlay.GroupPages
		n := t.held(from, middle, enough)
		return n + t.held(middle, to, enough-n)
	}
	f.mu.RLock()
	data, absent := f.overlay.Masks(from, to)
	f.mu.RUnlock()
	n := int64(bits.OnesCount64(data))
	for ; absent != 0 && n < enough; absent &= absent - 1 {
		if page := first*overlay.GroupPages + int64(bits.TrailingZeros64(absent)); !f.base.IsHole(page*pageSize, pageSize) {
			n++
		}
	}
	return n
}
