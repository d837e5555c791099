package test

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The benchmarks named Target each take one row of docs/performance.md or more.

// samples are milliseconds, unless a row says otherwise.
type samples []float64

// time adds how long job takes.
func (s *samples) time(job func()) {
	began := time.Now()
	job()
	*s = append(*s, time.Since(began).Seconds()*1000)
}

// percentile is by nearest rank, so that of fewer than 100 samples the 99th is the largest.
func (s samples) percentile(p float64) float64 {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(p/100*float64(len(s))))-1]
}

// row reports ours beside a baseline. bound is the most that the ratio of their medians is meant to be.
func row(b *testing.B, name string, ours, base samples, bound float64) {
	b.Run(name, func(b *testing.B) {
		for unit, value := range map[string]float64{
			"ns/op": 0, "samples": float64(len(ours)), "p50": ours.percentile(50), "p99": ours.percentile(99),
			"base-p50": base.percentile(50), "base-p99": base.percentile(99), "ratio": ours.percentile(50) / base.percentile(50), "bound": bound,
		} {
			b.ReportMetric(value, unit)
		}
	})
}

var namedVMM sync.Once

// nameVMM adds a line to those with which Go names the hardware.
func (w *world) nameVMM() {
	hosts, err := w.client.Hosts(w.ctx)
	require.NoError(w.t, err)
	p := hosts[0].Platform
	namedVMM.Do(func() { fmt.Printf("vmm: %s %s %s\n", p.VMM, p.Version, p.Accel) })
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	few, many := samples{5, 1, 3}, samples{}
	for i := range 200 {
		many = append(many, float64(200-i))
	}
	require.Equal(t, []float64{3, 5, 100, 198}, []float64{few.percentile(50), few.percentile(99), many.percentile(50), many.percentile(99)})
}
