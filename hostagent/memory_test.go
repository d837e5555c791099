package hostagent

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMemoryIsScarceBelowATenthAvailable(t *testing.T) {
	require.True(t, scarce("MemTotal:       1000 kB\nMemFree:  500 kB\nMemAvailable:     99 kB\n"))
	require.False(t, scarce("MemTotal:       1000 kB\nMemFree:  5 kB\nMemAvailable:    100 kB\n"))
	require.False(t, scarce("MemTotal:       1000 kB\n"))
}
