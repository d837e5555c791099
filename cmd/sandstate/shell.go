package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/follow"
	"github.com/sandstate/sandstate/schemas"
)

// startShell passes over a SHELL that an image or --env names but the guest lacks.
const startShell = `for s in "$SHELL" /bin/bash; do [ -x "$(command -v "$s")" ] && exec "$s"; done; exec /bin/sh`

func (a *app) shell() *cobra.Command {
	run := runFlags{req: schemas.ExecRequest{Argv: []string{"/bin/sh", "-c", startShell}, OpenStdin: true}, lasting: true}
	cmd := &cobra.Command{
		Use:   "shell NAME",
		Short: "Open a shell in a sandbox",
		Long: `Open the user's shell, or else bash, or else sh, on a terminal. It lives through
pauses and moves. Ctrl-P Ctrl-Q leaves it running, for attach to join again.

If stdin is not a terminal, the shell reads it as a script.`,
		Example: `  sandstate shell web
  sandstate shell web --user app --cwd /srv`,
		Args: takes("NAME"), ValidArgsFunction: a.completeSandbox, SuggestFor: []string{"ssh", "bash", "console"},
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			run.tty = follow.IsTerminal(os.Stdin)
			return a.runProgram(cmd.Context(), args[0], run)
		},
	}
	run.add(cmd)
	return cmd
}
