package main

import (
	"slices"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandstate/sandstate/internal/promisetest"
)

func TestCommandLinePromises(t *testing.T) {
	var offered []string
	for todo := []*cobra.Command{new(app).root()}; len(todo) > 0; todo = slices.Concat(todo[1:], todo[0].Commands()) {
		cmd := todo[0]
		path := cmd.CommandPath()
		offered = append(offered, path)
		for _, alias := range cmd.Aliases {
			offered = append(offered, path+" is also "+alias)
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			flag := path + " --" + f.Name
			if f.Shorthand != "" {
				offered = append(offered, flag+" is also -"+f.Shorthand)
			}
			if cmd.PersistentFlags().Lookup(f.Name) != nil {
				offered = append(offered, flag+" is inherited")
			}
			if f.NoOptDefVal == "" {
				flag += " VALUE"
			}
			offered = append(offered, flag)
		})
	}
	promisetest.Check(t, "../../api/cli.txt", offered)
}
