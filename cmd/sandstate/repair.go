package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
)

func (a *app) repair() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "repair NAME",
		Short: "Check a sandbox's stored data, and get past any damage",
		Long: `Check a sandbox's log and snapshot. If either is damaged, go on from the newest
state that is whole, and say what was lost. A sound sandbox is left as it is.`,
		Example: "  sandstate repair web",
		Args:    takes("NAME"), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.change(cmd.Context(), "checking", args[0], nil, (*client.Sandbox).Repair)
		},
	})
}
