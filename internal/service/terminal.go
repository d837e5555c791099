package service

import (
	"context"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

func terminalHandler(verb string) handler {
	if verb == schemas.VerbResize {
		return handler{fromLog: (*attempt).planResize, onHost: (*attempt).resizeTerminal}
	}
	return handler{}
}

func (a *attempt) planResize(ctx context.Context) (any, error) {
	req := a.request.(*schemas.ResizeRequest)
	p, err := a.process(req.ID)
	switch {
	case err != nil:
		return nil, err
	case !p.Terminal:
		return nil, schemas.Errorf(schemas.CodeInvalid, "process %s has no terminal", p.ID)
	case p.State != schemas.ProcessRunning:
		return schemas.ResizeReply{Accepted: true}, nil
	}
	return a.needGuestUntil(ctx, req.Passive, a.received.Add(stdinOffer), schemas.ResizeReply{})
}

func (a *attempt) resizeTerminal(ctx context.Context) (any, error) {
	req := a.request.(*schemas.ResizeRequest)
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	err = r.ResizeTerminal(ctx, guestproto.ResizeRequest{ID: req.ID, Size: guestproto.TerminalSize{Rows: req.Rows, Cols: req.Cols}})
	return schemas.ResizeReply{Accepted: true}, err
}
