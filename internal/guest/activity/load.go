// Package activity reads from /proc what a guest is doing.
package activity

import (
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Load counts as busy whatever is not idle. The kernel times idleness exactly,
// but only samples work, and misses samples when its host is overloaded.
func Load() (guestproto.Load, error) {
	text, err := os.ReadFile("/proc/uptime")
	if err != nil {
		return guestproto.Load{}, err
	}
	var up, idle float64
	if _, err := fmt.Sscan(string(text), &up, &idle); err != nil {
		return guestproto.Load{}, fmt.Errorf("read /proc/uptime: %w", err)
	}
	seconds := func(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
	return guestproto.Load{Elapsed: seconds(up), Busy: seconds(up*float64(runtime.NumCPU()) - idle)}, nil
}
