package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/schemas"
)

// sendOffer is how long a piece waits for its server to read.
const sendOffer = 2 * time.Second

var errOtherTimeline = schemas.Errorf(schemas.CodeInterrupted,
	"the connection is lost, since its sandbox was stopped, deleted, recovered or rolled back: connect again")

func portHandler(verb string) handler {
	switch verb {
	case schemas.VerbConnect:
		return handler{fromLog: (*attempt).planConnect, onHost: (*attempt).connectPort}
	case schemas.VerbSend:
		return handler{fromLog: (*attempt).planSend, onHost: (*attempt).sendPiece}
	case schemas.VerbReceive:
		return handler{fromLog: (*attempt).planReceive, onHost: (*attempt).receivePiece}
	case schemas.VerbDisconnect:
		return handler{fromLog: (*attempt).planDisconnect, onHost: (*attempt).disconnect}
	case schemas.VerbPreview:
		return handler{fromLog: (*attempt).createPreview, outcome: (*attempt).previewOutcome}
	case schemas.VerbPreviews:
		return handler{fromLog: (*attempt).listPreviews}
	case schemas.VerbRemovePreview:
		return handler{fromLog: (*attempt).revokePreview, outcome: func(*attempt, context.Context, schemas.SandboxEvent) (any, error) {
			return schemas.Empty{}, nil
		}}
	}
	return handler{}
}

// connectionPrefix begins the id of every connection of a state's timeline. So
// the log alone tells whether more bytes would continue those that a client has.
func connectionPrefix(s sandbox.State) string {
	return "c" + hash([]byte(s.UID + "\n" + strconv.FormatUint(uint64(s.Timeline), 10)))[:16] + "-"
}

func checkTimeline(s sandbox.State, connection string) error {
	if !s.Exists() || s.Status == schemas.StateStopped || !strings.HasPrefix(connection, connectionPrefix(s)) {
		return errOtherTimeline
	}
	return nil
}

// portIn returns the port that a connect may reach.
func (a *attempt) portIn(s sandbox.State) (int, error) {
	req := a.request.(*schemas.ConnectRequest)
	if req.Preview == "" {
		return req.Port, nil
	}
	link, err := s.Previews.Find(req.Preview, time.Now())
	return link.Port, err
}

func (a *attempt) planConnect(ctx context.Context) (any, error) {
	_, err := a.portIn(a.State)
	if err = cmp.Or(a.State.CheckExists(a.address.Name), err); err != nil {
		return nil, err
	}
	return a.needGuest(ctx)
}

func (a *attempt) connectPort(ctx context.Context) (any, error) {
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	s := r.State()
	if s.UID != a.State.UID {
		return nil, owner.ErrMoved
	}
	port, err := a.portIn(a.State)
	if err != nil {
		return nil, err
	}
	nonce, prefix := cmp.Or(a.request.(*schemas.ConnectRequest).Nonce, rand.Text()), connectionPrefix(s)
	id := prefix + hash([]byte(nonce+"\n"+strconv.Itoa(port)))
	return schemas.Connection{ID: id}, r.Connect(ctx, guestproto.ConnectRequest{ID: id, Port: port, Timeline: prefix})
}

// runWith is run for a connection, which the start itself may have ended.
func (a *attempt) runWith(ctx context.Context, connection string) (*owner.Run, error) {
	r, err := a.run(ctx)
	if err != nil {
		return nil, err
	}
	return r, checkTimeline(r.State(), connection)
}

func (a *attempt) planSend(ctx context.Context) (any, error) {
	req := a.request.(*schemas.SendRequest)
	if err := checkTimeline(a.State, req.ID); err != nil {
		return nil, err
	}
	return a.needGuestUntil(ctx, req.Passive, a.received.Add(sendOffer), schemas.SendReply{Next: req.Offset})
}

func (a *attempt) sendPiece(ctx context.Context) (any, error) {
	req := a.request.(*schemas.SendRequest)
	r, err := a.runWith(ctx, req.ID)
	if err != nil {
		return nil, err
	}
	res, err := r.Send(ctx, guestproto.SendRequest{ID: req.ID, Offset: req.Offset, Data: req.DataBase64, EOF: req.EOF, Wait: sendOffer})
	return schemas.SendReply{Next: req.Offset + int64(res.Taken), Done: res.Done}, err
}

func (a *attempt) receiveDeadline() time.Time {
	return a.received.Add(min(time.Duration(a.request.(*schemas.ReceiveRequest).Wait), maxPoll))
}

func (a *attempt) planReceive(ctx context.Context) (any, error) {
	req := a.request.(*schemas.ReceiveRequest)
	if err := checkTimeline(a.State, req.ID); err != nil {
		return nil, err
	}
	return a.needGuestUntil(ctx, true, a.receiveDeadline(), schemas.ReceiveReply{Next: req.Offset})
}

func (a *attempt) receivePiece(ctx context.Context) (any, error) {
	req := a.request.(*schemas.ReceiveRequest)
	r, err := a.runWith(ctx, req.ID)
	if err != nil {
		return nil, err
	}
	piece, err := r.Receive(ctx, guestproto.ReceiveRequest{ID: req.ID, Offset: req.Offset, Wait: max(0, time.Until(a.receiveDeadline()))})
	reply := schemas.ReceiveReply{Next: req.Offset + int64(len(piece.Data)), EOF: piece.EOF}
	reply.Data, reply.DataBase64 = protocol.Split(piece.Data)
	return reply, err
}

// planDisconnect wakes nothing. A guest soon closes what nobody asks for.
func (a *attempt) planDisconnect(context.Context) (any, error) {
	if checkTimeline(a.State, a.request.(*schemas.DisconnectRequest).ID) != nil || !a.held() {
		return schemas.Empty{}, nil
	}
	return nil, errNeedsHost
}

func (a *attempt) disconnect(ctx context.Context) (any, error) {
	req := a.request.(*schemas.DisconnectRequest)
	r := a.Owner.Running(a.address, a.State.Owner.Epoch)
	if r == nil {
		return nil, owner.ErrMoved
	}
	return schemas.Empty{}, r.Disconnect(ctx, guestproto.DisconnectRequest{ID: req.ID, Reset: req.Reset})
}
