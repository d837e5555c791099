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
	var req schemas.ExecRequest
	var env []string
	cmd := &cobra.Command{
		Use:   "exec NAME [flags] -- PROGRAM [ARG...]",
		Short: "Run a program in a sandbox",
		Long: `Run a program in a sandbox, waking it if need be. No shell is involved.

exec passes on the program's bytes and exit status, and exits with 125 if it fails
itself. Ctrl-C signals the program; a second kills it, and a third stops waiting.`,
		Example: `  sandstate exec web -- python3 -c 'print(6*7)'
  sandstate exec web --cwd /srv --timeout 10m -- sh -c 'make && make test'
  sandstate exec web -i -- sort < names.txt
  id=$(sandstate exec web -d -- python3 -m http.server)`,
		ValidArgsFunction: a.completeSandbox, SuggestFor: []string{"run"},
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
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
			if req.Env, err = flagtype.Env(env); err != nil {
				return err
			}
			req.Stream = !req.Detach
			s, err := a.sandbox(args[0], new(req))
			switch {
			case err != nil:
				return err
			case req.Detach:
				return a.detach(cmd.Context(), s, req)
			}
			return a.attend(cmd.Context(), s, req)
		},
	}
	f := cmd.Flags()
	f.SetInterspersed(a.completing)
	f.BoolVarP(&req.OpenStdin, "interactive", "i", false, "pass stdin to the program")
	f.BoolVarP(&req.Detach, "detach", "d", false, "print the process's id and leave it running")
	f.StringVar(&req.Cwd, "cwd", "", "the `DIR` to run it in (default /root)")
	f.StringArrayVarP(&env, "env", "e", nil, envHelp)
	f.Var(flagtype.Duration(&req.Timeout), "timeout", "kill it after running this long (default no limit)")
	f.BoolVar(&req.Retry, "retry", false, "run it again if it is lost with its host")
	return a.keyed(cmd)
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
