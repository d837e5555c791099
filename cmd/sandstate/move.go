package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) move() *cobra.Command {
	var req schemas.MoveRequest
	cmd := &cobra.Command{
		Use:   "move NAME --host HOST",
		Short: "Have a sandbox carry on on another host",
		Long: `Have a sandbox carry on on another host, with its processes. Attached clients follow
it, and its outside connections end. One that is paused or stopped is started there.`,
		Example: "  sandstate move web --host b",
		Args:    takes("NAME"), ValidArgsFunction: a.completeSandbox, SuggestFor: []string{"migrate"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Host = strings.TrimSpace(req.Host); req.Host == "" {
				return usage(cmd, "move needs --host")
			}
			return a.change(cmd.Context(), "moving", args[0], new(req), func(s *client.Sandbox, ctx context.Context, opts ...client.CallOption) (schemas.Sandbox, error) {
				return s.Move(ctx, req, opts...)
			})
		},
	}
	cmd.Flags().StringVar(&req.Host, "host", "", "the `HOST` to go to")
	completeFlag(cmd, "host", a.completeHosts)
	return a.keyed(cmd)
}
