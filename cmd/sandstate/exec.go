package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/internal/cli/follow"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) exec() *cobra.Command {
	var run runFlags
	req := &run.req
	cmd := &cobra.Command{
		Use:   "exec NAME [flags] -- PROGRAM [ARG...]",
		Short: "Run a program in a sandbox",
		Long: `Run a program in a sandbox, waking it if need be. No shell is involved.

exec passes on the program's bytes and exit status, and exits with 125 if it fails
itself. Ctrl-C signals the program; a second kills it, and a third stops waiting.
On a terminal, -t passes on every key instead, and Ctrl-P Ctrl-Q leaves it running.`,
		Example: `  sandstate exec web -- python3 -c 'print(6*7)'
  sandstate exec web --cwd /srv --timeout 10m -- sh -c 'make && make test'
  sandstate exec web -i -- sort < names.txt
  sandstate exec web -t --user app -- top
  id=$(sandstate exec web -d -- python3 -m http.server)`,
		ValidArgsFunction: a.completeSandbox, SuggestFor: []string{"run"},
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			// Flags may stand on either side of NAME, and end where the program begins.
			f := cmd.Flags()
			if err := f.Parse(args[min(len(args), 1):]); err != nil {
				return usage(cmd, "%v", err)
			}
			if help, _ := f.GetBool("help"); help {
				return cmd.Help()
			}
			if req.Argv = f.Args(); len(args) < 2 || len(req.Argv) == 0 {
				return usage(cmd, "exec needs NAME and a program, as in `sandstate exec web -- ls`")
			}
			if err := schemas.CheckName(schemas.KindSandbox, args[0]); err != nil {
				return err
			}
			if req.Restart && !req.Detach {
				return usage(cmd, "--restart needs -d")
			}
			return a.runProgram(cmd.Context(), args[0], run)
		},
	}
	run.add(cmd)
	f := cmd.Flags()
	f.SetInterspersed(a.completing)
	f.BoolVarP(&req.OpenStdin, "interactive", "i", false, "pass stdin to the program")
	f.BoolVarP(&run.tty, "tty", "t", false, "run it on a terminal; typed at one, this implies -i")
	f.BoolVarP(&req.Detach, "detach", "d", false, "print the process's id and leave it running")
	f.Var(flagtype.Duration(&req.Timeout), "timeout", "kill it after running this long (default no limit)")
	f.BoolVar(&req.Retry, "retry", false, "run it again if it is lost with its host")
	f.BoolVar(&req.Restart, "restart", false, "with -d, run it again after a cold boot")
	return a.keyed(cmd)
}

// runFlags holds the flags of exec and shell.
type runFlags struct {
	req schemas.ExecRequest
	env []string
	tty bool
	// lasting has a session's start acknowledged, so that no recovery loses it.
	lasting    bool
	detachKeys string
}

func (r *runFlags) add(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&r.req.Cwd, "cwd", "", "the `DIR` to run it in (default the image's, or the user's home)")
	f.StringArrayVarP(&r.env, "env", "e", nil, envHelp)
	f.StringVarP(&r.req.User, "user", "u", "", "the `USER` to run it as: a name or uid, and optionally :group (default root)")
	f.BoolVar(&r.req.Hold, "hold", false, "keep the sandbox from pausing for idleness while it runs")
	detachKeysFlag(cmd, &r.detachKeys)
}

func (a *app) runProgram(ctx context.Context, name string, r runFlags) error {
	req := r.req
	keys, err := follow.ParseKeys(r.detachKeys)
	if err != nil {
		return err
	}
	if req.Env, err = flagtype.Env(r.env); err != nil {
		return err
	}
	req.Stream = !req.Detach
	interactive := r.tty && req.Stream && !a.json && follow.IsTerminal(os.Stdin) && (req.OpenStdin || follow.IsTerminal(os.Stdout))
	if r.tty {
		// The input of a detached terminal is left to whoever attaches.
		req.Terminal, req.OpenStdin = new(follow.Size()), interactive || req.OpenStdin && req.Stream
	}
	s, err := a.sandbox(name, new(req))
	switch {
	case err != nil:
		return err
	case req.Detach:
		return a.detach(ctx, s, req)
	case interactive:
		req.Detach = r.lasting
		p, err := a.session(keys).Start(ctx, s, req, a.once())
		return a.endSession(name, p, err)
	}
	return a.attend(ctx, s, req)
}

func (a *app) detach(ctx context.Context, s *client.Sandbox, req schemas.ExecRequest) error {
	p, err := s.Start(ctx, req, client.IdempotencyKey(a.key))
	if err != nil {
		return err
	}
	follow.Remark(schemas.Process{}, p.Started().Process, note)
	if err := schemas.CheckName("process", p.ID()); err != nil {
		return err
	}
	err = a.print(p.Started(), func(w io.Writer) error {
		_, err := fmt.Fprintln(w, p.ID())
		return err
	})
	if err != nil || !req.OpenStdin {
		return err
	}
	return p.Feed(ctx, os.Stdin)
}

func (a *app) attend(ctx context.Context, s *client.Sandbox, req schemas.ExecRequest) error {
	out, err := follow.Exec(ctx, s, req, follow.Terminal{Streams: a.streams(), Stdin: os.Stdin, Signals: a.takeSignals()}, client.IdempotencyKey(a.key))
	if left, ok := errors.AsType[follow.Left](err); ok {
		return killedBy(left.Signal)
	}
	if err != nil {
		return err
	}
	return a.finish(out.Process, out, nil)
}
