package runner

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/run"
	"github.com/sandstate/sandstate/internal/runlog"
)

func TestIndexesStayWithinTheirRoomButForTheLast(t *testing.T) {
	empty := new(runlog.Index).Size()
	for room, want := range map[int][]string{2 * empty: {"a", "c"}, empty - 1: {"c"}} {
		c := newIndexes(room)
		for _, name := range []string{"a", "b", "a", "c"} {
			_, release := c.take(run.Address("default", name))
			release()
		}
		var kept []string
		for _, address := range c.kept.Keys() {
			kept = append(kept, address.Name)
		}
		require.Equal(t, want, kept)
		require.Equal(t, len(want)*empty, c.size)
	}
}
