package tools

import (
	"os"
	"strings"
	"sync/atomic"
	"time"
)

// startPulse writes a [Pulse] after each second in which a disk was used or
// progress was called.
func startPulse() (progress func()) {
	var worked atomic.Bool
	go func() {
		var last string
		for range time.Tick(time.Second) {
			if now := diskCounts(); worked.Swap(false) || now != last {
				last = now
				_, _ = os.Stderr.Write([]byte{Pulse}) // a host that misses them gives up
			}
		}
	}()
	return func() { worked.Store(true) }
}

// diskCounts changes whenever a read or a write finishes. It leaves out the
// times in /proc/diskstats, which also run while a request is stuck.
func diskCounts() (counts string) {
	const reads, writes = 3, 7
	stats, _ := os.ReadFile("/proc/diskstats")
	for line := range strings.Lines(string(stats)) {
		if fields := strings.Fields(line); len(fields) > writes {
			counts += fields[reads] + " " + fields[writes] + " "
		}
	}
	return counts
}
