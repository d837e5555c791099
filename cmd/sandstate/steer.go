package main

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

const aboutJSON = `JSON may also be - for stdin, or @FILE. Plain words are taken as a string.
Put -- before a negative number.`

// steer sends a request that changes a run, and prints the state that results.
func steer[Request any](ctx context.Context, a *app, doing, name string, req Request,
	do func(*client.Run, context.Context, Request, ...client.CallOption) (schemas.Run, error),
) error {
	return report(a, doing+" "+name, new(req), display.RunState, func(c *client.Client) (schemas.Run, error) { return do(c.Run(name), ctx, req, a.once()) })
}

// optionalJSON reads args[i], if it is given.
func optionalJSON(args []string, i int) (schemas.Value, error) {
	if len(args) <= i {
		return nil, nil
	}
	return flagtype.JSON(args[i], os.Stdin)
}

func (a *app) runStart() *cobra.Command {
	var req schemas.StartRequest
	var labels []string
	cmd := &cobra.Command{
		Use:   "start RUN WORKFLOW [JSON]",
		Short: "Start a run, for a worker to take",
		Long: `Start a run of a workflow, with an input. It is ready until a worker that has the
workflow takes it. A known name starts nothing again.

` + aboutJSON,
		Example: `  sandstate run start task-17 agent '{"goal":"fix the build"}' --sandbox web`,
		Args:    takes("RUN", "WORKFLOW", "[JSON]"), SuggestFor: []string{"create", "new"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Labels, err = flagtype.Labels(labels); err != nil {
				return err
			}
			if req.Input, err = optionalJSON(args, 2); err != nil {
				return err
			}
			req.Workflow = args[1]
			return steer(cmd.Context(), a, "starting", args[0], req, (*client.Run).Start)
		},
	}
	cmd.Flags().Var(flagtype.Name(&req.Sandbox, schemas.KindSandbox), "sandbox", "the sandbox for its sandbox steps and conditions")
	cmd.Flags().StringArrayVarP(&labels, "label", "l", nil, "a label as `K=V` (repeatable)")
	completeFlag(cmd, "sandbox", a.completeAnySandbox)
	return a.keyed(cmd)
}

func (a *app) runSignal() *cobra.Command {
	var req schemas.SignalRequest
	cmd := &cobra.Command{
		Use:   "signal RUN SIGNAL [JSON]",
		Short: "Answer a run's wait",
		Long: `Answer a run's first wait for a signal, now or when the run gets there. The same
answer again does nothing, and another is refused. A later wait for the same signal
needs --step. Without JSON the answer is null.

` + aboutJSON,
		Example: `  sandstate run signal task-17 approval '{"ok":true}'
  sandstate run signal chat message 'and now the tests' --step 7`,
		Args: takes("RUN", "SIGNAL", "[JSON]"), ValidArgsFunction: inTurn(a.completeRuns), SuggestFor: []string{"answer", "approve", "send"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Value, err = optionalJSON(args, 2); err != nil {
				return err
			}
			if req.Name = args[1]; cmd.Flags().Changed("step") && strings.TrimSpace(req.Step) == "" {
				return usage(cmd, "--step is empty: give a wait's id")
			}
			return steer(cmd.Context(), a, "signalling", args[0], req, (*client.Run).Signal)
		},
	}
	cmd.Flags().StringVar(&req.Step, "step", "", "the `ID` of the wait, as run show gives it")
	return a.keyed(cmd)
}

func (a *app) runSettle() *cobra.Command {
	var req schemas.SettleRequest
	var result string
	cmd := &cobra.Command{
		Use:   "settle RUN STEP",
		Short: "Say what became of a step whose outcome is unknown",
		Long: `Say what became of a step whose outcome is unknown, and so unblock its run. STEP
is its id or its name.

` + aboutJSON,
		Example: `  sandstate run settle task-17 charge --result '{"id":"ch_1"}'
  sandstate run settle task-17 4 --retry`,
		Args: takes("RUN", "STEP"), ValidArgsFunction: inTurn(a.completeRuns),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if cmd.Flags().Changed("result") {
				if req.Result, err = flagtype.JSON(result, os.Stdin); err != nil {
					return err
				}
			} else if req.Failure == "" && !req.Retry {
				return usage(cmd, "run settle needs --result, --fail or --retry")
			}
			req.Step = args[1]
			return steer(cmd.Context(), a, "settling", args[0], req, (*client.Run).Settle)
		},
	}
	f := cmd.Flags()
	f.StringVar(&result, "result", "", "it happened, and its result is this `JSON`")
	f.StringVar(&req.Failure, "fail", "", "it failed, with this `MESSAGE`")
	f.BoolVar(&req.Retry, "retry", false, "run it again")
	return a.keyed(cmd)
}

func (a *app) runResume() *cobra.Command {
	var req schemas.RunResumeRequest
	cmd := &cobra.Command{
		Use:   "resume RUN",
		Short: "Let a blocked run try again",
		Long: `Make a blocked run ready for a worker. If its cause is still there, it blocks again.
Any other run is left as it is.`,
		Example: `  sandstate run resume task-17
  sandstate run resume task-17 --adopt --waive lockfile`,
		Args: takes("RUN"), ValidArgsFunction: inTurn(a.completeRuns), SuggestFor: []string{"unblock", "retry", "continue"},
		RunE: func(cmd *cobra.Command, args []string) error {
			return steer(cmd.Context(), a, "resuming", args[0], req, (*client.Run).Resume)
		},
	}
	cmd.Flags().BoolVar(&req.Adopt, "adopt", false, "go on with the sandbox as it is, although it was rolled back or replaced")
	cmd.Flags().StringArrayVar(&req.Waive, "waive", nil, "give up the check or goal of this `NAME` (repeatable)")
	return a.keyed(cmd)
}

func (a *app) runFork() *cobra.Command {
	var req schemas.RunForkRequest
	cmd := &cobra.Command{
		Use:   "fork RUN NEW-RUN",
		Short: "Branch a run and its sandbox at a step",
		Long: `Make a new run that has all that came before a step, and does that step and the rest
for itself. It gets a sandbox of its own, from the snapshot of the last step before.`,
		Example: `  sandstate run fork task-17 task-17b --at approval
  sandstate run fork task-17 task-17c --at 4 --sandbox web-c`,
		Args: takes("RUN", "NEW-RUN"), ValidArgsFunction: inTurn(a.completeRuns), SuggestFor: []string{"clone", "branch"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Name = args[1]; cmd.Flags().Changed("at") && strings.TrimSpace(req.At) == "" {
				return usage(cmd, "--at is empty: give a step's id or name")
			}
			return steer(cmd.Context(), a, "forking", args[0], req, (*client.Run).Fork)
		},
	}
	cmd.Flags().StringVar(&req.At, "at", "", "the id or name of the first `STEP` that the fork does for itself (default the present)")
	cmd.Flags().Var(flagtype.Name(&req.Sandbox, schemas.KindSandbox), "sandbox", "the name for its sandbox (default that of the new run)")
	return a.keyed(cmd)
}

// endRuns is a command that ends each of some runs.
func (a *app) endRuns(cmd *cobra.Command, doing string, end func(*client.Run, context.Context, ...client.CallOption) (schemas.Run, error)) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = takes("RUN..."), a.completeRuns
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.each(cmd.Context(), args, func(name string) error {
			return report(a, doing+" "+name, nil, display.RunState, func(c *client.Client) (schemas.Run, error) { return end(c.Run(name), cmd.Context(), a.once()) })
		})
	}
	return a.keyed(cmd)
}

func (a *app) runCancel() *cobra.Command {
	return a.endRuns(&cobra.Command{
		Use:     "cancel RUN...",
		Short:   "End runs where they stand",
		Long:    "End runs where they stand. Their histories and sandboxes stay, and a command that runs in a sandbox goes on.",
		Example: "  sandstate run cancel task-17", SuggestFor: []string{"stop", "kill", "abort"},
	}, "cancelling", (*client.Run).Cancel)
}

func (a *app) runRm() *cobra.Command {
	return a.endRuns(&cobra.Command{
		Use:     "rm RUN...",
		Short:   "Delete runs, with their results and snapshots",
		Long:    "Delete runs, in whatever state they are. The next collection erases their results and snapshots. Their sandboxes stay.",
		Example: "  sandstate run rm task-17", SuggestFor: likeRm,
	}, "deleting", (*client.Run).Remove)
}
