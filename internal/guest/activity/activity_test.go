package activity

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestManyIdleCPUsAreQuiet(t *testing.T) {
	// All 32 idle from 10.009 s to 10.5 s, and again until 11.009 s.
	first, err := loadOf("10.00 300.28\n", 10009*time.Millisecond, 32)
	require.NoError(t, err)
	second, err := loadOf("10.50 316.00\n", 10500*time.Millisecond, 32)
	require.NoError(t, err)
	require.True(t, second.QuietSince(first))

	// One of them works for a fifth of the time.
	third, err := loadOf("11.00 332.18\n", 11009*time.Millisecond, 32)
	require.NoError(t, err)
	require.False(t, third.QuietSince(second))
}

func TestAClockThatIsReadLateAddsNoWork(t *testing.T) {
	load, err := loadOf("10.00 10.00\n", 11*time.Second, 1)
	require.NoError(t, err)
	require.LessOrEqual(t, load.Busy, resolution)
}

func TestAListenerIsFoundByItsSession(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	session, err := unix.Getsid(0)
	require.NoError(t, err)
	if session == 0 {
		t.Skip("the session's leader is outside this PID namespace")
	}
	var listeners Listeners
	for range 2 { // the second answer is from memory
		sessions, err := listeners.Sessions()
		require.NoError(t, err)
		require.True(t, sessions[session])
	}
}
