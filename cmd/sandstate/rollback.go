package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) rollback() *cobra.Command {
	var req schemas.RollbackRequest
	cmd := &cobra.Command{
		Use:   "rollback NAME CHECKPOINT",
		Short: "Take a sandbox back to a checkpoint",
		Long: `Take a sandbox's files and processes back to a checkpoint. The state that it
leaves is checkpointed first, and the command that returns there is printed.

Volumes keep their contents unless --volumes rewind is given. If a kept one has
changed, the checkpoint's memory no longer fits it, and the sandbox boots cold.`,
		Example: `  sandstate rollback web clean
  sandstate rollback web clean --volumes rewind`,
		Args: takes("NAME", "CHECKPOINT"), ValidArgsFunction: a.completeCheckpoint, SuggestFor: []string{"revert", "rewind", "undo"},
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Checkpoint = args[1]
			var again []string
			if req.Volumes == schemas.VolumesRewind {
				again = append(again, "--volumes", req.Volumes)
			}
			if a.namespace != "" {
				again = append(again, "-n", a.namespace)
			}
			tell := func(w io.Writer, r schemas.Rollback) error { return display.Rollback(w, r, again...) }
			return report(a, "rolling back "+args[0], new(req), tell, func(c *client.Client) (schemas.Rollback, error) {
				return c.Sandbox(args[0]).Rollback(cmd.Context(), req, a.once())
			})
		},
	}
	choice(cmd, "volumes", "whether volumes go back too (default keep)", flagtype.Choice(&req.Volumes, schemas.VolumesKeep, schemas.VolumesRewind))
	return a.keyed(cmd)
}
