package main

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/storecall/storecli"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) store() *cobra.Command {
	var commands []*cobra.Command
	for _, c := range storecli.Commands {
		commands = append(commands, a.onKeys(c))
	}
	return parent(&cobra.Command{
		Use:   "store",
		Short: "Keep an agent's memory: keys with values or lists",
		Long: `A store holds keys with values or lists, and outlives sandboxes. Its first write
makes it. A sandbox that was given it with --store has the same commands inside.`,
		Example: `  sandstate store put notes plan 'fix the build'
  sandstate store get notes plan`,
	}, append(commands, a.storeRm(), a.storeRepair())...)
}

func (a *app) completeStores(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.ask(cmd, typed, func(ctx context.Context, c *client.Client, offer func(name, about string)) {
		list, _ := c.Stores(ctx)
		for _, s := range list {
			offer(s.Name, string(s.State))
		}
	})
}

// onKeys wraps one of the commands that a sandbox has too. Only out here does ls list stores.
func (a *app) onKeys(c storecli.Command) *cobra.Command {
	if c.Name == "ls" {
		c.Args, c.Short = []string{"[STORE]", "[PREFIX]"}, "List the stores, or a store's keys"
	}
	cmd := &cobra.Command{
		Use: c.Name + " " + strings.Join(c.Args, " "), Aliases: c.Aliases, Short: c.Short, Example: "  sandstate store " + c.Sample,
		Args: takes(c.Args...), ValidArgsFunction: inTurn(a.completeStores),
	}
	run := c.Prepare(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return report(a, "listing stores", nil, display.Stores, func(c *client.Client) (list schemas.StoreList, err error) {
				list.Stores, err = c.Stores(cmd.Context())
				return list, err
			})
		}
		conn, err := a.client()
		if err != nil {
			return err
		}
		env := storecli.Env{Store: clientStore{conn.Store(args[0])}, Key: a.key, Stdin: os.Stdin, Stdout: os.Stdout, Terminal: term.IsTerminal(int(os.Stdout.Fd()))}
		if a.json {
			env.JSON = func(v any) error { return writeJSON(os.Stdout, v) }
		}
		return run(cmd.Context(), env, args[1:])
	}
	if c.Changes {
		a.keyed(cmd)
	}
	return cmd
}

// clientStore is a [storecli.Store].
type clientStore struct{ *client.Store }

func (s clientStore) Write(ctx context.Context, verb, key string, req schemas.StoreAppendRequest) (schemas.StoreEntry, error) {
	if verb == schemas.VerbPut {
		return s.Put(ctx, req.StorePutRequest, client.IdempotencyKey(key))
	}
	return s.Append(ctx, req, client.IdempotencyKey(key))
}

func (s clientStore) Delete(ctx context.Context, key string, req schemas.StoreDeleteRequest) (schemas.StoreEntry, error) {
	return s.Store.Delete(ctx, req, client.IdempotencyKey(key))
}

func (a *app) storeRm() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:     "rm STORE",
		Short:   "Delete a store, with all its keys",
		Example: "  sandstate store rm notes",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return usage(cmd, "store rm takes one store and deletes all of it; `store delete STORE KEY` deletes a key")
			}
			return takes("STORE")(cmd, args)
		},
		ValidArgsFunction: inTurn(a.completeStores), SuggestFor: []string{"remove", "destroy", "drop"},
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "deleting "+args[0], nil, display.StoreState, func(c *client.Client) (schemas.Store, error) {
				return c.Store(args[0]).Remove(cmd.Context(), a.once())
			})
		},
	})
}

const repairHelp = `A damaged index is made again from the log. Damage to the log costs nothing if the
index covers it, and otherwise the changes from there on, which the reply names.
A sound one is left as it is.`

func (a *app) storeRepair() *cobra.Command {
	return a.keyed(&cobra.Command{
		Use:     "repair STORE",
		Short:   "Check a store's log and index, and get past any damage",
		Long:    repairHelp,
		Example: "  sandstate store repair notes",
		Args:    takes("STORE"), ValidArgsFunction: inTurn(a.completeStores),
		RunE: func(cmd *cobra.Command, args []string) error {
			return report(a, "checking "+args[0], nil, display.StoreState, func(c *client.Client) (schemas.Store, error) {
				return c.Store(args[0]).Repair(cmd.Context(), a.once())
			})
		},
	})
}
