package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/audit"
	"github.com/sandstate/sandstate/internal/cli/connect"
	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// maxHeadFile is far more than a head takes.
const maxHeadFile = 1 << 20

func (a *app) audit() *cobra.Command {
	return parent(&cobra.Command{
		Use:   "audit",
		Short: "Prove that a namespace's history has not been altered",
		Long: `Prove that a namespace's history has not been altered. A projector that has --dir
signs it. Keep a head somewhere safe, and verify against that later.`,
		Example: `  sandstate audit head >monday.head
  sandstate audit verify --head monday.head`,
	}, a.auditHead(), a.auditExport(), a.auditVerify())
}

// fromTrail asks the hosts, or goes to JetStream itself if there are none.
func (a *app) fromTrail(use func(audit.Source) error) error {
	refusal := schemas.Errorf(schemas.CodeForbidden, "the trail of namespace %s is for operators", schemas.SystemNamespace)
	if a.chosenNamespace() != schemas.SystemNamespace {
		c, err := a.client()
		if err != nil {
			return err
		}
		if refusal = use(c); !errors.Is(refusal, client.ErrNoHost) {
			return refusal
		}
	}
	js, err := a.jetStream("sandstate audit")
	if err != nil {
		return err
	}
	defer js.Conn().Close()
	// A tenant's requests would only go unanswered.
	if !connect.MayHear(js.Conn(), streams.SealPrefix+a.chosenNamespace()) {
		return refusal
	}
	return use(audit.Direct{JS: js, Namespace: a.chosenNamespace()})
}

func (a *app) auditHead() *cobra.Command {
	return &cobra.Command{
		Use: "head", Short: "Print a signed head to keep", Example: "  sandstate audit head >monday.head", Args: takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.fromTrail(func(s audit.Source) error {
				h, err := s.AuditHead(cmd.Context())
				if err == nil {
					_, err = audit.ParseHead([]byte(h.Note))
				}
				if err != nil {
					return err
				}
				return a.print(h, func(w io.Writer) error {
					_, err := io.WriteString(w, h.Note)
					return err
				})
			})
		},
	}
}

// exportTrail first has the newest events signed, if they can be.
func (a *app) exportTrail(ctx context.Context, w io.Writer) error {
	return a.fromTrail(func(s audit.Source) error {
		switch _, err := s.AuditHead(ctx); {
		case errors.Is(err, client.ErrNoHost), ctx.Err() != nil:
			return err
		case err != nil && !a.json:
			note("the newest events may be unsigned: %v", err)
		}
		if err := s.ExportAudit(ctx, w); !errors.Is(err, client.ErrNoHost) {
			return err
		}
		return schemas.Errorf(schemas.CodeUnavailable, "the hosts went away during the export")
	})
}

func (a *app) auditExport() *cobra.Command {
	return &cobra.Command{
		Use: "export", Short: "Print the events and their signatures, to verify offline", Args: takes(),
		Example: `  sandstate audit export >trail.jsonl
  sandstate audit verify trail.jsonl --head monday.head`,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.exportTrail(cmd.Context(), os.Stdout) },
	}
}

func (a *app) auditVerify() *cobra.Command {
	var headFile string
	var keys []string
	cmd := &cobra.Command{
		Use:   "verify [FILE]",
		Short: "Check the chains, the signatures and a kept head",
		Long: `Check every chain and signature of the namespace, and name the first bad event. Given
an export, or - for stdin, it needs no NATS.

Only --head shows that the history has not been cut short, and only --head or --key
that it has not been signed anew by someone else.`,
		Example: `  sandstate audit verify --head monday.head
  sandstate audit verify trail.jsonl --key audit.pub`,
		Args: takes("[FILE]"), ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("head") && headFile == "" {
				return usage(cmd, "--head needs a file")
			}
			trust, err := readTrust(headFile, keys)
			if err != nil {
				return err
			}
			trail, err := a.openTrail(cmd.Context(), args)
			if err != nil {
				return err
			}
			defer trail.Close()
			report, err := audit.Verify(trail, trust)
			if err != nil {
				return err
			}
			return a.print(report, func(w io.Writer) error { return display.Audit(w, report) })
		},
	}
	cmd.Flags().StringVar(&headFile, "head", "", "a `FILE` with a head that was kept")
	cmd.Flags().StringArrayVar(&keys, "key", nil, "a signer's public `KEY`, or a file with it; may be repeated")
	return cmd
}

func readTrust(headFile string, keys []string) (trust audit.Trust, _ error) {
	for _, text := range keys {
		key, err := audit.ParseKey(text)
		if err != nil {
			return trust, err
		}
		trust.Keys = append(trust.Keys, key)
	}
	if headFile == "" {
		return trust, nil
	}
	f, err := os.Open(headFile)
	if err != nil {
		return trust, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxHeadFile))
	if err == nil {
		trust.Head = new(audit.Head)
		*trust.Head, err = audit.ParseHead(data)
	}
	if err != nil {
		return trust, fmt.Errorf("the kept head %s: %w", headFile, err)
	}
	return trust, nil
}

func (a *app) openTrail(ctx context.Context, args []string) (io.ReadCloser, error) {
	switch {
	case len(args) == 0:
		r, w := io.Pipe()
		go func() { w.CloseWithError(a.exportTrail(ctx, w)) }()
		return r, nil
	case args[0] == "-":
		return os.Stdin, nil
	}
	return os.Open(args[0])
}
