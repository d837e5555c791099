// Command worker is a real worker process for the tests of runs to kill. Its workflows
// count their effects in a ledger, which is a file that a run's input names.
//
//	worker serve
//	worker resume WORKFLOW RUN [SIGNAL JSON]
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/failpoint"
	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

// effect is a step that adds a line to the ledger.
func effect(ctx context.Context, ledger, name string, opts ...workflow.StepOption) error {
	_, err := workflow.Step(ctx, name, nil, func(ctx context.Context, _ any) (any, error) {
		f, err := os.OpenFile(ledger, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		_, err = fmt.Fprintf(f, "%s/%d %s\n", name, workflow.Attempt(ctx), workflow.Key(ctx))
		failpoint.Reach("after-" + name)
		if name == "flaky" && workflow.Attempt(ctx) == 1 {
			err = errors.New("not yet")
		}
		// A test holds a step up with a file.
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			if _, missing := os.Stat(ledger + "-holds-" + name); missing != nil {
				break
			}
		}
		return nil, err
	}, opts...)
	return err
}

var workflows = map[string]*workflow.Workflow[string, string]{
	// tour has one of each kind of step that needs no sandbox.
	"tour": workflow.New("tour", func(ctx context.Context, ledger string) (string, error) {
		err := errors.Join(
			effect(ctx, ledger, "plain"),
			effect(ctx, ledger, "once", workflow.AtMostOnce()),
			effect(ctx, ledger, "flaky", workflow.Retry(2, 50*time.Millisecond, 0)),
			workflow.Sleep(ctx, "nap", 50*time.Millisecond))
		answer, nestedErr := workflow.Go(ctx, "outer", nil, func(ctx context.Context, _ any) (string, error) {
			err := effect(ctx, ledger, "nested")
			answer, waitErr := workflow.Wait[string](ctx, "answer", 0)
			return answer, errors.Join(err, waitErr)
		}).Get()
		return answer, errors.Join(err, nestedErr, effect(ctx, ledger, "last"))
	}),
	// gate has an effect behind a wait, and then waits for the same signal again.
	"gate": workflow.New("gate", func(ctx context.Context, ledger string) (string, error) {
		first, err := workflow.Wait[string](ctx, "answer", 0)
		err = errors.Join(err, effect(ctx, ledger, "gated"))
		second, waitErr := workflow.Wait[string](ctx, "answer", 0)
		return first + second, errors.Join(err, waitErr, effect(ctx, ledger, "second"))
	}),
	// shell counts its steps in the sandbox.
	"shell": workflow.New("shell", func(ctx context.Context, _ string) (string, error) {
		_, err := workflow.Exec(ctx, "count", schemas.ExecRequest{Argv: []string{"sh", "-c", "echo step >>ledger"}})
		data, readErr := workflow.ReadFile(ctx, "read", "ledger")
		return string(data), errors.Join(err, readErr)
	}),
}

func main() {
	if err := work(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func work(ctx context.Context, args []string) error {
	conn, err := nats.Connect(os.Getenv("NATS_URL"), nats.MaxReconnects(-1))
	if err != nil {
		return err
	}
	c, err := client.New(conn)
	if err != nil {
		return err
	}
	lease, err := time.ParseDuration(os.Getenv("LEASE"))
	if err != nil {
		return err
	}
	opts := []workflow.Option{workflow.WithLease(lease), workflow.WithLinger(0)}
	if args[0] == "serve" {
		fmt.Println("ready")
		return workflow.Serve(ctx, c, []workflow.Definition{workflows["tour"], workflows["gate"], workflows["shell"]}, opts...)
	}
	if len(args) > 3 {
		if _, err := c.Run(args[2]).Signal(ctx, schemas.SignalRequest{Name: args[3], Value: schemas.Value(args[4])}); schemas.CodeOf(err) != schemas.CodeConflict && err != nil {
			return err
		}
		fmt.Println("signalled")
	}
	result, err := workflows[args[1]].Resume(ctx, c, args[2], opts...)
	fmt.Println("result", result)
	return err
}
