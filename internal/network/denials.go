package network

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandstate/sandstate/schemas"
)

const (
	// maxListed is how many destinations one report names.
	maxListed = 16
	// maxReported bounds the memory of what has been reported.
	maxReported = 4096
	// gather lets the denials of one attempt share a report.
	gather = 250 * time.Millisecond
	// The gap between reports triples from the first bound to the second, and
	// starts again after a calm.
	minGap, maxGap, calm = time.Second, 20 * time.Minute, time.Hour
)

// Denials batches what a policy refuses into reports that are few and small
// enough for a permanent log. It is safe for concurrent use.
type Denials struct {
	changed chan struct{}

	mu       sync.Mutex
	reported map[schemas.Denial]bool
	listed   []schemas.Denial
	more     int
	since    time.Time // of the oldest that is not reported yet
	last     time.Time // of the latest report
	gap      time.Duration
}

func newDenials() *Denials {
	return &Denials{changed: make(chan struct{}, 1), reported: map[schemas.Denial]bool{}}
}

func (d *Denials) add(denial schemas.Denial) {
	denial.Name = redact(denial.Name)
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.reported[denial]:
	case len(d.listed) == maxListed:
		d.more++
	default:
		if len(d.reported) == maxReported {
			clear(d.reported)
		}
		if d.reported[denial], d.listed = true, append(d.listed, denial); len(d.listed) == 1 {
			d.since = time.Now()
			take(d.changed)
		}
	}
}

// forget begins afresh, for a new policy.
func (d *Denials) forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.reported)
	for _, denial := range d.listed {
		d.reported[denial] = true
	}
	d.gap = 0
	take(d.changed)
}

// Await returns true once a report is due, or false if ctx ends.
func (d *Denials) Await(ctx context.Context) bool {
	for {
		var due <-chan time.Time
		d.mu.Lock()
		if len(d.listed) > 0 {
			due = time.After(max(time.Until(d.since.Add(gather)), time.Until(d.last.Add(d.gap))))
		}
		d.mu.Unlock()
		select {
		case <-due:
			return true
		case <-d.changed:
		case <-ctx.Done():
			return false
		}
	}
}

// Take returns the destinations that are not reported yet, and the number of
// further denials that did not fit.
func (d *Denials) Take() (listed []schemas.Denial, more int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if listed, more, d.listed, d.more = d.listed, d.more, nil, 0; len(listed) > 0 {
		if time.Since(d.last) > calm {
			d.gap = 0
		}
		d.last, d.gap = time.Now(), min(max(3*d.gap, minGap), maxGap)
	}
	return listed, more
}

// redact keeps the last three labels of a name, since the rest may be data on
// its way out, and nothing that is not plain text.
func redact(name string) string {
	labels := strings.Split(name, ".")
	if len(labels) > 3 {
		labels = slices.Concat([]string{"*"}, labels[len(labels)-3:])
	}
	for i, label := range labels {
		if len(label) > 63 || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_*") != "" {
			labels[i] = "?"
		}
	}
	return strings.Join(labels, ".")
}
