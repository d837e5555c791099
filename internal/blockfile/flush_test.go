package blockfile

import (
	"bytes"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/objectstore"
)

// Each write that the server has taken holds a buffer of maxWrite bytes, however short it is.
func TestASlowOverlayLeavesTheRestOfAFlushWithTheKernel(t *testing.T) {
	h := startHost(t, natstest.Start(t, 1))
	model := make([]byte, 400*2*pageSize)
	f, user := h.attach(t, objectstore.Blob{Size: int64(len(model))})
	for off := 0; off < len(model); off += 2 * pageSize {
		user.do(t, request{Op: "store", Off: int64(off), Data: []byte("changed")})
		copy(model[off:], "changed")
	}

	f.mu.Lock()
	release := sync.OnceFunc(f.mu.Unlock)
	defer release()
	flushed := make(chan error, 1)
	go func() { flushed <- Flush(t.Context(), f) }()
	const most = 32
	var taken int
	stacks := make([]byte, 8<<20)
	require.Eventually(t, func() bool {
		now := stacks[:runtime.Stack(stacks, true)]
		taken = bytes.Count(now, []byte("(*File).change("))
		listening := bytes.Contains(now, []byte(".readRequest("))
		return taken > most || taken > most/2 && !listening
	}, time.Minute, 10*time.Millisecond)
	require.LessOrEqual(t, taken, most)

	release()
	require.NoError(t, <-flushed)
	h.requireBlob(t, checkpoint(t, f), model)
}
