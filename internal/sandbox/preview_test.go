package sandbox_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

func startedHistory(t *testing.T) *history {
	h := &history{t: t}
	h.do(h.Create("uid", spec, image, "a", "a1"))
	h.do(h.Start(schemas.ReasonRequested, true, new(h.snapshot())))
	return h
}

func TestPreviewsAreBoundedAndExpiredOnesMakeWay(t *testing.T) {
	h, now := startedHistory(t), dawn.Add(123*time.Millisecond)
	id := func(i int) string { return fmt.Sprintf("%032d", i) }
	for i := range sandbox.MaxPreviews {
		c, err := h.CreatePreview(id(i), 65535, now, time.Hour)
		require.NoError(t, err)
		h.do(c)
	}
	folded, err := json.Marshal(h.Previews)
	require.NoError(t, err)
	require.Less(t, len(folded), 6<<10)
	_, err = h.CreatePreview("more", 1, now, time.Hour)
	require.Equal(t, schemas.CodeNoCapacity, schemas.CodeOf(err))

	link, err := h.Previews.Find(id(7), now)
	require.NoError(t, err)
	_, err = h.Previews.Find(id(7), link.ExpiresAt)
	require.Equal(t, schemas.CodeNotFound, schemas.CodeOf(err))
	h.Sequence += 3600 // a history's clock follows its sequence
	c, err := h.CreatePreview("more", 1, link.ExpiresAt, time.Hour)
	require.NoError(t, err)
	h.do(c)
	require.Equal(t, sandbox.Previews{*c.Data.Preview}, h.Previews)
}

func TestResetRevokesPreviews(t *testing.T) {
	h := startedHistory(t)
	c, err := h.CreatePreview("id", 1, dawn, time.Hour)
	require.NoError(t, err)
	h.do(c)
	h.do(h.Reset("the event of a revocation may be missing"))
	require.Empty(t, h.Previews)
}

func TestTimelineEndsWhereMemoryGoesBack(t *testing.T) {
	resume := func(h *history, cold bool) {
		h.do(h.Pause(schemas.ReasonRequested, h.snapshot()))
		h.do(h.Claim("b", "b1"))
		h.do(h.Start(schemas.ReasonRequested, cold, nil))
	}
	for name, end := range map[string]func(*history){
		"a cold resume": func(h *history) { resume(h, true) },
		"a stop":        func(h *history) { h.do(h.Stop(nil)) },
		"a lost host":   func(h *history) { h.do(h.Park(crash, schemas.ReasonRequested, "")) },
		"a rollback":    func(h *history) { h.do(h.RollBack("c", sandbox.Start{Snapshot: h.snapshot()}, true)) },
	} {
		h := startedHistory(t)
		before := h.Timeline
		h.do(h.Checkpoint(schemas.ReasonPeriodic, h.snapshot()))
		resume(h, false)
		require.Equal(t, before, h.Timeline)
		end(h)
		require.Greater(t, h.Timeline, before, name)
	}
}
