package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) checkpoint() *cobra.Command {
	return parent(&cobra.Command{
		Use:   "checkpoint",
		Short: "Create, list and remove a sandbox's checkpoints",
		Long: `A checkpoint is one instant of a sandbox: its memory, root disk and volumes.
Named ones stay until they are removed. So do the newest ten automatic ones
(auto-N), and the newest ten states that rollbacks left (undo-N).`,
		Example: `  sandstate checkpoint create web clean -m "before the upgrade"
  sandstate checkpoint ls web
  sandstate rollback web clean`,
		SuggestFor: []string{"snapshot"},
	}, a.checkpointCreate(), a.checkpointLs(), a.checkpointRm())
}

func (a *app) checkpointCreate() *cobra.Command {
	var req schemas.CheckpointRequest
	cmd := &cobra.Command{
		Use:   "create NAME [CHECKPOINT]",
		Short: "Keep a sandbox's present state under a name",
		Long: `Keep a sandbox's present state, and print the checkpoint's name, which is cp-N
unless one is given. A paused or stopped sandbox is not woken.`,
		Example: `  sandstate checkpoint create web
  sandstate checkpoint create web clean -m "before the upgrade"`,
		Args: takes("NAME", "[CHECKPOINT]"), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				req.Name = args[1]
			}
			name := func(w io.Writer, c schemas.Checkpoint) error { return display.Line(w, "%s", c.Name) }
			return report(a, "checkpointing "+args[0], &req, name, func(c *client.Client) (schemas.Checkpoint, error) {
				return c.Sandbox(args[0]).Checkpoint(cmd.Context(), req, a.once())
			})
		},
	}
	cmd.Flags().StringVarP(&req.Comment, "comment", "m", "", "one line of `TEXT`, which stays in the log for good")
	completeFlag(cmd, "comment", cobra.NoFileCompletions)
	return a.keyed(cmd)
}

func (a *app) checkpointLs() *cobra.Command {
	return &cobra.Command{
		Use:   "ls NAME",
		Short: "Draw a sandbox's checkpoints as a tree",
		Long: `Draw a sandbox's checkpoints as a tree. The left edge leads to its present state,
marked @, and what rollbacks left behind branches off to the right. SIZE is the
stored bytes that a checkpoint needs and its parent does not.`,
		Example: "  sandstate checkpoint ls web",
		Args:    takes("NAME"), ValidArgsFunction: a.completeSandbox, SuggestFor: likeLs,
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "measuring checkpoints", nil, display.Lineage, func(c *client.Client) (list schemas.CheckpointList, err error) {
				list.Checkpoints, err = c.Sandbox(args[0]).Checkpoints(cmd.Context())
				return list, err
			})
		},
	}
}

func (a *app) checkpointRm() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:   "rm NAME CHECKPOINT...",
		Short: "Remove checkpoints",
		Long: `Remove checkpoints. Later ones, and the forks and images made of them, carry on.
If one cannot be removed, the others still are.`,
		Example: "  sandstate checkpoint rm web clean",
		Args:    takes("NAME", "CHECKPOINT..."), SuggestFor: likeRm,
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return a.completeSandbox(cmd, args, typed)
			}
			return a.checkpointsOf(0)(cmd, args, typed)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd.Context(), args[1:], func(name string) error {
				once := a.once()
				if a.key != "" && len(args) > 2 { // a sandbox binds a key to one request
					once = client.IdempotencyKey(a.key + "/" + name)
				}
				removed := func(w io.Writer, _ schemas.Empty) error {
					return display.Line(w, "checkpoint %s of %s is removed", name, args[0])
				}
				return report(a, "removing "+name, nil, removed, func(c *client.Client) (schemas.Empty, error) {
					return schemas.Empty{}, c.Sandbox(args[0]).RemoveCheckpoint(cmd.Context(), name, once)
				})
			})
		},
	})
}
