package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) hosts() *cobra.Command {
	return &cobra.Command{
		Use:   "hosts",
		Short: "List the hosts",
		Example: `  sandstate hosts
  sandstate hosts --json`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := a.client()
			if err != nil {
				return err
			}
			list, err := c.Hosts(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(schemas.HostList{Hosts: list}, func(w io.Writer) error { return display.Hosts(w, list) })
		},
	}
}
