package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
)

func (a *app) events() *cobra.Command {
	var follow bool
	var after uint64
	cmd := &cobra.Command{
		Use:   "events NAME",
		Short: "Show a sandbox's history",
		Long: `Show a sandbox's history, which outlives it. With --json each line is a
CloudEvent, as it is stored.`,
		Example: `  sandstate events web
  sandstate events web -f --after 12 --json`,
		Args: takes("NAME"), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.sandbox(args[0], nil)
			if err != nil {
				return err
			}
			read := s.Events
			if follow {
				read = s.FollowEvents
			}
			for event, err := range read(cmd.Context(), after) {
				if err == nil {
					err = a.print(event, func(w io.Writer) error { return display.Event(w, event) })
				}
				if err != nil {
					return err
				}
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on with new events")
	cmd.Flags().Var(flagtype.Count(&after, 0), "after", "only events with a higher sequence")
	return cmd
}
