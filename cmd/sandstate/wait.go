package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/follow"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) wait() *cobra.Command {
	return &cobra.Command{
		Use:   "wait NAME ID",
		Short: "Wait for a process to end",
		Long: `Wait for a process to end, print its exit status and exit with it. A failure of
wait's own, or a process that was lost, gives 125.`,
		Example: `  id=$(sandstate exec web -d -- make test)
  sandstate wait web "$id"`,
		Args: takes("NAME", "ID"), ValidArgsFunction: a.completeProcess(true),
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := a.sandbox(args[0], &schemas.WaitRequest{ID: args[1]})
			if err != nil {
				return err
			}
			p, err := s.Process(args[1]).Wait(cmd.Context())
			if err != nil {
				return err
			}
			follow.Remark(schemas.Process{}, p, note)
			return a.finish(p, p, func(w io.Writer) error {
				_, err := fmt.Fprintln(w, *p.ExitCode)
				return err
			})
		},
	}
}

// finish prints the result of a process that has ended, and passes on its status.
func (a *app) finish(p schemas.Process, wire any, human func(io.Writer) error) error {
	if p.ExitCode == nil || *p.ExitCode < 0 || *p.ExitCode > 255 {
		return schemas.Errorf(schemas.CodeInternal, "process %s ended without an exit status", p.ID)
	}
	if err := a.print(wire, human); err != nil {
		return err
	}
	return exitStatus(*p.ExitCode)
}
