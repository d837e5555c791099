package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/schemas"
)

func (a *app) root() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "sandstate",
		Short: "Sandboxes that survive pauses, crashes and lost hosts",
		Long: `sandstate keeps an AI agent's sandbox alive across pauses, crashes and lost hosts.
A step that was acknowledged is never lost, and any host carries on from it.`,
		Example: `  sandstate dev                       # in one terminal: NATS, a projector and a host
  sandstate create web
  sandstate exec web -- python3 -c 'print(6*7)'
  sandstate pause web`,
		Version: version(), SilenceErrors: true, SilenceUsage: true, SuggestionsMinimumDistance: 2,
		Args: subcommandOnly,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	root.SetVersionTemplate("sandstate {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return usage(cmd, "%v", err) })

	f := root.PersistentFlags()
	f.StringVarP(&a.target.Server, "server", "s", "", "NATS `URL`s (default $NATS_URL, the context's, or nats://127.0.0.1:4222)")
	f.StringVar(&a.target.Creds, "creds", "", "NATS credentials `FILE` (default $NATS_CREDS)")
	f.StringVar(&a.target.Context, "context", "", "`NAME` of a nats CLI context (default $NATS_CONTEXT, or the selected one)")
	f.StringVarP(&a.namespace, "namespace", "n", "", "the namespace's `NAME` (default $SANDSTATE_NAMESPACE, or default)")
	f.BoolVar(&a.json, "json", false, "print the wire JSON")
	completeFlag(root, "server", cobra.NoFileCompletions)
	completeFlag(root, "context", cobra.NoFileCompletions)
	completeFlag(root, "namespace", cobra.NoFileCompletions)

	group(root, "Sandboxes:", a.create(), a.ls(), a.get(), a.events(), a.pause(), a.resume(), a.stop(), a.rm(), a.repair())
	group(root, "Processes and files:", a.exec(), a.ps(), a.logs(), a.wait(), a.kill(), a.cp())
	group(root, "The service:", a.dev(), a.setup(), a.init(), a.host(), a.projector(), a.hosts(), a.doctor())
	root.AddCommand(a.version(), a.completion())
	return root
}

func group(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		if cmd.GroupID = title; cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		root.AddCommand(cmd)
	}
}

func usage(cmd *cobra.Command, format string, args ...any) error {
	return schemas.Errorf(schemas.CodeInvalid, "%s: see `%s --help`", fmt.Sprintf(format, args...), cmd.CommandPath())
}

func subcommandOnly(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if like := cmd.SuggestionsFor(args[0]); len(like) > 0 {
		return usage(cmd, "unknown command %.80q (did you mean %s?)", args[0], strings.Join(like, " or "))
	}
	return usage(cmd, "unknown command %.80q", args[0])
}

// takes requires exactly the named arguments. It checks a NAME, so that a bad
// one is reported even without NATS.
func takes(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return usage(cmd, "%s needs %s", cmd.Name(), strings.Join(names, " and "))
		case len(args) > len(names):
			return usage(cmd, "unexpected argument %.80q", args[len(names)])
		case len(names) > 0 && names[0] == "NAME":
			return schemas.CheckName(schemas.KindSandbox, args[0])
		}
		return nil
	}
}
