package sandbox_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sandstate/sandstate/schemas"
)

func host(name, incarnation string, used schemas.Size) schemas.Host {
	return schemas.Host{Name: name, Incarnation: incarnation, State: schemas.HostAlive, Platform: platform, CPUs: 2, Memory: 1 << 30, MemoryUsed: used}
}

func TestPlacementPrefersTheFrozenVMThenTheCacheThenTheLeastLoad(t *testing.T) {
	want := []schemas.Host{host("host", "i1", 3<<28), host("host", "i2", 2<<28), host("z", "i3", 0), host("a", "i4", 1), host("b", "i5", 1)}
	unfit := []schemas.Host{host("full", "i6", 3<<28+1), host("dead", "i7", 0), host("stopping", "i8", 0)}
	unfit[1].State, unfit[2].State = schemas.HostDead, schemas.HostStopping
	needs := running(t).Needs(false)
	rapid.Check(t, func(t *rapid.T) {
		got, err := needs.Place(rapid.Permutation(slices.Concat(want, unfit)).Draw(t, "hosts"))
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestPlacementSaysWhyNoHostWillDo(t *testing.T) {
	for name, c := range map[string]struct {
		change     func(*schemas.Host)
		warm, cold schemas.Code
		text       string
	}{
		"version": {change: func(h *schemas.Host) { h.Platform.Version = "9" }},
		"format":  {func(h *schemas.Host) { h.Platform.Format = "2" }, schemas.CodeIncompatible, "", "--cold"},
		"cpu":     {func(h *schemas.Host) { h.Platform.CPU = "other" }, schemas.CodeIncompatible, "", "--cold"},
		"arch":    {func(h *schemas.Host) { h.Platform.Arch = "arm64" }, schemas.CodeIncompatible, schemas.CodeIncompatible, "arm64"},
		"cpus":    {func(h *schemas.Host) { h.CPUs = 1 }, schemas.CodeNoCapacity, schemas.CodeNoCapacity, "1 cpus"},
		"memory":  {func(h *schemas.Host) { h.Memory = 1 << 27 }, schemas.CodeNoCapacity, schemas.CodeNoCapacity, "256MiB is needed"},
		"left":    {func(h *schemas.Host) { h.State = schemas.HostLeft }, schemas.CodeUnavailable, schemas.CodeUnavailable, "sandstate host"},
	} {
		t.Run(name, func(t *testing.T) {
			h := host("a", "i", 0)
			c.change(&h)
			_, err := running(t).Needs(true).Place([]schemas.Host{h})
			require.Equal(t, c.cold, schemas.CodeOf(err))
			_, err = running(t).Needs(false).Place([]schemas.Host{h})
			require.Equal(t, c.warm, schemas.CodeOf(err))
			require.Contains(t, fmt.Sprint(err), c.text)
		})
	}
}

func TestANamedHostIsTheOnlyCandidate(t *testing.T) {
	needs, hosts := running(t).Needs(false), []schemas.Host{host("host", "i1", 0), host("b", "i2", 0)}
	needs.Host = "b"
	got, err := needs.Place(hosts)
	require.NoError(t, err)
	require.Equal(t, hosts[1:], got)
	_, err = needs.Place(hosts[:1])
	require.Equal(t, schemas.CodeNotFound, schemas.CodeOf(err))
}
