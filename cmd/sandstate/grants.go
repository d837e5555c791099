package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/internal/grants"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) grants() *cobra.Command {
	role := "user"
	var consumer, exportTo, importFrom string
	cmd := &cobra.Command{
		Use:   "grants",
		Short: "Print the NATS permissions for one namespace",
		Long: `Print the NATS permissions for one namespace, as the server's configuration takes them.
It needs no connection.

The role user sends commands. The role events reads a durable consumer of the feed. Put
that one in an account of its own, with what --import-from and --export-to print:
within sandstate's account, it could have JetStream publish into other namespaces.`,
		Example: `  sandstate grants -n acme >acme-user.conf
  sandstate grants -n acme --role events >acme-events.conf
  sandstate grants -n acme --role events --export-to ACME
  sandstate grants -n acme --role events --import-from SANDSTATE`,
		Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			namespace := a.chosenNamespace()
			if err := schemas.CheckName("namespace", namespace); err != nil {
				return err
			}
			replies := "# Its clients need the inbox prefix " + schemas.InboxPrefix(namespace) + "\n"
			name := cmp.Or(consumer, namespace)
			switch {
			case role == "user" && consumer+exportTo+importFrom != "":
				return usage(cmd, "--consumer, --export-to and --import-from go with --role events")
			case role == "user":
				return a.printSetting(replies, "permissions", grants.User(namespace))
			case exportTo != "" && importFrom != "":
				return usage(cmd, "--export-to and --import-from are for two accounts: print one at a time")
			case exportTo != "":
				return a.printSetting("# For sandstate's account\n", "exports", grants.Exports(name, exportTo))
			case importFrom != "":
				return a.printSetting("# For the subscriber's account, whose clients need the JetStream API prefix "+grants.APIPrefix+"\n", "imports", grants.Imports(name, importFrom))
			}
			return a.printSetting(fmt.Sprintf(subscriberAdvice, replies, schemas.FeedStream, name, grants.FeedFilter(namespace)), "permissions", grants.Subscriber(namespace, name))
		},
	}
	choice(cmd, "role", "whom they are for", flagtype.Choice(&role, "user", "events"))
	cmd.Flags().Var(flagtype.Name(&consumer, "consumer"), "consumer", "the durable consumer (default the namespace's name)")
	cmd.Flags().Var(flagtype.Name(&exportTo, "account"), "export-to", "print what sandstate's account exports to the subscriber's")
	cmd.Flags().Var(flagtype.Name(&importFrom, "account"), "import-from", "print what the subscriber's account imports from sandstate's")
	return cmd
}

const subscriberAdvice = `# Unless you trust this user with every namespace, put it in an account of its own: see --import-from
%s# An operator makes its consumer: nats consumer add %s %s --pull --filter '%s' --ack explicit --defaults
`

// printSetting writes one setting of a NATS server, whose syntax takes JSON.
func (a *app) printSetting(comment, name string, value any) error {
	return a.print(value, func(w io.Writer) error {
		if _, err := io.WriteString(w, comment+name+": "); err != nil {
			return err
		}
		text := json.NewEncoder(w)
		text.SetIndent("", "  ")
		text.SetEscapeHTML(false)
		return text.Encode(value)
	})
}
