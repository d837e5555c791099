package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) kill() *cobra.Command {
	var signal string
	cmd := &cobra.Command{
		Use:   "kill NAME ID",
		Short: "Send a signal to a process and what it has started",
		Example: `  sandstate kill web "$id"
  sandstate kill web "$id" --signal KILL`,
		Args: takes("NAME", "ID"), ValidArgsFunction: a.completeProcess(false),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.sandbox(args[0], &schemas.KillRequest{ID: args[1], Signal: signal})
			if err != nil {
				return err
			}
			status, err := s.Process(args[1]).Kill(cmd.Context(), signal, client.IdempotencyKey(a.key))
			if err != nil {
				return err
			}
			return a.print(status, nil)
		},
	}
	cmd.Flags().StringVar(&signal, "signal", "TERM", "the `SIGNAL`'s name or number")
	completeFlag(cmd, "signal", cobra.FixedCompletions([]string{"TERM", "INT", "KILL", "HUP", "QUIT", "USR1", "USR2", "STOP", "CONT"}, cobra.ShellCompDirectiveNoFileComp))
	return a.keyed(cmd)
}
