package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) usage() *cobra.Command {
	return &cobra.Command{
		Use:   "usage",
		Short: "Show each sandbox's running time, paused time and stored bytes",
		Long: `Show each sandbox's running time, paused time and stored bytes. STORED is what it
has stored and still retains. SHARED is what it also needs of its image, its parent
and its volumes' earlier holders. A deleted one is listed until its name is reused.`,
		Example: `  sandstate usage
  sandstate usage --json | jq '[.sandboxes[].running_seconds] | add'`,
		Args: takes(), SuggestFor: []string{"du", "df"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return report(a, "measuring usage", nil, display.Usage, func(c *client.Client) (list schemas.UsageList, err error) {
				list.Sandboxes, err = c.Usage(cmd.Context())
				return list, err
			})
		},
	}
}
