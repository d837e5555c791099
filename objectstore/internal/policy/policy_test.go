package policy

import (
	"flag"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default, which the command line overrides
	os.Exit(m.Run())
}

// settle does what is due, and counts the pages that it copies.
func settle(stack []Layer, waste float64) (_ []Layer, copied int64) {
	for {
		step, due := Next(stack, waste)
		if !due {
			return stack, copied
		}
		for _, i := range slices.Backward(step.Drop) {
			stack = slices.Delete(stack, i, i+1)
		}
		if step.Drop == nil {
			var live int64
			for _, l := range stack[step.From:step.To] {
				live += l.Live
			}
			stack, copied = slices.Replace(stack, step.From, step.To, Layer{Stored: live, Live: live}), copied+live
		}
	}
}

func whole(pages int64) Layer { return Layer{Stored: pages, Live: pages} }

func inherited(pages int64) Layer { return Layer{Stored: pages, Live: pages, Inherited: true} }

func TestDepthWasteAndCopyingAreBounded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		waste := rapid.SampledFrom([]float64{0.25, 0.5}).Draw(t, "waste")
		var stack []Layer
		var pushed, copied int64
		for range rapid.IntRange(1, 400).Draw(t, "steps") {
			pages := int64(1) << rapid.IntRange(0, 18).Draw(t, "size")
			if len(stack) > 0 && rapid.Bool().Draw(t, "hides") {
				l := &stack[rapid.IntRange(0, len(stack)-1).Draw(t, "layer")]
				l.Live -= rapid.Int64Range(0, l.Live).Draw(t, "hidden")
			}
			if rapid.IntRange(0, 9).Draw(t, "reopen") == 9 {
				for i := range stack {
					stack[i].Inherited = true
				}
			}
			var more int64
			stack, more = settle(append(stack, whole(pages)), waste)
			pushed, copied = pushed+pages, copied+more
			require.LessOrEqual(t, len(stack), MaxDepth)
			for _, l := range stack {
				require.LessOrEqual(t, float64(l.Stored-l.Live), max(MinDead, waste*float64(l.Stored)))
			}
		}
		require.LessOrEqual(t, float64(copied), float64(pushed)*(math.Log2(400)+1/waste))
	})
}

func TestCopyingGrowsWithTheLogarithmOfTheSteps(t *testing.T) {
	for _, steps := range []int{1000, 10_000, 100_000} {
		var stack []Layer
		var copied int64
		var deepest int
		for range steps {
			var more int64
			stack, more = settle(append(stack, whole(300)), 0.25)
			copied, deepest = copied+more, max(deepest, len(stack))
		}
		copies := float64(copied) / float64(300*steps)
		t.Logf("%d steps: %.1f copies of a page, at most %d layers", steps, copies, deepest)
		require.Less(t, copies, math.Log2(float64(steps)))
		require.LessOrEqual(t, deepest, crowded)
	}
}

func TestLopsidedLayersAreMergedOnlyWhenTooDeep(t *testing.T) {
	var stack []Layer
	for i := range MaxDepth + 1 {
		stack = append(stack, whole(1<<(45-i)))
	}
	_, due := Next(stack[:MaxDepth], 0.25)
	require.False(t, due)
	step, _ := Next(stack, 0.25)
	require.Equal(t, Step{From: len(stack) - fanIn, To: len(stack)}, step)
}

func TestAForkLeavesItsParentsLayersShared(t *testing.T) {
	parent := slices.Repeat([]Layer{inherited(25_000)}, fanIn-1)
	stack := slices.Clone(parent)
	for range 200 {
		stack, _ = settle(append(stack, whole(300)), 0.25)
	}
	require.Equal(t, parent, stack[:len(parent)])
}

func TestAStackThatIsReopenedForEachStepIsMerged(t *testing.T) {
	var stack []Layer
	for range 1000 {
		stack, _ = settle(append(stack, whole(300)), 0.25)
		require.LessOrEqual(t, len(stack), crowded)
		for i := range stack {
			stack[i].Inherited = true
		}
	}
}

func TestZerosStayWhileAnythingLiesBelowThem(t *testing.T) {
	zeros, hidden := Layer{Zeros: true}, Layer{Stored: 9}
	step, _ := Next([]Layer{hidden, zeros, whole(1), hidden, zeros}, 0.25)
	require.Equal(t, Step{Drop: []int{0, 1, 3}}, step)
}
