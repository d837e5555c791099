package service

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sandstate/sandstate/internal/drive"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/internal/wait"
	"github.com/sandstate/sandstate/schemas"
)

// The verbs that a guest may use, on its own sandbox and on the stores that it was given.
var (
	ownVerbs   = []string{schemas.VerbGet, schemas.VerbCheckpoint, schemas.VerbCheckpoints, schemas.VerbHold}
	storeVerbs = []string{schemas.VerbPut, schemas.VerbAppend, schemas.VerbGet, schemas.VerbRange, schemas.VerbKeys, schemas.VerbHistory, schemas.VerbDelete}
)

var httpStatus = map[schemas.Code]int{
	"": http.StatusOK, schemas.CodeInvalid: http.StatusBadRequest, schemas.CodeForbidden: http.StatusForbidden, schemas.CodeNotFound: http.StatusNotFound,
	schemas.CodeAlreadyExists: http.StatusConflict, schemas.CodeConflict: http.StatusConflict, schemas.CodeTooLarge: http.StatusRequestEntityTooLarge,
	schemas.CodeStorageFull: http.StatusInsufficientStorage, schemas.CodeInterrupted: http.StatusServiceUnavailable,
}

var driveErrno = map[schemas.Code]syscall.Errno{
	schemas.CodeInvalid: syscall.EINVAL, schemas.CodeForbidden: syscall.EACCES, schemas.CodeNotFound: syscall.ESTALE,
	schemas.CodeTooLarge: syscall.EFBIG, schemas.CodeStorageFull: syscall.ENOSPC, schemas.CodeInterrupted: syscall.EINTR,
}

// answerGuest is an [owner.Answerer].
func (n *Node) answerGuest(ctx context.Context, from owner.Caller, call guestproto.Call) guestproto.Answer {
	if call.Drive != nil {
		reply, err := patiently(ctx, n, func() (guestproto.DriveReply, error) { return n.callDrive(ctx, from, *call.Drive) })
		if err != nil {
			reply = guestproto.DriveReply{Errno: uint32(cmp.Or(driveErrno[schemas.CodeOf(err)], syscall.EIO))}
		}
		if reply.Errno == uint32(syscall.EIO) && ctx.Err() == nil {
			n.Logger.Error("a guest's call on a drive failed", "sandbox", from.Address.Key(), "error", err)
		}
		return guestproto.Answer{Drive: &reply}
	}
	reply, err := patiently(ctx, n, func() (any, error) { return n.commandFrom(ctx, from, *call.Command) })
	if err != nil {
		reply = schemas.ErrorReply{Error: protocol.WireError(err)}
	}
	body, _ := protocol.Marshal(reply) // replies always encode
	return guestproto.Answer{Reply: &guestproto.Reply{Status: cmp.Or(httpStatus[schemas.CodeOf(err)], http.StatusInternalServerError), Body: append(body, '\n')}}
}

// patiently waits out an outage, as a guest does that waits for its disk.
func patiently[T any](ctx context.Context, n *Node, call func() (T, error)) (result T, err error) {
	defer n.contain(&err)
	for pause := time.Duration(0); wait.For(ctx, pause) && n.Lease.Await(ctx) == nil; pause = longer(pause) {
		if result, err = call(); schemas.CodeOf(err) != schemas.CodeUnavailable {
			return result, err
		}
	}
	return result, errGoing
}

func notGiven(from owner.Caller, kind, name, argument string) error {
	return schemas.Errorf(schemas.CodeForbidden, "sandbox %q was not given %s %.80q: from outside, `sandstate set %[1]s --%[2]s %[4]s` gives it",
		from.Address.Name, kind, name, argument)
}

func hasDrive(spec schemas.Spec, name string) bool {
	return slices.ContainsFunc(spec.Drives, func(d schemas.DriveMount) bool { return d.Drive == name })
}

func (n *Node) callDrive(ctx context.Context, from owner.Caller, call guestproto.DriveCall) (guestproto.DriveReply, error) {
	if !hasDrive(from.Spec, call.Drive) {
		return guestproto.DriveReply{}, notGiven(from, schemas.KindDrive, call.Drive, "DRIVE:/path")
	}
	if call.Op == guestproto.OpWrite && len(call.Writes) > 0 {
		if err := n.Quotas.CheckRoom(ctx, from.Address.Namespace); err != nil {
			return guestproto.DriveReply{}, err
		}
	}
	address := schemas.Address{Namespace: from.Address.Namespace, Kind: schemas.KindDrive, Name: call.Drive}
	return n.drives.Call(ctx, address, drive.Holder{Sandbox: from.Address.Name, UID: from.UID, Epoch: from.Epoch}, call)
}

// commandFrom serves /store/NAME/VERB and /sandbox/VERB as the commands that they stand for.
func (n *Node) commandFrom(ctx context.Context, from owner.Caller, cmd guestproto.Command) (any, error) {
	address, verbs := from.Address, ownVerbs
	t := strings.Split(strings.Trim(cmd.Path, "/"), "/")
	switch {
	case len(t) == 3 && t[0] == schemas.KindStore:
		if address.Kind, address.Name, verbs = t[0], t[1], storeVerbs; !slices.Contains(from.Spec.Stores, t[1]) {
			return nil, cmp.Or(schemas.CheckName(t[0], t[1]), notGiven(from, t[0], t[1], t[1]))
		}
	case len(t) != 2 || t[0] != schemas.KindSandbox:
		return nil, schemas.Errorf(schemas.CodeInvalid, "unknown path %.200q: POST to /store/NAME/VERB or /sandbox/VERB", cmd.Path)
	}
	verb := t[len(t)-1]
	if !slices.Contains(verbs, verb) {
		return nil, schemas.Errorf(schemas.CodeForbidden, "inside a sandbox, a %s has no verb %.80q, only %s", t[0], verb, strings.Join(verbs, ", "))
	}
	c, err := parse(&nats.Msg{Subject: address.CommandSubject(verb), Data: cmd.Body, Header: nats.Header{
		schemas.HeaderIdempotencyKey: {hashKey("guest " + cmd.Key)}, schemas.HeaderRequestID: {hashKey("request " + cmd.Key)},
		schemas.HeaderActor: {"sandbox/" + from.Address.Name},
	}}, commandPrefix)
	if err != nil {
		return nil, err
	}
	if c.writer = (&schemas.Writer{Name: from.Address.Name, UID: from.UID}); address == from.Address {
		c.uid = from.UID
	} else if transfer, _ := pieceOf(c.request); *transfer != "" {
		// A fork has its parent's name for a transfer, and must not add to that.
		*transfer = hashKey(from.UID + *transfer)
		if c.body, err = protocol.Marshal(c.request); err != nil {
			return nil, err
		}
	}
	return n.dispatch(ctx, c)
}
