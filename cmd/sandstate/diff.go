package main

import (
	"bufio"
	"cmp"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) diff() *cobra.Command {
	return &cobra.Command{
		Use:   "diff NAME CHECKPOINT",
		Short: "List the files that have changed since a checkpoint",
		Long: `List the files added, changed and removed since a checkpoint, in the root disk
and the volumes. A folder ends in a slash, and a path that holds anything but
visible characters is quoted. The exit status is 0 whether or not any differ.`,
		Example: `  sandstate diff web clean
  sandstate diff web clean --json | jq -r '.changes[].path'`,
		Args: takes("NAME", "CHECKPOINT"), ValidArgsFunction: a.completeCheckpoint,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.sandbox(args[0], nil)
			if err != nil {
				return err
			}
			progress := display.NewProgress(os.Stderr)
			defer progress.Close()
			progress.Step("comparing " + args[0] + " with " + args[1])
			out, all := bufio.NewWriter(os.Stdout), schemas.Diff{Changes: []schemas.FileChange{}}
			for change, err := range s.Diff(cmd.Context(), args[1]) {
				switch progress.Close(); {
				case err != nil:
					return cmp.Or(err, out.Flush())
				case a.json:
					all.Changes = append(all.Changes, change)
				default:
					if err := display.Change(out, change); err != nil {
						return err
					}
				}
			}
			progress.Close()
			return a.print(all, func(io.Writer) error { return out.Flush() })
		},
	}
}
