package main

import (
	"cmp"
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
	found, _ := withColon(a.completeSandboxes)(cmd, nil, typed)
	if len(found) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return found, cobra.ShellCompDirectiveNoSpace
}

// inTurn completes each argument with its own function, and any more with none.
func inTurn(each ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(each) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return each[len(args)](cmd, args, typed)
	}
}

// withColon completes the NAME: of NAME:PATH.
func withColon(names cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		found, directive := names(cmd, nil, typed)
		for i := range found {
			found[i] = strings.Replace(found[i], "\t", ":\t", 1)
		}
		return found, directive | cobra.ShellCompDirectiveNoSpace
	}
}

// completeAnySandbox is for a sandbox that follows a name of another kind.
func (a *app) completeAnySandbox(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.completeSandboxes(cmd, nil, typed)
}

// checkpointsOf offers the checkpoints of the sandbox that args[i] names, except
// those that follow it in args.
func (a *app) checkpointsOf(i int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) <= i {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.ask(cmd, typed, func(ctx context.Context, c *client.Client, offer func(name, about string)) {
			list, _ := c.Sandbox(args[i]).Checkpoints(ctx)
			for _, cp := range list {
				if !slices.Contains(args[i+1:], cp.Name) {
					offer(cp.Name, cmp.Or(cp.Comment, cp.TakenAt.Local().Format(time.DateTime)))
				}
			}
		})
	}
}

// volumesIn offers the volumes in some states that are not yet among args.
func (a *app) volumesIn(states ...schemas.State) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		return a.ask(cmd, typed, func(ctx context.Context, c *client.Client, offer func(name, about string)) {
			list, _ := c.Volumes(ctx)
			for _, v := range list {
				if (slices.Contains(states, v.State) || v.Damage != "") && !slices.Contains(args, v.Name) {
					offer(v.Name, v.Size.String())
				}
			}
		})
	}
}

// completeAnyImage offers the images that the namespace sees.
func (a *app) completeAnyImage(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.ask(cmd, typed, func(ctx context.Context, c *client.Client, offer func(name, about string)) {
		list, _ := c.Images(ctx)
		for _, image := range list {
			offer(image.Name, strings.Join(image.Archs, ","))
		}
	})
}

// completeOwnImages offers the namespace's own images that are not yet among args.
func (a *app) completeOwnImages(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.ask(cmd, typed, func(ctx context.Context, c *client.Client, offer func(name, about string)) {
		list, _ := c.Images(ctx)
		for _, image := range list {
			if !image.Shared && !slices.Contains(args, image.Name) {
				offer(image.Name, strings.Join(image.Archs, ","))
			}
		}
	})
}

// completeCheckpoint completes NAME CHECKPOINT.
func (a *app) completeCheckpoint(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return inTurn(a.completeSandbox, a.checkpointsOf(0))(cmd, args, typed)
}
