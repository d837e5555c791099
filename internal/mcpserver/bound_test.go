package mcpserver

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func TestOutputOfAnySizeKeepsItsEndsWithinTheLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		limit := 100 + random.IntN(400)
		e, all := ends{limit: limit}, []byte("first")
		_, _ = e.Write(all)
		for range random.IntN(6) {
			piece := bytes.Repeat([]byte([]string{"a", "é", "\xff", "😀"}[random.IntN(4)]), random.IntN(300))
			_, _ = e.Write(piece)
			all = append(all, piece...)
		}
		_, _ = e.Write([]byte("last"))
		all = append(all, "last"...)

		text := e.text(limit)
		require.LessOrEqual(t, len(text), limit)
		require.LessOrEqual(t, len(e.head)+len(e.tail), 3*limit)
		require.True(t, utf8.ValidString(text))
		require.True(t, strings.HasPrefix(text, "first") && strings.HasSuffix(text, "last"), text)
		require.Equal(t, len(all) > limit, strings.Contains(text, "left out"))
	}
}

func TestPagesOfAListMissNothing(t *testing.T) {
	var items, got []string
	for i := range 100 {
		items = append(items, fmt.Sprint("item", i))
	}
	for skip, more := 0, true; more; {
		page, err := lines(each(items, nil), skip, 64, oneLine)
		require.NoError(t, err)
		page, next, follows := strings.Cut(page, "[more follow: give skip=")
		got, more = append(got, strings.Fields(page)...), follows
		_, _ = fmt.Sscan(strings.TrimSuffix(next, "]"), &skip)
	}
	require.Equal(t, items, got)
}
