package owner

import (
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

// The CPU is judged over a quarter of the idle time, within these bounds.
const minSample, maxSample = 500 * time.Millisecond, 5 * time.Second

// sample is a reading of the guest's load.
type sample struct {
	guestproto.Load
	// began and ended are Run.checkpointing just before and after it.
	began, ended uint64
}

// gauge judges a guest's CPU. A checkpoint's work is not the sandbox's and cannot
// be told from it, so a busy stretch that has one in it counts for nothing. If
// that keeps happening, the gauge adds up short stretches between checkpoints.
type gauge struct {
	last *sample
	// stretch is the time asked for before the next sample.
	stretch time.Duration
	// sum covers that much of the span that a verdict takes.
	sum           guestproto.Load
	covered, span time.Duration
	// spoilt counts the stretches left out since the last verdict.
	spoilt int
}

// next returns how long to wait before the next sample.
func (g *gauge) next(idle schemas.Idle) time.Duration {
	g.span = min(max(time.Duration(idle)/4, minSample), maxSample)
	if g.stretch = g.span; g.spoilt > 1 {
		g.stretch = minSample
	}
	return g.stretch
}

// add takes a sample, and gives a verdict once it has seen enough.
func (g *gauge) add(now sample) (quiet, known bool) {
	earlier := g.last
	if g.last = &now; earlier == nil {
		return false, false
	}
	if checkpointed := earlier.began%2 == 1 || earlier.began != now.ended; checkpointed && !now.QuietSince(earlier.Load) {
		g.spoilt++
		return false, false
	}
	g.sum.Elapsed += now.Elapsed - earlier.Elapsed
	g.sum.Busy += now.Busy - earlier.Busy
	if g.covered += g.stretch; g.covered < g.span {
		return false, false
	}
	quiet = g.sum.QuietSince(guestproto.Load{})
	*g = gauge{last: g.last}
	return quiet, true
}
