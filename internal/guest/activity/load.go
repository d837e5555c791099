// Package activity reads from /proc what a guest is doing.
package activity

import (
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// resolution is that of /proc/uptime, which rounds down.
const resolution = 10 * time.Millisecond

// Load counts as busy whatever is not idle. The kernel times idleness exactly,
// but only samples work, and misses samples when its host is overloaded.
func Load() (guestproto.Load, error) {
	f, err := os.Open("/proc/uptime")
	if err != nil {
		return guestproto.Load{}, err
	}
	defer f.Close()
	var text [64]byte
	var clock unix.Timespec
	n, err := f.Read(text[:])
	if err == nil {
		err = unix.ClockGettime(unix.CLOCK_BOOTTIME, &clock)
	}
	if err != nil {
		return guestproto.Load{}, err
	}
	return loadOf(string(text[:n]), time.Duration(clock.Nano()), runtime.NumCPU())
}

// loadOf refines the uptime by a clock read just after it, since each CPU adds
// its rounding error again.
func loadOf(uptime string, clock time.Duration, cpus int) (guestproto.Load, error) {
	var up, idle float64
	if _, err := fmt.Sscan(uptime, &up, &idle); err != nil {
		return guestproto.Load{}, fmt.Errorf("read /proc/uptime: %w", err)
	}
	seconds := func(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
	elapsed := min(max(clock, seconds(up)), seconds(up)+resolution)
	return guestproto.Load{Elapsed: elapsed, Busy: elapsed*time.Duration(cpus) - seconds(idle)}, nil
}
