// Command temporal has Temporal do the steps of BenchmarkRunSteps, as activities, and
// prints how many it did a second. It is a module of its own, so that sandstate does
// not depend on Temporal's SDK.
//
//	temporal ADDRESS RUNS STEPS
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
	"golang.org/x/sync/errgroup"
)

func add(_ context.Context, sum int) (int, error) { return sum + 1, nil }

func adding(ctx workflow.Context, n int) (sum int, err error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: time.Minute})
	for i := 0; i < n && err == nil; i++ {
		err = workflow.ExecuteActivity(ctx, add, sum).Get(ctx, &sum)
	}
	return sum, err
}

func main() {
	var runs, steps int
	if _, err := fmt.Sscan(os.Args[2]+" "+os.Args[3], &runs, &steps); err != nil {
		log.Fatal(err)
	}
	rate, err := measure(os.Args[1], runs, steps)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(rate)
}

func measure(address string, runs, steps int) (float64, error) {
	c, err := client.Dial(client.Options{HostPort: address, Logger: sdklog.NewStructuredLogger(slog.New(slog.DiscardHandler))})
	if err != nil {
		return 0, err
	}
	defer c.Close()
	const queue = "bench"
	w := worker.New(c, queue, worker.Options{MaxConcurrentActivityTaskPollers: 16, MaxConcurrentWorkflowTaskPollers: 16})
	w.RegisterWorkflow(adding)
	w.RegisterActivity(add)
	if err := w.Start(); err != nil {
		return 0, err
	}
	defer w.Stop()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	one := func(steps int) error {
		run, err := c.ExecuteWorkflow(ctx, client.StartWorkflowOptions{TaskQueue: queue}, adding, steps)
		if err != nil {
			return err
		}
		var sum int
		if err := run.Get(ctx, &sum); err != nil || sum == steps {
			return err
		}
		return fmt.Errorf("the sum is %d", sum)
	}
	if err := one(5); err != nil { // so that the worker's start is not measured
		return 0, err
	}
	var g errgroup.Group
	began := time.Now()
	for range runs {
		g.Go(func() error { return one(steps) })
	}
	err = g.Wait()
	return float64(runs*steps) / time.Since(began).Seconds(), err
}
