package main

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/backup"
	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/install"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) backup() *cobra.Command {
	return &cobra.Command{
		Use:   "backup DIR",
		Short: "Copy the whole installation into a folder",
		Long: `Copy every namespace into a new folder, as of one moment, while all work goes on.
The copy has every step that was acknowledged before it began, and every secret.

If the installation has damage, the rest is still copied, and the exit status is 1.`,
		Example: "  sandstate backup /backups/2027-01-04",
		Args:    takes("DIR"), ValidArgsFunction: completeFolders,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.copyAll(cmd, "copied", args[0], backup.Take)
		},
	}
}

func (a *app) restore() *cobra.Command {
	var opts install.Options
	cmd := &cobra.Command{
		Use:   "restore DIR",
		Short: "Put a backup into an empty NATS",
		Long: `Put a backup into an empty NATS, in place of init. Sandboxes that ran come back paused.
Start the hosts and the projector afterwards. If it is cut short, run it again.

On a cluster it makes as many replicas as the original had, or as init has made if that is more.`,
		Example: "  sandstate restore /backups/2027-01-04 --server nats://new:4222",
		Args:    takes("DIR"), ValidArgsFunction: completeFolders,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkStorage(cmd, opts); err != nil {
				return err
			}
			return a.copyAll(cmd, "restored", args[0], func(ctx context.Context, js jetstream.JetStream, dir string, report backup.Reporter) (backup.Manifest, error) {
				return backup.Restore(ctx, js, dir, opts, report)
			})
		},
	}
	storageFlags(cmd, &opts)
	return cmd
}

type copier func(context.Context, jetstream.JetStream, string, backup.Reporter) (backup.Manifest, error)

func (a *app) copyAll(cmd *cobra.Command, did, dir string, run copier) error {
	if dir == "" {
		return usage(cmd, "%s needs DIR", cmd.Name())
	}
	js, err := a.jetStream(cmd.CommandPath())
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	if err := connect.Missing(cmd.Context(), js.Conn()); errors.Is(err, connect.ErrNoJetStream) {
		return err
	}
	progress := display.NewProgress(os.Stderr)
	m, err := run(cmd.Context(), js, dir, progress)
	if progress.Close(); err != nil {
		return err
	}
	err = a.print(m, func(w io.Writer) error {
		return display.Line(w, "%s %d events and %d objects (%v), as of %s", did, m.Events, m.Objects, m.Bytes, m.TakenAt.Local().Format(time.RFC3339))
	})
	for _, damage := range m.Damage {
		a.fail(cmd.Context(), schemas.Errorf(schemas.CodeCorrupt, "the original was damaged: %s", damage))
		err = errors.Join(err, exitStatus(1))
	}
	return err
}
