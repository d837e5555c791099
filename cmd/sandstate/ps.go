package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) ps() *cobra.Command {
	var req schemas.PSRequest
	cmd := &cobra.Command{
		Use:   "ps NAME",
		Short: "List the processes that exec started",
		Example: `  sandstate ps web
  sandstate ps web --all`,
		Args: takes("NAME"), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.sandbox(args[0], nil)
			if err != nil {
				return err
			}
			list, err := s.Processes(cmd.Context(), req)
			if err != nil {
				return err
			}
			return a.print(schemas.ProcessList{Processes: list}, func(w io.Writer) error { return display.Processes(w, list) })
		},
	}
	cmd.Flags().BoolVarP(&req.All, "all", "a", false, "ended ones too")
	return cmd
}
