package test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

// adding takes n steps, each of which adds one. test/temporal has the same.
func adding(ctx context.Context, n int) (sum int, err error) {
	for i := 0; i < n && err == nil; i++ {
		sum, err = workflow.Step(ctx, "add", sum, func(_ context.Context, sum int) (int, error) { return sum + 1, nil })
	}
	return sum, err
}

// temporalServer starts Temporal's dev server, and returns what measures its steps per second.
func temporalServer(b *testing.B) func(runs, steps int) float64 {
	program, err := exec.LookPath("temporal")
	if err != nil {
		b.Log("temporal is not on PATH, so there is nothing to compare with")
		return nil
	}
	driver, port := filepath.Join(scratch, "temporal-driver"), fmt.Sprint(natstest.Port(b))
	out, err := exec.Command("go", "build", "-C", "temporal", "-o", driver, ".").CombinedOutput()
	require.NoError(b, err, "%s", out)
	spawn(b, "Temporal", "Server:", []string{"HOME=" + b.TempDir()}, program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port,
		"--db-filename", filepath.Join(b.TempDir(), "temporal.db"), "--sqlite-pragma", "journal_mode=wal", "--sqlite-pragma", "synchronous=full", "--log-level", "never")
	return func(runs, steps int) float64 {
		out, err := exec.Command(driver, "127.0.0.1:"+port, fmt.Sprint(runs), fmt.Sprint(steps)).CombinedOutput()
		require.NoError(b, err, "%s", out)
		rate, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
		require.NoError(b, err)
		return rate
	}
}

// BenchmarkRunSteps measures steps per second, from the first start to the last result, for
// one run of 500 steps and for 100 runs of 20. Both sides sync every commit, and take turns.
func BenchmarkRunSteps(b *testing.B) {
	w := newWorld(b, 1)
	w.benchHost("a")
	w.projector()
	theirs, code := temporalServer(b), workflow.New("adding", adding)
	serving, stop := context.WithCancel(w.ctx)
	defer stop()
	go func() { _ = workflow.Serve(serving, w.client, []workflow.Definition{code}) }()
	started := 0
	ours := func(runs, steps int) float64 {
		var g errgroup.Group
		began := time.Now()
		for range runs {
			started++
			name := fmt.Sprint("run-", started)
			g.Go(func() error {
				_, err := code.Start(w.ctx, w.client, name, steps)
				if err != nil {
					return err
				}
				sum, err := code.Result(w.ctx, w.client, name)
				if err == nil && sum != steps {
					err = fmt.Errorf("the sum is %d", sum)
				}
				return err
			})
		}
		require.NoError(b, g.Wait())
		rate := float64(runs*steps) / time.Since(began).Seconds()
		// The projector must not work in the other side's time.
		await(b, "the feed to catch up", func() bool { return w.messages(schemas.FeedStream) == w.messages(schemas.LogStream) })
		return rate
	}
	b.ReportMetric(0, "ns/op")
	for _, job := range [][2]int{{1, 500}, {100, 20}} {
		var rates [2][]float64
		for range 5 {
			if rates[0] = append(rates[0], ours(job[0], job[1])); theirs != nil {
				rates[1] = append(rates[1], theirs(job[0], job[1]))
			}
		}
		b.ReportMetric(median(rates[0]), fmt.Sprintf("%d-runs-steps/s", job[0]))
		if theirs != nil {
			b.ReportMetric(median(rates[1]), fmt.Sprintf("%d-runs-temporal-steps/s", job[0]))
			b.ReportMetric(median(rates[0])/median(rates[1]), fmt.Sprintf("%d-runs-ratio", job[0]))
		}
	}
}

func (w *world) messages(name string) uint64 {
	stream, err := w.js.Stream(w.ctx, name)
	require.NoError(w.t, err)
	return stream.CachedInfo().State.Msgs
}

// BenchmarkRunResume measures from a claim to the first new step, after 1,000 steps and 10,000.
func BenchmarkRunResume(b *testing.B) {
	w := newWorld(b, 1)
	w.benchHost("a")
	var leave context.CancelFunc
	code := workflow.New("adding", func(ctx context.Context, n int) (int, error) {
		sum, err := adding(ctx, n)
		require.Equal(b, n, sum, err)
		return workflow.Step(ctx, "new", nil, func(context.Context, any) (int, error) { leave(); return 0, nil })
	})
	var took [2][]float64
	for round := range 8 {
		for i, steps := range []int{1000, 10_000} {
			var ctx context.Context
			ctx, leave = context.WithCancel(w.ctx)
			began := time.Now()
			_, err := code.Run(ctx, w.client, fmt.Sprint("run-", steps), steps)
			require.ErrorIs(b, err, context.Canceled)
			if leave(); round > 0 {
				took[i] = append(took[i], float64(time.Since(began).Microseconds())/1000)
			}
		}
	}
	report(b, "ms", median(took[0]), median(took[1]))
	b.ReportMetric(float64(w.storedBytes(schemas.LogStream))/11_000, "log-B/step")
}
