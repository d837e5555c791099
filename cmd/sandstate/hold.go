package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) hold() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "hold NAME DURATION",
		Short: "Keep a sandbox awake for a time",
		Long: `Wake a sandbox and keep it from pausing for idleness. A hold that ends later stays
as it is, and 0 or off ends it. "pause" and "stop" work all the same.

To hold it for as long as one process runs, start that with "exec -d --hold".`,
		Example: `  sandstate hold web 2h
  sandstate hold web off`,
		Args: takes("NAME", "DURATION"), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var req schemas.HoldRequest
			if !slices.Contains([]string{"off", "none"}, strings.ToLower(strings.TrimSpace(args[1]))) {
				if req.For, err = schemas.ParseDuration(args[1]); err != nil {
					return err
				}
			}
			req.Release = req.For == 0
			return report(a, "holding "+args[0], &req, display.Hold, func(c *client.Client) (schemas.Sandbox, error) {
				if req.Release {
					return c.Sandbox(args[0]).ReleaseHold(cmd.Context(), a.once())
				}
				return c.Sandbox(args[0]).Hold(cmd.Context(), time.Duration(req.For), a.once())
			})
		},
	})
}
