package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/projector"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) projector() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "projector",
		Short: "Run a projector",
		Long: `Run a projector, which turns the log into current state in KV buckets and into
the subscribers' feed. Several may run at once. It prints "ready" once it serves.

With --dir it also signs the audit trail. Its key is made there, and never enters NATS.`,
		Example: `  sandstate projector --dir /var/lib/sandstate/projector
  sandstate projector rebuild`,
		Args: subcommandOnly, SuggestionsMinimumDistance: 2,
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the `DIR` for its audit key and the last heads that it has signed")
	completeFlag(cmd, "dir", completeFolders)
	cmd.AddCommand(a.rebuild())
	return daemon(cmd, func(ctx context.Context, logger *slog.Logger) error {
		a.target.InboxPrefix = cmp.Or(a.target.InboxPrefix, schemas.InboxPrefix(schemas.SystemNamespace))
		conn, err := a.dialDaemon(ctx, "sandstate projector", logger)
		if err != nil {
			return err
		}
		defer conn.Close()
		return projector.Run(ctx, projector.Config{Conn: conn, Dir: dir, Logger: logger, Ready: sayReady})
	})
}

func (a *app) rebuild() *cobra.Command {
	return &cobra.Command{
		Use:   "rebuild",
		Short: "Make the KV buckets agree with the log",
		Long: `Make the KV buckets agree with the log. Nothing is announced on the feed again,
and projectors may keep running meanwhile.`,
		Example: "  sandstate projector rebuild",
		Args:    takes(), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			conn, err := a.dialDaemon(cmd.Context(), "sandstate projector rebuild", slog.Default())
			if err != nil {
				return err
			}
			defer conn.Close()
			progress := display.NewProgress(os.Stderr)
			defer progress.Close()
			err = projector.Rebuild(cmd.Context(), conn, func(done, total uint64) { progress.Count("replaying events", int64(done), int64(total)) })
			if err == nil {
				progress.Note("the buckets agree with the log")
			}
			return err
		},
	}
}
