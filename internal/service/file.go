package service

import (
	"cmp"
	"context"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// planWrite drops the early pieces of an upload that has been made before, since
// a tar would be unpacked again. The last piece gets the first outcome.
func (a *attempt) planWrite(ctx context.Context) (any, error) {
	if _, used := a.State.Key(hash([]byte(a.upload))); used && a.upload != "" {
		req := a.request.(*schemas.WriteRequest)
		return schemas.WriteReply{Path: req.Path, Size: req.Offset + int64(len(req.DataBase64))}, nil
	}
	return a.needGuest(ctx)
}

func (a *attempt) write(ctx context.Context) (any, error) {
	req := a.request.(*schemas.WriteRequest)
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	return r.Write(ctx, a.cause(), a.digest, guestproto.WriteRequest{
		Transfer: a.inGuest(cmp.Or(req.Transfer, a.operation())), Path: req.Path, Tar: req.Tar, Mode: req.Mode,
		Offset: req.Offset, Data: req.DataBase64, More: req.More,
	})
}

func (a *attempt) read(ctx context.Context) (any, error) {
	req := a.request.(*schemas.ReadRequest)
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	piece, err := r.Read(ctx, guestproto.ReadRequest{Transfer: req.Transfer, Path: req.Path, Tar: req.Tar, Offset: req.Offset, Limit: req.Limit})
	if err != nil {
		return nil, err
	}
	reply := schemas.ReadReply{
		Next: req.Offset + int64(len(piece.Data)), More: piece.More,
		Size: piece.Size, Mode: piece.Mode, ModifiedAt: time.Unix(0, piece.ModTime).UTC(), Dir: piece.Dir,
	}
	if req.Tar { // it goes on only from the end of its last piece
		reply.Data, reply.DataBase64 = protocol.Split(piece.Data)
	} else {
		reply.Data, reply.DataBase64 = splitPiece(piece.Data, piece.More, &reply.Next)
	}
	return reply, nil
}
