package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/internal/cli/follow"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) logs() *cobra.Command {
	var toEnd bool
	var stdout, stderr int
	var last schemas.Size
	cmd := &cobra.Command{
		Use:   "logs NAME ID",
		Short: "Print a process's output",
		Long: `Print a process's stdout on stdout and its stderr on stderr. The newest 4MiB of
each are kept, and a line on stderr says how much is missing. The cursor that --json
prints holds the offsets to go on from.`,
		Example: `  sandstate logs web "$id"
  sandstate logs web "$id" -f --last 2k
  sandstate logs web "$id" --offset 18250`,
		Args: takes("NAME", "ID"), ValidArgsFunction: a.completeProcess(true),
		RunE: func(cmd *cobra.Command, args []string) error {
			if last > 0 && stdout+stderr > 0 {
				return usage(cmd, "give --last or offsets, not both")
			}
			s, err := a.sandbox(args[0], &schemas.LogsRequest{ID: args[1]})
			if err != nil {
				return err
			}
			p := s.Process(args[1])
			read := p.Logs
			if toEnd {
				read = p.Follow
			}
			from := schemas.Cursor{Stdout: int64(stdout), Stderr: int64(stderr)}
			if last > 0 {
				end, err := p.Tail(cmd.Context(), 0)
				if err != nil {
					return err
				}
				from = end.Cursor
				from.Stdout, from.Stderr = max(0, from.Stdout-int64(last)), max(0, from.Stderr-int64(last))
			}
			out, err := follow.OutputFrom(cmd.Context(), read, from, a.streams())
			if err != nil {
				return err
			}
			return a.print(out, nil)
		},
	}
	cmd.Flags().BoolVarP(&toEnd, "follow", "f", false, "go on until the process ends")
	cmd.Flags().Var(flagtype.Count(&stdout, 0), "offset", "start stdout at this byte")
	cmd.Flags().Var(flagtype.Count(&stderr, 0), "stderr-offset", "start stderr at this byte")
	cmd.Flags().Var(flagtype.Size(&last), "last", "start this far before the end of each stream")
	return cmd
}

// streams leaves the output in the result with --json.
func (a *app) streams() follow.Streams {
	if a.json {
		return follow.Streams{Note: note}
	}
	return follow.Streams{Stdout: os.Stdout, Stderr: os.Stderr, Note: note}
}
