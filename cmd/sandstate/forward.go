package main

import (
	"context"
	"io"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/gateway"
	"github.com/sandstate/sandstate/schemas"
)

// forwarding is one local address and the guest's port that it leads to.
type forwarding struct {
	Address string `json:"address"`
	Port    int    `json:"port"`
}

func (a *app) forward() *cobra.Command {
	return &cobra.Command{
		Use:   "forward NAME [[ADDRESS:]LOCAL:]PORT...",
		Short: "Lead local ports to ports of a sandbox",
		Long: `Lead local ports to TCP ports of a sandbox's localhost, until Ctrl-C.

It listens on 127.0.0.1 unless an ADDRESS is given, and prints where. LOCAL is
PORT unless given, and 0 picks a free one. A connection wakes the sandbox.`,
		Example: `  sandstate forward web 8080:8000
  sandstate forward web 5173 0:5432`,
		Args: takes("NAME", "LOCAL:PORT..."), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) error {
			pairs := make([]forwarding, len(args)-1)
			for i, arg := range args[1:] {
				var err error
				if pairs[i], err = parseForwarding(arg); err != nil {
					return err
				}
			}
			return a.runForward(cmd.Context(), args[0], pairs)
		},
	}
}

func parseForwarding(text string) (f forwarding, err error) {
	i := strings.LastIndexByte(text, ':')
	if f.Port, err = parseGuestPort(text[i+1:]); err != nil {
		return f, err
	}
	local := strconv.Itoa(f.Port)
	if i >= 0 {
		local = strings.TrimSpace(text[:i])
	}
	if local == "" { // as in kubectl
		local = "0"
	}
	if !strings.Contains(local, ":") {
		local = ":" + local
	}
	host, port, err := net.SplitHostPort(local)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return f, schemas.Errorf(schemas.CodeInvalid, "cannot forward %.80q: write it like 8000, 8080:8000 or 0.0.0.0:8080:8000", text)
	}
	if host == "" {
		host = "127.0.0.1"
	}
	f.Address = net.JoinHostPort(host, port)
	return f, nil
}

func (a *app) runForward(ctx context.Context, name string, pairs []forwarding) error {
	listeners := make([]net.Listener, len(pairs))
	for i, f := range pairs {
		listener, err := gateway.Listen(f.Address)
		if err != nil {
			return err
		}
		defer listener.Close()
		listeners[i], pairs[i].Address = listener, listener.Addr().String()
	}
	s, err := a.sandbox(name, nil)
	if err == nil {
		_, err = s.Get(ctx)
	}
	if err != nil {
		return err
	}
	for _, f := range pairs {
		if err := a.print(f, func(w io.Writer) error { return display.Line(w, "forwarding %s to %s:%d", f.Address, name, f.Port) }); err != nil {
			return err
		}
	}
	all, ctx := errgroup.WithContext(ctx)
	for i, f := range pairs {
		dial := func(ctx context.Context) (net.Conn, error) { return s.Dial(ctx, f.Port) }
		all.Go(func() error { return gateway.Forward(ctx, listeners[i], dial, func(err error) { a.fail(ctx, err) }) })
	}
	return all.Wait()
}
