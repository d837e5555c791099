package main

import (
	"cmp"
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) fork() *cobra.Command {
	var req schemas.ForkRequest
	var labels, hosts []string
	cmd := &cobra.Command{
		Use:   "fork NAME NEW...",
		Short: "Start new sandboxes that carry on from one",
		Long: `Start up to 64 new sandboxes with this one's files, processes and environment,
and clones of its volumes, named CHILD-VOLUME. They outlive it.

Each child has its own result. If one cannot be made the others still are, and
the exit status is 1.`,
		Example: `  sandstate fork web try-1 try-2
  sandstate fork web old --at clean --label role=baseline
  sandstate fork web w1 w2 w3 w4 --host a,b`,
		Args: takes("NAME", "NEW..."), ValidArgsFunction: a.completeSandbox, SuggestFor: []string{"clone", "branch"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Labels, err = flagtype.Labels(labels); err != nil {
				return err
			}
			req.Names, req.Hosts = args[1:], flagtype.Words(hosts)
			var fork schemas.Fork
			err = report(a, "forking "+args[0], new(req), children, func(c *client.Client) (_ schemas.Fork, err error) {
				fork.Children, err = c.Sandbox(args[0]).Fork(cmd.Context(), req, a.once())
				return fork, err
			})
			for _, child := range fork.Children {
				if e := child.Error; e != nil {
					a.fail(cmd.Context(), schemas.Errorf(e.Code, "%s: %s", child.Name, e.Message))
					err = cmp.Or[error](err, exitStatus(1))
				}
			}
			return err
		},
	}
	f := cmd.Flags()
	f.Var(flagtype.Name(&req.At, "checkpoint"), "at", "the checkpoint to start from (default the present)")
	f.StringArrayVarP(&labels, "label", "l", nil, "add a label as `K=V` to the parent's (repeatable)")
	f.StringArrayVar(&hosts, "host", nil, "the `HOSTS` to start them on, taken in turn (repeatable, or with commas)")
	completeFlag(cmd, "at", a.checkpointsOf(0))
	completeFlag(cmd, "host", a.completeHosts)
	return a.keyed(cmd)
}

// children writes the state of each child that was made.
func children(w io.Writer, fork schemas.Fork) (err error) {
	for _, c := range fork.Children {
		if c.Error == nil {
			err = cmp.Or(err, display.State(w, schemas.Sandbox{Name: c.Name, State: c.State, Host: c.Host}))
		}
	}
	return err
}
