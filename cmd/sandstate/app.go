package main

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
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

func (a *app) chosenNamespace() string {
	return cmp.Or(a.namespace, os.Getenv("SANDSTATE_NAMESPACE"), schemas.DefaultNamespace)
}

// jetStream connects as an operator. The caller closes the connection.
func (a *app) jetStream(name string) (jetstream.JetStream, error) {
	conn, err := a.target.Dial(name)
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn)
}

func (a *app) client() (*client.Client, error) {
	namespace := a.chosenNamespace()
	err := schemas.CheckName("namespace", namespace)
	if err == nil && a.conn == nil {
		a.conn, err = a.target.DialNamespace("sandstate", namespace)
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
	return report(a, doing+" "+name, request, display.State, func(c *client.Client) (schemas.Sandbox, error) {
		return do(c.Sandbox(name), ctx, a.once())
	})
}

// once is the option that --idempotency-key gives.
func (a *app) once() client.CallOption { return client.IdempotencyKey(a.key) }

// report checks the request that will be sent, if given, runs do with a spinner,
// and prints its reply.
func report[Reply any](a *app, doing string, request any, human func(io.Writer, Reply) error, do func(*client.Client) (Reply, error)) error {
	if err := protocol.Normalize(request); err != nil {
		return err
	}
	c, err := a.client()
	if err != nil {
		return err
	}
	progress := display.NewProgress(os.Stderr)
	progress.Step(doing)
	reply, err := do(c)
	if progress.Close(); err != nil {
		return err
	}
	return a.print(reply, func(w io.Writer) error { return human(w, reply) })
}

// each goes on past a name that fails, unless the service is out of reach.
func (a *app) each(ctx context.Context, names []string, do func(name string) error) (failed error) {
	for _, name := range names {
		switch err := do(name); {
		case err == nil:
		case schemas.CodeOf(err) == schemas.CodeUnavailable, a.conn == nil, ctx.Err() != nil:
			return err
		default:
			a.fail(ctx, err)
			failed = exitStatus(1)
		}
	}
	return failed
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
	if err != nil {
		return err
	}
	if _, stored := v.(json.RawMessage); !stored { // the next event has a hash of these very bytes
		line = display.CleanJSON(line)
	}
	_, err = w.Write(append(line, '\n'))
	return err
}
