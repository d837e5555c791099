package main

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMemoryLimitRisesWithWhatIsInUse(t *testing.T) {
	held := make([]byte, hostMemory)
	runtime.GC()
	require.GreaterOrEqual(t, roomyLimit(hostMemory), int64(hostMemory*3/2))
	require.EqualValues(t, 1<<40, roomyLimit(1<<40))
	runtime.KeepAlive(held)
}
