package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) gc() *cobra.Command {
	var req schemas.CollectRequest
	cmd := &cobra.Command{
		Use:   "gc",
		Short: "Erase the stored data that nothing needs",
		Long: `Erase, in every namespace, the stored data that no sandbox, checkpoint, volume or
image needs. It is safe beside running work, and hosts also do it unasked.`,
		Example: `  sandstate gc --dry-run
  sandstate gc`,
		Args: takes(), SuggestFor: []string{"prune", "clean", "collect"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return report(a, "looking for garbage", nil, display.Collection, func(c *client.Client) (schemas.Collection, error) {
				return c.Collect(cmd.Context(), req)
			})
		},
	}
	cmd.Flags().BoolVar(&req.DryRun, "dry-run", false, "only count")
	return cmd
}
