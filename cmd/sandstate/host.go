package main

import (
	"context"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/hostagent"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

// hostMemory is a host agent's soft limit on its own memory.
const hostMemory = 200 << 20

func (a *app) host() *cobra.Command {
	cfg := hostagent.Config{Ready: sayReady}
	cmd := &cobra.Command{
		Use:   "host --name NAME --dir DIR",
		Short: "Run a host agent",
		Long: `Run a host agent, which serves commands and runs sandboxes on this machine.

It prints "ready" once it serves. SIGTERM or Ctrl-C pauses its sandboxes first. If
it dies instead, another host restores them once its lease has run out. Its folder
holds only caches, and can be deleted whenever it is not running.`,
		Example: `  sandstate host --name a --dir /var/lib/sandstate/a
  sandstate host --name b --dir /var/lib/sandstate/b --memory 48G --cache-size 100G`,
		Args: takes(),
	}
	cmd.Flags().StringVar(&cfg.Name, "name", "", "the host's `NAME`")
	cmd.Flags().StringVar(&cfg.Dir, "dir", "", "the host's own `DIR`")
	hostFlags(cmd, &cfg)
	completeFlag(cmd, "dir", completeFolders)
	return daemon(cmd, func(ctx context.Context, logger *slog.Logger) (err error) {
		if cfg.Name == "" || cfg.Dir == "" {
			return usage(cmd, "host needs --name and --dir")
		}
		if err := schemas.CheckName(schemas.KindHost, cfg.Name); err != nil {
			return err
		}
		limitMemory(hostMemory)
		cfg.Logger = logger
		if cfg.Conn, err = a.dialDaemon(ctx, "sandstate host "+cfg.Name, logger); err != nil {
			return err
		}
		defer cfg.Conn.Close()
		return hostagent.Run(ctx, cfg)
	})
}

func hostFlags(cmd *cobra.Command, cfg *hostagent.Config) {
	f := cmd.Flags()
	choice(cmd, "vmm", "what runs the guests; auto tries Firecracker first (default auto)", flagtype.Choice(&cfg.VMM, "auto", "firecracker", "qemu"))
	choice(cmd, "accel", "KVM or emulation; auto tries KVM first (default auto)", flagtype.Choice(&cfg.Accel, "auto", "kvm", "tcg"))
	f.BoolVar(&cfg.NoJail, "no-jail", false, "run VMMs unconfined, even as root")
	f.Var(flagtype.Duration(&cfg.Lease), "lease", "how long a host may be silent before others take its sandboxes (default 10s)")
	f.Var(flagtype.Duration(&cfg.CheckpointInterval), "checkpoint-interval", "how often a running sandbox is checkpointed (default 30s)")
	f.Var(flagtype.Size(&cfg.Memory), "memory", "the guest memory that a host offers (default 80% of the machine's)")
	f.Var(flagtype.Duration(&cfg.KeepFrozen), "keep-frozen", "how long a paused sandbox's VM waits for a quick resume (default 1m)")
	f.Var(flagtype.Size(&cfg.CacheSize), "cache-size", "the bound on a host's cache of layers (default 10GiB)")
	f.Var(flagtype.Duration(&cfg.CollectInterval), "gc-interval", "the least time between automatic collections of garbage (default 1m)")
	f.Var(flagtype.Duration(&cfg.CollectGrace), "gc-grace", "how long a collection spares work that may be abandoned (default 1h)")
	networkFlags(cmd, &cfg.Network)
}
