package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) run() *cobra.Command {
	return parent(&cobra.Command{
		Use:   "run",
		Short: "Watch and steer durable runs",
		Long: `A run is an agent's place in its work. It outlives its worker, its host and its
sandbox. Its code is a program of yours, such as one that uses the Go package workflow.
To run a command in a sandbox, see exec.`,
		Example: `  sandstate run ls
  sandstate run signal task-17 approval '{"ok":true}'`,
	}, a.runLs(), a.runShow(), a.runGet(), a.runWait(), a.runStart(), a.runSignal(), a.runSettle(), a.runResume(), a.runFork(), a.runCancel(), a.runRm())
}

// completeRuns offers the runs that are not yet among args.
func (a *app) completeRuns(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.ask(cmd, typed, func(ctx context.Context, c *client.Client, offer func(name, about string)) {
		list, _ := c.Runs(ctx, "", nil)
		for _, r := range list {
			if !slices.Contains(args, r.Name) {
				offer(r.Name, string(r.State))
			}
		}
	})
}

func (a *app) runLs() *cobra.Command {
	var state schemas.RunState
	var pairs []string
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List runs, and what each waits for",
		Example: `  sandstate run ls
  sandstate run ls --state blocked --label team=search`,
		Args: takes(), SuggestFor: likeLs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			labels, err := flagtype.Labels(pairs)
			if err != nil {
				return err
			}
			return report(a, "listing runs", nil, display.Runs, func(c *client.Client) (list schemas.RunList, err error) {
				list.Runs, err = c.Runs(cmd.Context(), state, labels)
				return list, err
			})
		},
	}
	choice(cmd, "state", "only those in this state", flagtype.Choice(&state, "ready", "running", "waiting", "blocked", "completed", "failed", "cancelled"))
	cmd.Flags().StringArrayVarP(&pairs, "label", "l", nil, "only those with the label `K=V` (repeatable)")
	return cmd
}

// shownRun is a run with its history.
type shownRun struct {
	schemas.Run
	Entries []schemas.Entry `json:"entries"`
}

func showRun(w io.Writer, r shownRun) error {
	if err := display.Run(w, r.Run); err != nil {
		return err
	}
	_, _ = fmt.Fprintln(w) // the timeline reports a failure
	return display.Timeline(w, r.Name, r.Entries)
}

func (a *app) runShow() *cobra.Command {
	return &cobra.Command{
		Use:   "show RUN",
		Short: "Show a run's state and its timeline",
		Example: `  sandstate run show task-17
  sandstate run show task-17 --json | jq '.entries[].step'`,
		Args: takes("RUN"), ValidArgsFunction: inTurn(a.completeRuns), SuggestFor: []string{"history", "events", "logs", "timeline"},
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "reading "+args[0], nil, showRun, func(c *client.Client) (shown shownRun, err error) {
				if shown.Run, err = c.Run(args[0]).Get(cmd.Context()); err != nil {
					return shown, err
				}
				for entry, err := range c.Run(args[0]).History(cmd.Context()) {
					if err != nil {
						return shown, err
					}
					shown.Entries = append(shown.Entries, entry)
				}
				return shown, nil
			})
		},
	}
}

func (a *app) runGet() *cobra.Command {
	return &cobra.Command{
		Use:     "get RUN",
		Short:   "Show a run's state, input and outcome",
		Example: "  sandstate run get task-17 --json | jq .result",
		Args:    takes("RUN"), ValidArgsFunction: inTurn(a.completeRuns), SuggestFor: []string{"inspect", "status"},
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "reading "+args[0], nil, display.Run, func(c *client.Client) (schemas.Run, error) { return c.Run(args[0]).Get(cmd.Context()) })
		},
	}
}

func (a *app) runWait() *cobra.Command {
	return &cobra.Command{
		Use:     "wait RUN",
		Short:   "Wait until a run has finished or is blocked",
		Long:    "Wait until a run has finished or is blocked, and show it. The exit status is 1 unless it has completed.",
		Example: "  sandstate run wait task-17 --json | jq .result",
		Args:    takes("RUN"), ValidArgsFunction: inTurn(a.completeRuns),
		RunE: func(cmd *cobra.Command, args []string) error {
			var run schemas.Run
			err := report(a, "waiting for "+args[0], nil, display.Run, func(c *client.Client) (_ schemas.Run, err error) {
				run, err = c.Run(args[0]).Await(cmd.Context(), func(s schemas.RunState) bool { return s.Finished() || s == schemas.RunBlocked })
				return run, err
			})
			if err == nil && run.State != schemas.RunCompleted {
				return exitStatus(1)
			}
			return err
		},
	}
}
