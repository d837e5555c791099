package pid1

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// A wrong layout would have the host zero pages that are in use.
func TestOnlyAKnownLayoutOfRAMIsTrimmed(t *testing.T) {
	const (
		mib, gib = 1 << 20, 1 << 30
		low      = "00000000-00000fff : Reserved\n00001000-0009fbff : System RAM\n"
		small    = low + "00100000-07ffefff : System RAM\n  01000000-01e01d31 : Kernel code\nfeb00000-feb001ff : virtio-mmio.0\n"
		high     = "100000000-17fffffff : System RAM\n"
	)
	for name, c := range map[string]struct {
		iomem string
		size  int64
		want  []bank
	}{
		"x86":            {small, 128 * mib, []bank{{0, 0, 128 * mib}}},
		"x86, two banks": {low + "00100000-bfffffff : System RAM\n" + high, 5 * gib, []bank{{0, 0, 3 * gib}, {4 * gib, 3 * gib, 2 * gib}}},
		"arm64":          {"40000000-4fffffff : System RAM\n", 256 * mib, []bank{{gib, 0, 256 * mib}}},
		"arm64, with the start reserved": {
			"80000000-801fffff : reserved\n80200000-8fffffff : System RAM\n", 256 * mib, []bank{{2 * gib, 0, 256 * mib}},
		},
		"a larger file":        {small, 256 * mib, nil},
		"a smaller file":       {small, 64 * mib, nil},
		"a short first bank":   {low + "00100000-7fffffff : System RAM\n" + high, 5 * gib, nil},
		"addresses are hidden": {"00000000-00000000 : System RAM\n", 128 * mib, nil},
		"no list":              {"", 128 * mib, nil},
	} {
		require.Equal(t, c.want, banks(c.iomem, c.size), name)
	}
}
