package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/follow"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) logs() *cobra.Command {
	var toEnd bool
	cmd := &cobra.Command{
		Use:   "logs NAME ID",
		Short: "Print a process's output",
		Long: `Print a process's stdout on stdout and its stderr on stderr. Of a long output only
the end is kept, and a line on stderr says how much is missing.`,
		Example: `  sandstate logs web "$id"
  sandstate logs web "$id" -f`,
		Args: takes("NAME", "ID"), ValidArgsFunction: a.completeProcess(true),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.sandbox(args[0], &schemas.LogsRequest{ID: args[1]})
			if err != nil {
				return err
			}
			p := s.Process(args[1])
			read := p.Logs
			if toEnd {
				read = p.Follow
			}
			out, err := follow.Output(cmd.Context(), read, a.streams())
			if err != nil {
				return err
			}
			return a.print(out, nil)
		},
	}
	cmd.Flags().BoolVarP(&toEnd, "follow", "f", false, "go on until the process ends")
	return cmd
}

// streams leaves the output in the result with --json.
func (a *app) streams() follow.Streams {
	if a.json {
		return follow.Streams{Note: note}
	}
	return follow.Streams{Stdout: os.Stdout, Stderr: os.Stderr, Note: note}
}
