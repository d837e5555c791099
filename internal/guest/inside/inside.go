// Package inside is the `sandstate` command of a sandbox. It reaches the stores that the
// sandbox was given, and the sandbox itself, through the agent's socket.
package inside

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/storecall/storecli"
	"github.com/sandstate/sandstate/schemas"
)

// Main runs a command line, and returns its exit status.
func Main(args []string, socket string) int {
	err := run(args, connection(socket))
	if errors.Is(err, pflag.ErrHelp) {
		return 0
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "sandstate:", storecli.Visible(err.Error(), ""))
		return 1
	}
	return 0
}

func commands(c connection) (all []storecli.Command) {
	for _, cmd := range storecli.Commands {
		cmd.Name, cmd.Aliases = "store "+cmd.Name, slices.Clone(cmd.Aliases)
		for i, alias := range cmd.Aliases {
			cmd.Aliases[i] = "store " + alias
		}
		all = append(all, cmd)
	}
	return append(all, c.ownCommands()...)
}

func run(args []string, c connection) error {
	var before []string // the flags that outside may come first
	for len(args) > 0 && args[0] == "--json" {
		before, args = append(before, args[0]), args[1:]
	}
	all := commands(c)
	for words := min(2, len(args)); words > 0; words-- {
		name := strings.Join(args[:words], " ")
		if i := slices.IndexFunc(all, func(cmd storecli.Command) bool { return cmd.Name == name || slices.Contains(cmd.Aliases, name) }); i >= 0 {
			return execute(all[i], append(before, args[words:]...), c)
		}
	}
	if rest := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return slices.Contains([]string{"store", "help", "-h", "--help"}, arg) }); len(rest) > 0 {
		return fmt.Errorf("inside a sandbox there is no command %.80q: see `sandstate --help`", strings.Join(args[:min(2, len(args))], " "))
	}
	fmt.Print("This is sandstate inside a sandbox. Each command has a --help.\n\n")
	for _, cmd := range all {
		fmt.Printf("  %-30s %s\n", cmd.Name+" "+strings.Join(cmd.Args, " "), cmd.Short)
	}
	return nil
}

func execute(cmd storecli.Command, args []string, c connection) error {
	env := storecli.Env{Stdin: os.Stdin, Stdout: os.Stdout}
	_, err := unix.IoctlGetTermios(unix.Stdout, unix.TCGETS)
	env.Terminal = err == nil
	flags := pflag.NewFlagSet(cmd.Name, pflag.ContinueOnError)
	do, asJSON := cmd.Prepare(flags), flags.Bool("json", false, "print the wire JSON")
	if cmd.Changes {
		flags.StringVar(&env.Key, "idempotency-key", "", "a repeat with the same `KEY` gets the first outcome and does nothing again")
	}
	usage := strings.TrimSpace("sandstate " + cmd.Name + " " + strings.Join(cmd.Args, " "))
	flags.Usage = func() { fmt.Printf("%s\n\nUsage: %s\n\n%s", cmd.Short, usage, flags.FlagUsages()) }
	if err := flags.Parse(args); err != nil {
		return err
	}
	needed := slices.DeleteFunc(slices.Clone(cmd.Args), func(name string) bool { return name[0] == '[' })
	if args = flags.Args(); len(args) < len(needed) || len(args) > len(cmd.Args) {
		return fmt.Errorf("write it as `%s`", usage)
	}
	if *asJSON {
		env.JSON = printJSON
	}
	if len(needed) > 0 && needed[0] == "STORE" {
		name := strings.TrimSpace(args[0])
		if err := schemas.CheckName(schemas.KindStore, name); err != nil {
			return err
		}
		env.Store, args = c.under("/store/"+name+"/"), args[1:]
	}
	return do(context.Background(), env, args)
}

// printJSON also escapes what JSON allows and a terminal acts on.
func printJSON(v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	var line strings.Builder
	for _, r := range string(data) {
		if r >= 0x7f && r <= 0x9f {
			fmt.Fprintf(&line, `\u%04x`, r)
		} else {
			line.WriteRune(r)
		}
	}
	_, err = fmt.Println(line.String())
	return err
}
