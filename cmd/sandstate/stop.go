package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
)

func (a *app) stop() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "stop NAME",
		Short: "End a sandbox's processes and keep its disks",
		Long: `End a sandbox's processes and keep its disks. It boots afresh when it is resumed,
or woken by any command that needs the guest.`,
		Example: "  sandstate stop web",
		Args:    takes("NAME"), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.change(cmd.Context(), "stopping", args[0], nil, (*client.Sandbox).Stop)
		},
	})
}
