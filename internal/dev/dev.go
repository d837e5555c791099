// Package dev runs all of sandstate in one process: a NATS server on loopback,
// a projector, a gateway and some hosts.
package dev

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/hostagent"
	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/internal/gateway"
	"github.com/sandstate/sandstate/internal/guestos"
	"github.com/sandstate/sandstate/internal/install"
	"github.com/sandstate/sandstate/projector"
	"github.com/sandstate/sandstate/schemas"
)

// Config is what [Run] needs.
type Config struct {
	// Dir holds JetStream's data and the hosts' folders. The default is
	// sandstate/dev in the user's state folder.
	Dir string
	// Listen is a loopback address. Port 0 picks a free one.
	Listen string
	// Gateway is where previews are served. The default is the gateway's usual
	// address or, if that is taken, any free port of loopback.
	Gateway string
	Hosts   int
	Setup   guestos.Options
	// Host has the settings that all hosts share.
	Host   hostagent.Config
	Report install.Reporter
	Logger *slog.Logger
	// Ready is called once everything serves.
	Ready func(url string)
}

// Run serves until ctx ends or a part fails. The hosts pause their sandboxes
// before the projector and NATS stop.
func Run(ctx context.Context, cfg Config) error {
	host, port, err := parseListen(cfg.Listen)
	if err != nil {
		return err
	}
	if cfg.Dir == "" {
		if cfg.Dir, err = defaultDir(); err != nil {
			return err
		}
	}
	lock, err := lockDir(cfg.Dir)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	total, free, err := diskSpace(cfg.Dir)
	if err != nil {
		return err
	}
	// The server starts before the slow setup, so that a busy port is told at
	// once. Its own limit would follow the free space, and could fall below the
	// bucket's cap by the next start.
	server, err := startServer(host, port, filepath.Join(cfg.Dir, "nats"), total, cfg.Logger.With("part", "nats"))
	if err != nil {
		return err
	}
	defer stopServer(server)
	previews, err := listenForPreviews(cfg.Gateway)
	if err != nil {
		return err
	}
	defer func() { _ = previews.Close() }()
	url := "nats://" + server.Addr().String()
	if err := prepare(ctx, cfg, url, schemas.Size(free/4*3)); err != nil {
		return err
	}
	return serve(ctx, cfg, url, previews)
}

func listenForPreviews(address string) (net.Listener, error) {
	listener, err := gateway.Listen(cmp.Or(address, gateway.DefaultAddress))
	if err != nil && address == "" {
		return gateway.Listen("127.0.0.1:0")
	}
	return listener, err
}

func prepare(ctx context.Context, cfg Config, url string, room schemas.Size) error {
	assets, err := guestos.Setup(ctx, cfg.Setup)
	if err != nil {
		return err
	}
	return withConn(url, "init", cfg.Logger, func(conn *nats.Conn) error {
		js, err := jetstream.New(conn)
		if err != nil {
			return err
		}
		if err := install.Storage(ctx, js, install.Options{Room: room}, cfg.Report); err != nil {
			return err
		}
		return install.Images(ctx, js, assets, cfg.Setup.Images, cfg.Report)
	})
}

func withConn(url, part string, logger *slog.Logger, run func(*nats.Conn) error) error {
	conn, err := nats.Connect(url, connect.Daemon("sandstate "+part, logger)...)
	if err == nil {
		defer conn.Close()
		err = run(conn)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", part, err)
	}
	return nil
}

func serve(ctx context.Context, cfg Config, url string, previews net.Listener) error {
	all, ctx := errgroup.WithContext(ctx)
	ready := make(chan struct{}, cfg.Hosts+2)
	signal := func() { ready <- struct{}{} }

	projecting, stopProjector := context.WithCancel(context.WithoutCancel(ctx))
	defer stopProjector()
	all.Go(func() error {
		logger := cfg.Logger.With("part", "projector")
		return withConn(url, "projector", logger, func(conn *nats.Conn) error {
			return projector.Run(projecting, projector.Config{Conn: conn, Dir: filepath.Join(cfg.Dir, "projector"), Logger: logger, Ready: signal})
		})
	})
	serving, ctx := errgroup.WithContext(ctx)
	serving.Go(func() error {
		logger := cfg.Logger.With("part", "gateway")
		return withConn(url, "gateway", logger, func(conn *nats.Conn) error {
			return gateway.Run(ctx, gateway.Config{Conn: conn, Listener: previews, Fallback: true, Logger: logger, Ready: signal})
		})
	})
	for i := range cfg.Hosts {
		h := cfg.Host
		h.Name, h.Ready = fmt.Sprintf("dev-%d", i+1), signal
		h.Dir, h.Logger = filepath.Join(cfg.Dir, h.Name), cfg.Logger
		serving.Go(func() error {
			return withConn(url, "host "+h.Name, h.Logger, func(conn *nats.Conn) error {
				h.Conn = conn
				return hostagent.Run(ctx, h)
			})
		})
	}
	for waiting := cfg.Hosts + 2; ctx.Err() == nil; {
		select {
		case <-ready:
			if waiting--; waiting == 0 {
				cfg.Ready(url)
			}
		case <-ctx.Done():
		}
	}
	err := serving.Wait()
	stopProjector()
	if projectorErr := all.Wait(); projectorErr != nil {
		return projectorErr
	}
	return err
}
