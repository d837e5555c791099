package main

import (
	"cmp"
	"context"
	"io"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandstate/sandstate/internal/cli/display"
	"github.com/sandstate/sandstate/internal/cli/flagtype"
	"github.com/sandstate/sandstate/internal/gateway"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

func (a *app) preview() *cobra.Command {
	var req schemas.PreviewRequest
	var list bool
	var revoke string
	cmd := &cobra.Command{
		Use:   "preview NAME PORT",
		Short: "Print an expiring link to a sandbox's web server",
		Long: `Print a link to the web server on a port of a sandbox's localhost. Whoever has
the link can use that port, and wake the sandbox, until it expires or is revoked.
A gateway serves it: "sandstate dev" runs one, and so does "sandstate gateway".`,
		Example: `  sandstate preview web 8000
  sandstate preview web 5173 --ttl 1h
  sandstate preview web --list
  sandstate preview web --revoke all`,
		Args: takes("NAME", "[PORT]"), ValidArgsFunction: a.completeSandbox,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			revoking := cmd.Flags().Changed("revoke")
			switch making := len(args) == 2 || req != (schemas.PreviewRequest{}); {
			case list && revoking, making && (list || revoking):
				return usage(cmd, "--list and --revoke each take only NAME")
			case list:
				return a.listPreviews(cmd.Context(), args[0])
			case revoking:
				return a.revokePreview(cmd.Context(), args[0], revoke)
			case len(args) < 2:
				return usage(cmd, "preview needs NAME and PORT")
			}
			if req.Port, err = parseGuestPort(args[1]); err != nil {
				return err
			}
			req.Gateway = cmp.Or(req.Gateway, os.Getenv("SANDSTATE_GATEWAY"))
			return a.makePreview(cmd.Context(), args[0], req)
		},
	}
	f := cmd.Flags()
	f.Var(flagtype.Duration(&req.TTL), "ttl", "how long the link is good (default 24h)")
	f.StringVar(&req.Gateway, "gateway", "", "a gateway's public `URL` (default $SANDSTATE_GATEWAY, or that of one that runs)")
	f.BoolVar(&list, "list", false, "list the links that are still good")
	f.StringVar(&revoke, "revoke", "", "end a `LINK`, which may be given by its id or token, or all")
	return a.keyed(cmd)
}

func (a *app) makePreview(ctx context.Context, name string, req schemas.PreviewRequest) error {
	s, err := a.sandbox(name, &req)
	if err != nil {
		return err
	}
	p, err := s.Preview(ctx, req, a.once())
	if err != nil {
		return err
	}
	return a.print(p, func(w io.Writer) error {
		if p.URL == "" {
			usual, err := protocol.ParseGateway(gateway.DefaultAddress)
			if err != nil {
				return err
			}
			p.URL = protocol.PreviewLink(usual, p)
			note("no gateway is running, so this link works only once you start `sandstate gateway` on this machine")
		}
		return display.Line(w, "%s", p.URL)
	})
}

func (a *app) listPreviews(ctx context.Context, name string) error {
	s, err := a.sandbox(name, nil)
	if err != nil {
		return err
	}
	list, err := s.Previews(ctx)
	if err != nil {
		return err
	}
	return a.print(schemas.PreviewList{Previews: list}, func(w io.Writer) error {
		rows := [][]string{{"ID", "PORT", "EXPIRES"}}
		for _, p := range list {
			rows = append(rows, []string{p.ID, strconv.Itoa(p.Port), p.ExpiresAt.Local().Format(time.RFC3339)})
		}
		return display.Table(w, rows)
	})
}

func (a *app) revokePreview(ctx context.Context, name, which string) error {
	which = strings.TrimSpace(which)
	if link, err := url.Parse(which); err == nil && link.Query().Get(protocol.TokenParameter) != "" {
		which = link.Query().Get(protocol.TokenParameter)
	} else if strings.Contains(which, "/") { // as a browser shows it
		return schemas.Errorf(schemas.CodeInvalid, "that address holds no token: give the whole link, an id from --list, or all")
	}
	req := schemas.PreviewRemoveRequest{ID: which}
	if _, isToken := protocol.TokenSandbox(which); isToken {
		req.ID = protocol.PreviewID(which)
	} else if strings.EqualFold(which, "all") {
		req = schemas.PreviewRemoveRequest{All: true}
	}
	s, err := a.sandbox(name, &req)
	if err == nil {
		err = s.RemovePreview(ctx, req, a.once())
	}
	if err != nil {
		return err
	}
	return a.print(schemas.Empty{}, nil)
}
