package main

import (
	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/hostagent"
	"github.com/sandstate/sandstate/internal/network"
)

func networkFlags(cmd *cobra.Command, cfg *hostagent.Network) {
	f := cmd.Flags()
	f.Func("dns", "the `RESOLVERS` to ask for guests, as IP or IP:PORT (default $SANDSTATE_DNS, or the machine's)", adding(&cfg.DNS, network.ParseResolvers))
	f.Func("deny-egress", "`CIDRS` that no guest reaches, whatever its policy (repeatable, or with commas)", adding(&cfg.DenyEgress, network.ParseBlocks))
	completeFlag(cmd, "dns", cobra.NoFileCompletions)
	completeFlag(cmd, "deny-egress", cobra.NoFileCompletions)
}

// adding makes each use of a flag add to a list.
func adding[T any](list *[]T, parse func(string) ([]T, error)) func(string) error {
	return func(text string) error {
		more, err := parse(text)
		*list = append(*list, more...)
		return err
	}
}
