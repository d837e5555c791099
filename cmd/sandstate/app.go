package main

import (
	"cmp"
	"context"
	"io"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// app holds the flags that commands share, and the connection once it is made.
type app struct {
	target    connect.Target
	namespace string
	json      bool
	key       string

	completing bool
	signals    chan os.Signal
	conn       *nats.Conn
}

func (a *app) client() (*client.Client, error) {
	namespace := cmp.Or(a.namespace, os.Getenv("SANDSTATE_NAMESPACE"), schemas.DefaultNamespace)
	err := schemas.CheckName("namespace", namespace)
	if err == nil && a.conn == nil {
		a.conn, err = a.target.Dial("sandstate")
	}
	if err != nil {
		return nil, err
	}
	return client.New(a.conn, client.WithNamespace(namespace))
}

// sandbox connects, after checking the request that will be sent, if given.
func (a *app) sandbox(name string, request any) (*client.Sandbox, error) {
	if err := protocol.Normalize(request); err != nil {
		return nil, err
	}
	c, err := a.client()
	if err != nil {
		return nil, err
	}
	return c.Sandbox(name), nil
}

// keyed gives a command that changes something its --idempotency-key.
func (a *app) keyed(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringVar(&a.key, "idempotency-key", "", "a repeat with the same `KEY` gets the first outcome and does nothing again")
	return cmd
}

// change is one of the client's calls that change a sandbox's state.
type change func(*client.Sandbox, context.Context, ...client.CallOption) (schemas.Sandbox, error)

// change runs do with a spinner, and prints the state that results.
func (a *app) change(ctx context.Context, doing, name string, request any, do change) error {
	s, err := a.sandbox(name, request)
	if err != nil {
		return err
	}
	progress := display.NewProgress(os.Stderr)
	progress.Step(doing + " " + name)
	state, err := do(s, ctx, client.IdempotencyKey(a.key))
	if progress.Close(); err != nil {
		return err
	}
	return a.print(state, func(w io.Writer) error { return display.State(w, state) })
}

// print writes a result to stdout: wire with --json, and otherwise by human, if any.
func (a *app) print(wire any, human func(io.Writer) error) error {
	switch {
	case a.json:
		return writeJSON(os.Stdout, wire)
	case human != nil:
		return human(os.Stdout)
	}
	return nil
}

func writeJSON(w io.Writer, v any) error {
	line, err := protocol.Marshal(v)
	if err == nil {
		_, err = w.Write(append(line, '\n'))
	}
	return err
}
