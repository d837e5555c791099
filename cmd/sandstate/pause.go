package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
)

func (a *app) pause() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "pause NAME",
		Short: "Save a sandbox's memory and disks, and free its host",
		Long: `Save a sandbox's memory and disks, and free its host. Its processes carry on when
it is resumed, or woken by any command that needs the guest.`,
		Example: "  sandstate pause web",
		Args:    takes("NAME"), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.change(cmd.Context(), "pausing", args[0], nil, (*client.Sandbox).Pause)
		},
	})
}
