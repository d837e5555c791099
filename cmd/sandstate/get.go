package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
)

func (a *app) get() *cobra.Command {
	return &cobra.Command{
		Use:   "get NAME",
		Short: "Show a sandbox's state, without waking it",
		Example: `  sandstate get web
  sandstate get web --json | jq -r .state`,
		Args: takes("NAME"), ValidArgsFunction: a.completeSandbox, SuggestFor: likeGet,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.sandbox(args[0], nil)
			if err != nil {
				return err
			}
			state, err := s.Get(cmd.Context())
			if err != nil {
				return err
			}
			return a.print(state, func(w io.Writer) error { return display.Sandbox(w, state) })
		},
	}
}
