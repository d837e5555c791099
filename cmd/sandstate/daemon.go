package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/internal/monitor"
)

// daemon makes cmd run serve, which is to return once its context ends.
func daemon(cmd *cobra.Command, serve func(context.Context, *slog.Logger) error) *cobra.Command {
	level, format, address := "info", "text", ""
	choice(cmd, "log-format", "how a line of the log is written", flagtype.Choice(&format, "text", "json"))
	cmd.Flags().StringVar(&address, "http", "", "the `ADDRESS` at which to serve /metrics, /healthz and /readyz (default none)")
	completeFlag(cmd, "http", cobra.NoFileCompletions)
	choice(cmd, "log-level", "the least that is logged", flagtype.Choice(&level, "debug", "info", "warn", "error"))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var least slog.Level
		if err := least.UnmarshalText([]byte(level)); err != nil {
			return err
		}
		// Ctrl-C also ends whatever reads a piped log, and the next line of it
		// must not cut the shutdown short.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		ctx, logger := cmd.Context(), slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: least}))
		if format == "json" {
			logger = slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: least}))
		}
		if address != "" {
			at, stop, err := monitor.Serve(address)
			if err != nil {
				return err
			}
			defer stop()
			defer monitor.Require(func() error { return phase(ctx) })()
			logger.Info("serving metrics", "url", "http://"+at.String()+"/metrics")
		}
		defer context.AfterFunc(ctx, func() { logger.Info("stopping; a second signal exits at once") })()
		err := serve(ctx, logger)
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	return cmd
}

// dialDaemon connects to a NATS that init has prepared.
func (a *app) dialDaemon(ctx context.Context, name string, logger *slog.Logger) (*nats.Conn, error) {
	conn, err := a.target.Dial(name, connect.Daemon(name, logger)...)
	if err != nil {
		return nil, err
	}
	if err := connect.Missing(ctx, conn); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

var saidReady atomic.Bool

func sayReady() {
	saidReady.Store(true)
	fmt.Println("ready")
}

// phase says why a daemon is not ready, whatever its parts say.
func phase(ctx context.Context) error {
	switch {
	case ctx.Err() != nil:
		return errors.New("stopping")
	case !saidReady.Load():
		return errors.New("starting")
	}
	return nil
}
