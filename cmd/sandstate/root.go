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
	f.StringVar(&a.target.NKey, "nkey", "", "NATS nkey seed `FILE` (default $NATS_NKEY)")
	f.StringVar(&a.target.Cert, "tlscert", "", "TLS certificate `FILE` (default $NATS_CERT)")
	f.StringVar(&a.target.Key, "tlskey", "", "TLS private key `FILE` (default $NATS_KEY)")
	f.StringVar(&a.target.CA, "tlsca", "", "`FILE` of the authority that signed the server's certificate (default $NATS_CA)")
	f.BoolVar(&a.target.TLSFirst, "tlsfirst", false, "begin with the TLS handshake")
	f.StringVar(&a.target.InboxPrefix, "inbox-prefix", "", "the `SUBJECT` under which replies come")
	f.StringVarP(&a.namespace, "namespace", "n", "", "the namespace's `NAME` (default $SANDSTATE_NAMESPACE, or default)")
	f.BoolVar(&a.json, "json", false, "print the wire JSON")
	completeFlag(root, "server", cobra.NoFileCompletions)
	completeFlag(root, "context", cobra.NoFileCompletions)
	completeFlag(root, "namespace", cobra.NoFileCompletions)

	group(root, "Sandboxes:", a.create(), a.ls(), a.get(), a.events(), a.set(), a.hold(), a.pause(), a.resume(), a.move(), a.stop(), a.rm(), a.repair())
	group(root, "Processes and files:", a.processCommands()...)
	group(root, "Ports:", a.portCommands()...)
	group(root, "Checkpoints and forks:", a.checkpoint(), a.rollback(), a.diff(), a.verify(), a.fork())
	group(root, "Runs:", a.run())
	group(root, "Shared state:", a.store(), a.drive())
	group(root, "Agents:", a.mcp())
	group(root, "Storage:", a.volume(), a.image(), a.usage(), a.gc())
	group(root, "The service:", a.dev(), a.setup(), a.init(), a.host(), a.projector(), a.hosts(), a.doctor())
	group(root, "Operations:", a.drain(), a.undrain(), a.backup(), a.restore(), a.grants(), a.quota(), a.audit())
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
	if cmd.HasParent() {
		var known []string
		for _, sub := range cmd.Commands() {
			known = append(known, sub.Name())
		}
		return usage(cmd, "unknown command %.80q (%s has %s)", args[0], cmd.Name(), strings.Join(known, ", "))
	}
	return usage(cmd, "unknown command %.80q", args[0])
}

// parent is a command that only holds others.
func parent(cmd *cobra.Command, commands ...*cobra.Command) *cobra.Command {
	cmd.Args, cmd.SuggestionsMinimumDistance = subcommandOnly, 2
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	for _, sub := range commands {
		if sub.ValidArgsFunction == nil {
			sub.ValidArgsFunction = cobra.NoFileCompletions
		}
		cmd.AddCommand(sub)
	}
	return cmd
}

// The words that other tools have for ls, get and rm.
var (
	likeLs  = []string{"list"}
	likeGet = []string{"inspect", "show", "status"}
	likeRm  = []string{"delete", "remove", "destroy"}
)

// argumentKinds says what an argument is the name of.
var argumentKinds = map[string]string{
	"NAME": schemas.KindSandbox, "NEW": schemas.KindSandbox, "SANDBOX": schemas.KindSandbox,
	"HOST": schemas.KindHost, "VOLUME": schemas.KindVolume, "IMAGE": schemas.KindImage, "CHECKPOINT": "checkpoint",
	"RUN": schemas.KindRun, "NEW-RUN": schemas.KindRun, "STORE": schemas.KindStore, "DRIVE": schemas.KindDrive,
}

// takes requires the named arguments, of which the last may be [OPTIONAL] or
// REPEATED... It trims names in place and checks them, so that a bad one is
// reported even without NATS.
func takes(names ...string) cobra.PositionalArgs {
	var needed []string
	for _, name := range names {
		if !strings.HasPrefix(name, "[") {
			needed = append(needed, strings.TrimSuffix(name, "..."))
		}
	}
	repeats := len(names) > 0 && strings.HasSuffix(names[len(names)-1], "...")
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(needed):
			return usage(cmd, "%s needs %s", strings.TrimPrefix(cmd.CommandPath(), "sandstate "), strings.Join(needed, " and "))
		case len(args) > len(names) && !repeats:
			return usage(cmd, "unexpected argument %.80q", args[len(names)])
		}
		for i, arg := range args {
			if kind, isName := argumentKinds[strings.Trim(names[min(i, len(names)-1)], "[].")]; isName {
				args[i] = strings.TrimSpace(arg)
				if err := schemas.CheckName(kind, args[i]); err != nil {
					return err
				}
			}
		}
		return nil
	}
}
