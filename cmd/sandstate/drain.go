package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) drain() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "drain HOST",
		Short: "Move a host's sandboxes away, and keep others off it",
		Long: `Move a host's running sandboxes to other hosts, and wait until it has none. Those that
no other host can take are paused, and listed.

The host takes no sandboxes until it is undrained, even after a restart.`,
		Example: "  sandstate drain a",
		Args:    takes("HOST"), ValidArgsFunction: a.completeHosts, SuggestFor: []string{"cordon"},
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "draining "+args[0], nil, display.Drain, func(c *client.Client) (schemas.Drain, error) {
				return c.Drain(cmd.Context(), args[0], a.once())
			})
		},
	})
}

func (a *app) undrain() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:     "undrain HOST",
		Short:   "Let a drained host take sandboxes again",
		Example: "  sandstate undrain a",
		Args:    takes("HOST"), ValidArgsFunction: a.completeHosts, SuggestFor: []string{"uncordon"},
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "undraining "+args[0], nil, display.Drain, func(c *client.Client) (schemas.Drain, error) {
				return c.Undrain(cmd.Context(), args[0], a.once())
			})
		},
	})
}
