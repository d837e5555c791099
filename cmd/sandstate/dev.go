package main

import (
	"context"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/internal/dev"
)

// serverMemory is what dev allows for NATS and the projector.
const serverMemory = 512 << 20

func (a *app) dev() *cobra.Command {
	cfg := dev.Config{Hosts: 1}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run everything on this machine",
		Long: `Run everything in one process: setup, a NATS server on loopback that syncs every
write, init, a projector, a gateway and hosts named dev-1, dev-2 and so on.

It prints "ready" once it serves. Ctrl-C pauses every sandbox, and they carry on
after the next start with the same --dir.`,
		Example: `  sandstate dev
  sandstate dev --hosts 2 --images tiny
  sandstate dev --dir ./state --listen 127.0.0.1:0 --hosts 0`,
		Args: takes(),
	}
	f := cmd.Flags()
	f.StringVar(&cfg.Dir, "dir", "", "the `DIR` for all data (default ~/.local/state/sandstate/dev)")
	f.StringVar(&cfg.Listen, "listen", "127.0.0.1:4222", "the loopback `ADDRESS` of NATS; port 0 picks a free one")
	f.StringVar(&cfg.Gateway, "gateway-listen", "", "the `ADDRESS` of the gateway for previews (default 127.0.0.1:7380, or a free port)")
	f.Var(flagtype.Count(&cfg.Hosts, 0), "hosts", "how many hosts to run; may be 0")
	imagesFlag(cmd, &cfg.Setup.Images, "build and upload")
	hostFlags(cmd, &cfg.Host)
	completeFlag(cmd, "dir", completeFolders)
	return daemon(cmd, func(ctx context.Context, logger *slog.Logger) error {
		if cfg.Hosts > 64 {
			return usage(cmd, "dev runs at most 64 hosts")
		}
		limitMemory(serverMemory + int64(cfg.Hosts)*hostMemory)
		progress := display.NewProgress(os.Stderr)
		defer progress.Close()
		cfg.Logger, cfg.Report = logger, progress
		cfg.Setup.Progress, cfg.Setup.Images = progress.Announce, imageNames(cfg.Setup.Images)
		cfg.Ready = func(url string) {
			progress.Note("serving at NATS_URL=%s", url)
			sayReady()
		}
		return dev.Run(ctx, cfg)
	})
}
