package test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestARestoredGuestLeavesATrailForTheNextHost(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	hosts := &elsewhere{host: w.host("a")}
	b := w.create("web", schemas.CreateRequest{})
	b.pause()
	require.Empty(t, b.manifest().Trail, "it was booted")
	for range 2 {
		hosts.resume(b, new(samples))
		require.NotEmpty(t, b.manifest().Trail)
	}
}
