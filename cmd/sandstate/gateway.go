package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/internal/gateway"
	"github.com/sandstate/sandstate/internal/monitor"
	"github.com/sandstate/sandstate/internal/protocol"
)

func (a *app) gateway() *cobra.Command {
	var listen, public string
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Run a gateway, which serves preview links",
		Long: `Run a gateway, which serves the preview links of every namespace over HTTP and
WebSocket. It keeps no state, so several may run at once. It prints "ready" once
it serves.

Each port of each sandbox gets a subdomain of --url. For other machines, put a
proxy with a wildcard certificate in front, and have it pass on the Host header.`,
		Example: `  sandstate gateway
  sandstate gateway --listen 10.0.0.5:7380 --url https://preview.example.com`,
		Args: takes(),
	}
	cmd.Flags().StringVar(&listen, "listen", gateway.DefaultAddress, "the `ADDRESS` to listen on; port 0 picks a free one")
	cmd.Flags().StringVar(&public, "url", "", "the public `URL`, whose subdomains lead here (default http://localhost:PORT)")
	return daemon(cmd, func(ctx context.Context, logger *slog.Logger) (err error) {
		cfg := gateway.Config{Logger: logger, Ready: sayReady}
		if public != "" {
			if cfg.URL, err = protocol.ParseGateway(public); err != nil {
				return err
			}
		}
		if cfg.Listener, err = gateway.Listen(listen); err != nil {
			return err
		}
		defer cfg.Listener.Close()
		// It needs no right to JetStream, so it does not look for the streams.
		const name = "sandstate gateway"
		if cfg.Conn, err = a.target.Dial(name, connect.Daemon(name, logger)...); err != nil {
			return err
		}
		defer cfg.Conn.Close()
		defer monitor.Require(func() error {
			if !cfg.Conn.IsConnected() {
				return errors.New("the gateway is not connected to NATS")
			}
			return nil
		})()
		return gateway.Run(ctx, cfg)
	})
}
