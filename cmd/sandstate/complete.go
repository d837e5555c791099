package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/schemas"
)

var (
	completeImages  = cobra.FixedCompletions([]string{"base", "tiny"}, cobra.ShellCompDirectiveNoFileComp)
	completeFolders = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
)

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, complete))
}

// choice adds a flag made by flagtype.Choice, and completes its words.
func choice(cmd *cobra.Command, name, help string, value pflag.Value) {
	cmd.Flags().Var(value, name, help)
	completeFlag(cmd, name, cobra.FixedCompletions(strings.Split(value.Type(), "|"), cobra.ShellCompDirectiveNoFileComp))
}

// ask returns the candidates that list offers. A shell is waiting, so a slow or
// missing service just offers none. Only valid names reach the shell.
func (a *app) ask(cmd *cobra.Command, typed string, list func(context.Context, *client.Client, func(name, about string))) ([]string, cobra.ShellCompDirective) {
	var found []string
	if c, err := a.client(); err == nil {
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		list(ctx, c, func(name, about string) {
			if strings.HasPrefix(name, typed) && schemas.CheckName("", name) == nil {
				found = append(found, cobra.CompletionWithDesc(name, display.Clean(about)))
			}
		})
	}
	return found, cobra.ShellCompDirectiveNoFileComp
}

// completeSandboxes offers the sandboxes that are not yet among args.
func (a *app) completeSandboxes(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.ask(cmd, typed, func(ctx context.Context, c *client.Client, offer func(name, about string)) {
		list, _ := c.Sandboxes(ctx, nil)
		for _, s := range list {
			if !slices.Contains(args, s.Name) {
				offer(s.Name, string(s.State))
			}
		}
	})
}

func (a *app) completeSandbox(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return a.completeSandboxes(cmd, args, typed)
}

// completeProcess completes NAME ID, with ended processes too if all is set.
func (a *app) completeProcess(all bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) != 1 {
			return a.completeSandbox(cmd, args, typed)
		}
		return a.ask(cmd, typed, func(ctx context.Context, c *client.Client, offer func(name, about string)) {
			list, _ := c.Sandbox(args[0]).Processes(ctx, schemas.PSRequest{All: all})
			for _, p := range list {
				offer(p.ID, strings.Join(p.Argv, " "))
			}
		})
	}
}

func (a *app) completeHosts(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.ask(cmd, typed, func(ctx context.Context, c *client.Client, offer func(name, about string)) {
		list, _ := c.Hosts(ctx)
		for _, h := range list {
			if h.State == schemas.HostAlive {
				offer(h.Name, (h.Memory-h.MemoryUsed).String()+" free")
			}
		}
	})
}

// completePath offers NAME: where a sandbox's name begins so, and otherwise files.
func (a *app) completePath(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	switch {
	case len(args) > 1, strings.Contains(typed, ":"):
		return nil, cobra.ShellCompDirectiveNoFileComp
	case len(args) == 1 && strings.Contains(args[0], ":"), strings.ContainsAny(typed, "./~"):
		return nil, cobra.ShellCompDirectiveDefault
	}
	found, _ := a.completeSandboxes(cmd, nil, typed)
	if len(found) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for i := range found {
		found[i] = strings.Replace(found[i], "\t", ":\t", 1)
	}
	return found, cobra.ShellCompDirectiveNoSpace
}
