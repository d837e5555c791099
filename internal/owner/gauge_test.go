package owner

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

// verdicts watches a guest for five minutes, and counts the quiet ones and the
// busy ones. The guest works for a percentage of the time, and flat out during a
// checkpoint.
func verdicts(idle, interval, checkpoint time.Duration, percent int) map[bool]int {
	const tick = 10 * time.Millisecond
	var g gauge
	var load guestproto.Load
	counts := map[bool]int{}
	for load.Elapsed < 5*time.Minute {
		for end := load.Elapsed + g.next(schemas.Idle(idle)) + tick; load.Elapsed < end; load.Elapsed += tick {
			if load.Elapsed%interval < checkpoint {
				load.Busy += tick
			} else {
				load.Busy += tick * time.Duration(percent) / 100
			}
		}
		checkpointing := 2*uint64(load.Elapsed/interval) + 1
		if load.Elapsed%interval >= checkpoint {
			checkpointing++
		}
		if quiet, known := g.add(sample{load, checkpointing, checkpointing}); known {
			counts[quiet]++
		}
	}
	return counts
}

func TestCheckpointsHideNeitherAnIdleGuestNorABusyOne(t *testing.T) {
	for _, idle := range []time.Duration{time.Second, 10 * time.Second, 5 * time.Minute} {
		for interval, checkpoint := range map[time.Duration]time.Duration{
			time.Second:      200 * time.Millisecond,
			3 * time.Second:  20 * time.Millisecond,
			5 * time.Second:  time.Second,
			30 * time.Second: 7 * time.Second,
		} {
			for percent, quiet := range map[int]bool{3: true, 15: false, 100: false} {
				counts := verdicts(idle, interval, checkpoint, percent)
				require.Greater(t, counts[quiet], 5, "idle %v, interval %v, %d%%", idle, interval, percent)
				require.Zero(t, counts[!quiet], "idle %v, interval %v, %d%%", idle, interval, percent)
			}
		}
	}
}
