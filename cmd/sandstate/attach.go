package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/follow"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) attachProcess() *cobra.Command {
	var keys string
	cmd := &cobra.Command{
		Use:   "attach NAME ID",
		Short: "Join a running process",
		Long: `Show a process's recent output, then pass on its output and your input until it
ends, and exit with its status. Any number of clients may attach at once.

Ctrl-P Ctrl-Q leaves a process on a terminal running, and Ctrl-C leaves any other.`,
		Example: `  id=$(sandstate exec web -dt -- python3)
  sandstate attach web "$id"`,
		Args: takes("NAME", "ID"), ValidArgsFunction: a.completeProcess(false),
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.json {
				return usage(cmd, "attach has no JSON, but `logs --follow --json` has")
			}
			detach, err := follow.ParseKeys(keys)
			if err != nil {
				return err
			}
			s, err := a.sandbox(args[0], &schemas.LogsRequest{ID: args[1]})
			if err != nil {
				return err
			}
			p, err := a.session(detach).Attach(cmd.Context(), s.Process(args[1]))
			return a.endSession(args[0], p, err)
		},
	}
	detachKeysFlag(cmd, &keys)
	return cmd
}

func detachKeysFlag(cmd *cobra.Command, into *string) {
	cmd.Flags().StringVar(into, "detach-keys", follow.DefaultDetachKeys, "the `KEYS` that leave a terminal running, or none")
}

func (a *app) session(detach []byte) follow.Session {
	return follow.Session{Note: note, Signals: a.takeSignals(), DetachKeys: detach}
}

func (a *app) endSession(name string, p schemas.Process, err error) error {
	if left, ok := errors.AsType[follow.Left](err); ok {
		note("the process may have started: see `sandstate ps`")
		return killedBy(left.Signal)
	}
	left, detached := errors.AsType[follow.Detached](err)
	switch {
	case err == nil:
		return a.finish(p, p, nil)
	case !detached:
		return err
	}
	if a.namespace != "" {
		name = "-n " + a.namespace + " " + name
	}
	note("detached; to come back: sandstate attach %s %s", name, left.ID)
	if left.Signal != nil {
		return killedBy(left.Signal)
	}
	return nil
}
