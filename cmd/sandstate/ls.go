package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) ls() *cobra.Command {
	var pairs []string
	cmd := &cobra.Command{
		Use:   "ls",
		Short: "List sandboxes",
		Example: `  sandstate ls
  sandstate ls -n staging --label team=search`,
		Args: takes(), SuggestFor: likeLs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			labels, err := flagtype.Labels(pairs)
			if err != nil {
				return err
			}
			c, err := a.client()
			if err != nil {
				return err
			}
			list, err := c.Sandboxes(cmd.Context(), labels)
			if err != nil {
				return err
			}
			return a.print(schemas.SandboxList{Sandboxes: list}, func(w io.Writer) error { return display.Sandboxes(w, list) })
		},
	}
	cmd.Flags().StringArrayVarP(&pairs, "label", "l", nil, "only those with the label `K=V` (repeatable)")
	return cmd
}
