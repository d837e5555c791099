package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) rm() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "rm NAME...",
		Short: "Delete sandboxes",
		Long: `Delete sandboxes, in whatever state they are. Their events stay, and their names
can be used again. If one cannot be deleted, the others still are.`,
		Example: `  sandstate rm web
  sandstate rm job-1 job-2`,
		SuggestFor: []string{"delete", "remove", "destroy"}, ValidArgsFunction: a.completeSandboxes,
		Args: func(cmd *cobra.Command, args []string) error {
			for i := range max(len(args), 1) {
				if err := takes("NAME")(cmd, args[i:min(i+1, len(args))]); err != nil {
					return err
				}
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (failed error) {
			for _, name := range args {
				err := a.change(cmd.Context(), "deleting", name, nil, (*client.Sandbox).Remove)
				if schemas.CodeOf(err) == schemas.CodeUnavailable || (err != nil && a.conn == nil) {
					return err
				} else if err != nil {
					a.fail(cmd.Context(), err)
					failed = exitStatus(1)
				}
			}
			return failed
		},
	})
}
