// Package policy decides which layers of a stack to merge next. It does no I/O.
//
// A merge of similar layers at least doubles the weight of the layer that a page
// is in, so a page is copied a logarithmic number of times. A rewrite is paid for
// by the pages whose death called for it.
package policy

const (
	// MaxDepth is the most layers that are left once nothing is due.
	MaxDepth = 32
	// MinDead is the fewest dead pages for which a layer is rewritten.
	MinDead = 1024

	// fanIn is the fewest layers that are merged into one.
	fanIn = 8
	// overhead is the weight, in pages, of being a layer at all. Much more would let
	// a few tiny layers outweigh a large one, and have it copied at every merge.
	overhead = 8
	// A merge may copy this many inherited pages, or one for every four of the
	// stack's own, and any number once the stack is deeper than crowded.
	smallInheritance, crowded = 1024, 24
)

// Layer is what matters of a layer. Stacks list them oldest first.
type Layer struct {
	// Stored counts the pages in its frames, and Live those that still show.
	Stored, Live int64
	// Zeros says that it also sets pages to zeros.
	Zeros bool
	// Inherited says that other blobs may have it, so a copy may free nothing.
	Inherited bool
	// Damaged says that its pages cannot be copied.
	Damaged bool
}

func (l Layer) weight() int64 { return l.Live + overhead }

func (l Layer) stuck() bool { return l.Damaged && l.Live > 0 }

// Step is either some layers to drop, or the range [From, To) to replace by one.
type Step struct {
	Drop     []int
	From, To int
}

// Next returns the most pressing step, if any is due. A layer is rewritten once
// more than the share waste of it is dead. Every step lowers the depth or the
// number of dead pages.
func Next(stack []Layer, waste float64) (Step, bool) {
	if drop := dead(stack); drop != nil {
		return Step{Drop: drop}, true
	}
	if step, ok := cheapest(stack, func(w window) bool { return w.balanced() && (w.mostlyOwn() || len(stack) > crowded) }); ok {
		return step, true
	}
	if len(stack) > MaxDepth {
		if step, ok := cheapest(stack, func(window) bool { return true }); ok {
			return step, true
		}
	}
	return wasteful(stack, waste)
}

// dead lists the layers that neither show a page nor can be hiding one.
func dead(stack []Layer) (drop []int) {
	for i, l := range stack {
		if lowest := len(drop) == i; l.Live == 0 && (!l.Zeros || lowest) {
			drop = append(drop, i)
		}
	}
	return drop
}

// window sums up neighbouring layers.
type window struct {
	weight, heaviest int64
	own, inherited   int64 // live pages
}

func (w *window) add(l Layer) {
	w.weight, w.heaviest = w.weight+l.weight(), max(w.heaviest, l.weight())
	if l.Inherited {
		w.inherited += l.Live
	} else {
		w.own += l.Live
	}
}

func (w window) balanced() bool { return 2*w.heaviest <= w.weight }

func (w window) mostlyOwn() bool { return w.inherited <= max(w.own/4, smallInheritance) }

// cheapest finds the lightest window of at least fanIn layers that is fit.
func cheapest(stack []Layer, fit func(window) bool) (best Step, found bool) {
	var least int64
	for from := range stack {
		var w window
		for to := from + 1; to <= len(stack) && !stack[to-1].stuck(); to++ {
			if w.add(stack[to-1]); found && w.weight >= least {
				break
			}
			if to-from >= fanIn && fit(w) {
				best, least, found = Step{From: from, To: to}, w.weight, true
				break
			}
		}
	}
	return best, found
}

// wasteful finds the layer to rewrite that copies least for what it frees.
func wasteful(stack []Layer, waste float64) (best Step, found bool) {
	for i, l := range stack {
		if dead := l.Stored - l.Live; dead >= MinDead && !l.stuck() {
			if share := float64(dead) / float64(l.Stored); share > waste {
				best, waste, found = Step{From: i, To: i + 1}, share, true
			}
		}
	}
	return best, found
}
