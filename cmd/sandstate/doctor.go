package main

import (
	"os"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/doctor"
)

func (a *app) doctor() *cobra.Command {
	opts := doctor.Options{Dial: func() (*nats.Conn, error) { return a.target.Dial("sandstate doctor") }}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this machine and NATS",
		Long: `Check that this machine can be a host and that NATS can keep its promise: KVM, FUSE,
Firecracker and QEMU, cgroups, the NATS version, replicas and fsync. It also lists the
paused sandboxes that an upgrade of the VMM would strand.

Each finding comes with its remedy. The exit status is 1 only for a failure, which
is something that stops the service from working. Run it as the host's user.`,
		Example: `  sandstate doctor
  sandstate doctor --monitor http://127.0.0.1:8222     # also read that server's fsync setting
  sandstate doctor --json`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			progress := display.NewProgress(os.Stderr)
			progress.Step("checking")
			report := doctor.Run(cmd.Context(), opts)
			progress.Close()
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			if err := a.print(report, report.Print); err != nil || !report.Failed() {
				return err
			}
			return exitStatus(1)
		},
	}
	cmd.Flags().StringSliceVar(&opts.Monitors, "monitor", nil, "the `URL` of a NATS server's monitoring port; may be repeated")
	completeFlag(cmd, "monitor", cobra.NoFileCompletions)
	return cmd
}
