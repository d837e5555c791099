package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) quota() *cobra.Command {
	cmd := parent(&cobra.Command{
		Use:   "quota",
		Short: "Show or set a namespace's limits",
		Example: `  sandstate quota -n acme
  sandstate quota set -n acme --sandboxes 50 --memory 64G --stored 1T`,
	}, a.setQuota())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return report(a, "counting", nil, display.Quota, func(c *client.Client) (schemas.Quota, error) { return c.Quota(cmd.Context()) })
	}
	return cmd
}

func (a *app) setQuota() *cobra.Command {
	var req schemas.QuotaRequest
	cmd := &cobra.Command{
		Use:   "set",
		Short: "Set a namespace's limits, as an operator",
		Long: `Set the limits that are given, and keep the others. The word "unlimited" lifts one.
Nothing that is past a limit already is ended.`,
		Example: `  sandstate quota set -n acme --sandboxes 50 --memory 64G --stored 1T
  sandstate quota set -n acme --memory unlimited`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return report(a, "setting the quota", &req, display.Quota, func(c *client.Client) (schemas.Quota, error) {
				return c.SetQuota(cmd.Context(), req, a.once())
			})
		},
	}
	cmd.Flags().Var(flagtype.CountLimit(&req.Sandboxes), "sandboxes", "how many may exist, in any state")
	cmd.Flags().Var(flagtype.SizeLimit(&req.Memory), "memory", "the guest memory of those that run")
	cmd.Flags().Var(flagtype.SizeLimit(&req.Stored), "stored", "the bytes in its snapshots, volumes, images, stores, drives and runs")
	return a.keyed(cmd)
}
