package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) verify() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "verify NAME [CHECKPOINT]",
		Short: "Prove that a snapshot can be resumed",
		Long: `Prove that a sandbox's newest snapshot, or a checkpoint, can be resumed: check
every hash, start it in a throwaway VM with no network, and check its filesystems.
The result is recorded as an event, and the sandbox itself is not disturbed.`,
		Example: `  sandstate verify web
  sandstate verify web clean`,
		Args: takes("NAME", "[CHECKPOINT]"), ValidArgsFunction: a.completeCheckpoint,
		RunE: func(cmd *cobra.Command, args []string) error {
			var req schemas.VerifyRequest
			if len(args) > 1 {
				req.Checkpoint = args[1]
			}
			tell := func(w io.Writer, v schemas.Verification) error { return display.Verification(w, args[0], v) }
			return report(a, "verifying "+args[0], nil, tell, func(c *client.Client) (schemas.Verification, error) {
				return c.Sandbox(args[0]).Verify(cmd.Context(), req, a.once())
			})
		},
	})
}
