// Command sandstate is the command line and the daemons of sandstate.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// passesStatus is the annotation of commands that exit with a process's status,
// and so with ownFailure when they fail themselves.
const (
	passesStatus = "passes-status"
	ownFailure   = 125
)

// exitStatus ends the program with nothing more to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	a := &app{completing: len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd)}
	ctx := a.catchSignals(context.Background())
	root := a.root()
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](context.Cause(ctx)); ok {
		if !errors.Is(err, context.Canceled) {
			a.fail(ctx, err)
		}
		return int(status)
	}
	a.fail(ctx, err)
	if cmd.Annotations[passesStatus] != "" {
		return ownFailure
	}
	return 1
}

// fail reports an error on stderr, with its code if it has one.
func (a *app) fail(ctx context.Context, err error) {
	if errors.Is(err, client.ErrNoHost) {
		if missing := connect.Missing(ctx, a.conn); missing != nil {
			err = missing
		}
	}
	if a.json {
		_ = writeJSON(os.Stderr, schemas.ErrorReply{Error: protocol.WireError(err)})
		return
	}
	if _, coded := errors.AsType[*schemas.Error](err); coded {
		note("%v (%s)", err, schemas.CodeOf(err))
	} else {
		note("%v", err)
	}
}

// note writes one line on stderr.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "sandstate:", display.Clean(fmt.Sprintf(format, args...)))
}
