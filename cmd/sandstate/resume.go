package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) resume() *cobra.Command {
	var req schemas.ResumeRequest
	cmd := &cobra.Command{
		Use:   "resume NAME",
		Short: "Start a paused or stopped sandbox",
		Long: `Start a paused or stopped sandbox. Any command that needs the guest does that too.

Saved memory loads only on a host with the same VMM and CPU model. Without one,
--cold boots from the disks, which keeps the files and ends the processes.`,
		Example: `  sandstate resume web
  sandstate resume web --host b
  sandstate resume web --cold`,
		Args: takes("NAME"), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.change(cmd.Context(), "resuming", args[0], new(req), func(s *client.Sandbox, ctx context.Context, opts ...client.CallOption) (schemas.Sandbox, error) {
				return s.Resume(ctx, req, opts...)
			})
		},
	}
	cmd.Flags().StringVar(&req.Host, "host", "", "the `HOST` to start it on")
	cmd.Flags().BoolVar(&req.Cold, "cold", false, "boot from the disks and give up saved memory")
	completeFlag(cmd, "host", a.completeHosts)
	return a.keyed(cmd)
}
