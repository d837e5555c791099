package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
)

func (a *app) rm() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "rm NAME...",
		Short: "Delete sandboxes",
		Long: `Delete sandboxes, in whatever state they are. Their events stay, and their names
can be used again. If one cannot be deleted, the others still are.`,
		Example: `  sandstate rm web
  sandstate rm job-1 job-2`,
		Args: takes("NAME..."), ValidArgsFunction: a.completeSandboxes, SuggestFor: likeRm,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd.Context(), args, func(name string) error {
				return a.change(cmd.Context(), "deleting", name, nil, (*client.Sandbox).Remove)
			})
		},
	})
}
