package display

import (
	"flag"
	"math/bits"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/schemas"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // a default, which the command line overrides
	os.Exit(m.Run())
}

func drawn(t require.TestingT, list ...schemas.Checkpoint) string {
	var out strings.Builder
	require.NoError(t, Lineage(&out, schemas.CheckpointList{Checkpoints: list}))
	return out.String()
}

func TestLineageLeadsDownToThePresent(t *testing.T) {
	at := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	list := []schemas.Checkpoint{
		{Name: "first", Size: 3 << 20},
		{Name: "clean", Parent: "first", Size: 2048, Memory: true, Comment: "before the upgrade", Verified: &schemas.Verification{OK: true}},
		{Name: "auto-7", Parent: "clean", Size: 1536, Memory: true},
		{Name: "undo-8", Parent: "auto-7", Memory: true, Verified: &schemas.Verification{Problem: "no answer"}},
		{Name: "undo-12", Parent: "clean", Memory: true, Damage: "a layer is missing"},
		{Name: "auto-14", Parent: "clean", Size: 512, Memory: true, Head: true},
	}
	for i := range list {
		list[i].TakenAt = at
	}
	_, rows, _ := strings.Cut(strings.ReplaceAll(drawn(t, list...), stamp(at), "T"), "\n")
	assert.Equal(t, `o first      T  3MiB    disks-only     -
o clean      T  2KiB    verified       before the upgrade
├─o auto-7   T  1.5KiB  -              -
│ o undo-8   T  0B      failed-verify  -
├─o undo-12  T  -       damaged        -
o auto-14    T  512B    -              -
@ (now)
undo-8 failed its verify: no answer
undo-12 is damaged: a layer is missing
`, rows)
}

// family has n checkpoints named from 1 on. A parent or a head of 0 is none.
func family(n, head int, parent func(child int) int) (list []schemas.Checkpoint) {
	for i := 1; i <= n; i++ {
		c := schemas.Checkpoint{Name: strconv.Itoa(i), Head: i == head}
		if p := parent(i); p > 0 {
			c.Parent = strconv.Itoa(p)
		}
		list = append(list, c)
	}
	return list
}

// checkDrawing reads each row's parent off the drawing, as a person would.
func checkDrawing(t require.TestingT, list []schemas.Checkpoint) {
	want, got := map[string]string{"(now)": ""}, map[string]string{}
	for _, c := range list {
		if want[c.Name] = c.Parent; c.Head {
			want["(now)"] = c.Name
		}
	}
	rows := strings.Split(strings.TrimSuffix(drawn(t, list...), "\n"), "\n")[1:]
	require.Len(t, rows, len(want))
	above := []string{""} // the last name at each depth
	for _, row := range rows {
		mark := strings.IndexAny(row, "o@")
		name, depth := strings.Fields(row[mark:])[1], len([]rune(row[:mark]))/2
		require.LessOrEqual(t, depth, bits.Len(uint(len(list))))
		if strings.HasSuffix(row[:mark], "├─") {
			got[name] = above[depth-1]
		} else {
			got[name] = above[depth]
		}
		above = append(above[:depth], name)
	}
	require.Equal(t, want, got)
}

func TestAnyLineageCanBeReadOffItsDrawing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(0, 40).Draw(t, "n")
		checkDrawing(t, family(n, rapid.IntRange(0, n).Draw(t, "head"), func(child int) int {
			return child - rapid.IntRange(1, child).Draw(t, "back")
		}))
	})
}

func TestALargeLineageStaysNarrow(t *testing.T) {
	for shape, parent := range map[string]func(int) int{
		"chain":  func(i int) int { return i - 1 },
		"star":   func(i int) int { return min(i-1, 1) },
		"comb":   func(i int) int { return i - 1 - i%2*min(i-1, 1) },
		"binary": func(i int) int { return i / 2 },
	} {
		t.Run(shape, func(t *testing.T) { checkDrawing(t, family(10_000, 1, parent)) })
	}
}
