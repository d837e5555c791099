package objectstore

import (
	"context"
	"slices"

	"github.com/sandstate/sandstate/objectstore/internal/format"
	"github.com/sandstate/sandstate/objectstore/internal/pagemap"
	"github.com/sandstate/sandstate/objectstore/internal/policy"
	"github.com/sandstate/sandstate/schemas"
)

// mergeBatch is how many pages a merge reads at a time.
const mergeBatch = 256

// run is pages of a layer, or zeros if it has none.
type run = pagemap.Run[layer]

// Depth returns the number of layers.
func (k *Stack) Depth() int {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return len(k.layers)
}

// MergeDue reports whether [Stack.Merge] has work to do. It does no I/O.
func (k *Stack) MergeDue(waste float64) bool {
	_, _, due := k.nextStep(waste)
	return due
}

// Merge does one step of merging, if any is due: it drops the layers that no
// longer matter, or replaces neighbours of similar size by one layer, or rewrites
// a layer of which more than the share waste is hidden. Once nothing is due the
// stack has at most 32 layers, unless some are damaged.
//
// The blob stays the [Blob.Same], and nothing is removed from the store. Reads
// and pushes go on meanwhile. After an error the stack is as it was, and a layer
// found damaged is left out of later merges. owner is as for [Store.Put].
func (k *Stack) Merge(ctx context.Context, owner string, waste float64) error {
	k.merging.Lock()
	defer k.merging.Unlock()
	layers, step, due := k.nextStep(waste)
	if !due {
		return nil
	}
	if step.Drop == nil {
		return k.mergeRange(ctx, owner, layers[:step.From], layers[step.From:step.To])
	}
	dead := map[*layer]bool{}
	for _, i := range step.Drop {
		dead[layers[i]] = true
	}
	k.replace(dead, 0, nil)
	return nil
}

func (k *Stack) nextStep(waste float64) ([]*layer, policy.Step, bool) {
	k.mu.RLock()
	layers, facts := slices.Clone(k.layers), make([]policy.Layer, len(k.layers))
	for i, l := range layers {
		facts[i] = policy.Layer{Stored: l.index.Slots(), Live: k.pages.Count(l), Zeros: l.hasZeros, Inherited: l.inherited, Damaged: l.damaged}
	}
	k.mu.RUnlock()
	step, due := policy.Next(facts, waste)
	return layers, step, due
}

// mergeRange replaces sources, which lie on lower. The caller holds k.merging.
func (k *Stack) mergeRange(ctx context.Context, owner string, lower, sources []*layer) error {
	runs := k.survivors(lower, sources)
	merged, err := k.store.writeLayer(ctx, owner, func(b *builder) error { return k.copyRuns(b, runs) })
	if err != nil {
		return err
	}
	old := map[*layer]bool{}
	for _, l := range sources {
		old[l] = true
	}
	if merged != nil {
		merged.hasZeros = slices.ContainsFunc(runs, func(r run) bool { return r.Layer == nil })
		k.repoint(old, merged)
	}
	k.replace(old, len(lower), merged)
	return nil
}

// copyRuns adds runs, which are in page order, to a layer.
func (k *Stack) copyRuns(b *builder, runs []run) error {
	buf := make([]byte, mergeBatch*PageSize)
	var batch []run
	var g gather
	used := 0
	for _, r := range runs {
		if r.Layer == nil {
			batch = append(batch, r)
			continue
		}
		for i := range r.Count {
			ref, at := r.Layer.find(r.Slot + uint32(i))
			g.add(buf[used:used+PageSize], ref, at)
			batch = append(batch, run{Page: r.Page + i, Count: 1, Layer: r.Layer})
			if used += PageSize; used == len(buf) {
				if err := k.copyBatch(b, batch, g, buf); err != nil {
					return err
				}
				batch, g, used = batch[:0], gather{}, 0
			}
		}
	}
	return k.copyBatch(b, batch, g, buf)
}

// copyBatch adds zeros, and single pages that g reads into buf.
func (k *Stack) copyBatch(b *builder, batch []run, g gather, buf []byte) error {
	err := inParallel(b.pipeline.ctx, len(g.frames), func(ctx context.Context, i int) error {
		err := g.fill(ctx, k.store, i)
		if schemas.CodeOf(err) == schemas.CodeCorrupt {
			k.mu.Lock()
			defer k.mu.Unlock()
			g.frames[i].layer.damaged = true
		}
		return err
	})
	for i := 0; i < len(batch) && err == nil; i++ {
		if r := batch[i]; r.Layer == nil {
			b.index.AddExtent(format.Extent{Page: r.Page, Count: r.Count, Zero: true})
		} else {
			err, buf = b.putPage(r.Page, buf[:PageSize], framePages), buf[PageSize:]
		}
	}
	return err
}

// repoint has the pages that still come from old layers come from merged. Either
// gives the same bytes, so reads and pushes may come between any two extents.
func (k *Stack) repoint(old map[*layer]bool, merged *layer) {
	var showing []run
	for e, slot := range merged.data() {
		k.mu.Lock()
		showing = k.pages.AppendRuns(showing[:0], e.Page, e.Count)
		for i := 0; i < len(showing); {
			if !old[showing[i].Layer] {
				i++
				continue
			}
			// Neighbours become one run, or the map would stay as fragmented as ever.
			page, end := showing[i].Page, showing[i].Page
			for ; i < len(showing) && old[showing[i].Layer] && showing[i].Page == end; i++ {
				end += showing[i].Count
			}
			k.pages.Set(page, end-page, merged, slot+uint32(page-e.Page))
		}
		k.mu.Unlock()
	}
}

// replace takes out layers that hold no page any more, and puts merged, unless
// that is nil, at a position.
func (k *Stack) replace(old map[*layer]bool, at int, merged *layer) {
	k.mu.Lock()
	defer k.mu.Unlock()
	version := k.blob().version()
	k.layers = slices.DeleteFunc(k.layers, func(l *layer) bool { return old[l] })
	if merged != nil {
		k.layers = slices.Insert(k.layers, at, merged)
	}
	if k.blob().version() != version {
		k.content = version
	}
	k.merges++
}
