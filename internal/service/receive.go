package service

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"unicode"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

var errFenced = schemas.Errorf(schemas.CodeUnavailable, "the host that took the command cannot renew its lease: send it again")

// answerPing stands in for the ping of `nats micro`, which would reply on any subject.
func answerPing(m *nats.Msg) {
	if protocol.MayReply(strings.TrimPrefix(m.Subject, schemas.PingSubject("")), m.Reply) {
		_ = m.Respond([]byte("{}")) // a caller who hears nothing asks again
	}
}

// receive starts on a message, and returns without waiting for anything.
func (n *Node) receive(m *nats.Msg, prefix string) {
	if namespace, _, _ := strings.Cut(strings.TrimPrefix(m.Subject, prefix), "."); !protocol.MayReply(namespace, m.Reply) {
		n.Logger.Warn("ignored a command with a reserved reply subject", "subject", m.Subject, "reply", m.Reply)
		return
	}
	c, err := parse(m, prefix)
	// After a stall, commands are stale: their callers have gone elsewhere.
	if err == nil && !n.Lease.Valid() {
		err = errFenced
	}
	var ctx context.Context
	var leave func()
	if err == nil {
		ctx, leave, err = n.inFlight.enter(n.ctx, m, c)
	}
	switch {
	case errors.Is(err, errRepeat):
	case err != nil:
		c.observe(err)
		n.respond(m.Reply, c, nil, err)
	default:
		go func() {
			defer leave()
			reply, err := n.serve(ctx, c)
			c.observe(err)
			if m.Reply != "" || !n.leftEvent(c) {
				n.respond(m.Reply, c, reply, err)
			}
		}()
	}
}

func (n *Node) serve(ctx context.Context, c *command) (reply any, err error) {
	defer n.contain(&err)
	switch reply, err = n.dispatch(ctx, c); {
	case err == nil:
	case n.ctx.Err() != nil:
		err = errGoing
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case schemas.CodeOf(err) == schemas.CodeInternal && !errors.Is(err, owner.ErrMoved):
		n.Logger.Error("command failed", c.address.Kind, c.address.Key(), "verb", c.verb, "error", err)
	}
	return reply, err
}

// contain keeps a bug in one command from taking every VM down with the agent.
func (n *Node) contain(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("the host failed on this command: %v", p)
		n.Logger.Error("panic", "error", *err, "stack", string(debug.Stack()))
	}
}

// leftEvent reports whether the log has an event that settles c.
func (n *Node) leftEvent(c *command) bool {
	if c.key == "" || c.replayed {
		return false
	}
	// A log that cannot be read gives a state with no keys.
	var used bool
	switch c.address.Kind {
	case schemas.KindVolume:
		v, _ := n.Volumes.Volumes.Load(n.ctx, c.address)
		_, used = v.State.Keys.Find(c.keyHash())
	case schemas.KindImage:
		v, _ := n.Images.Load(n.ctx, c.address)
		_, used = v.State.Keys.Find(c.keyHash())
	case schemas.KindHost:
		v, _ := n.drains.Load(n.ctx, c.address)
		_, used = v.State.Keys.Find(c.keyHash())
	case schemas.KindQuota:
		v, _ := n.Quotas.Log.Load(n.ctx, c.address)
		_, used = v.State.Keys.Find(c.keyHash())
	case schemas.KindStore, schemas.KindDrive:
		used = n.tableSettled(c)
	case schemas.KindRun:
		address := c.address
		if fork, ok := c.request.(*schemas.RunForkRequest); ok {
			address.Name = fork.Name
		}
		v, _ := n.runs.Look(n.ctx, address)
		_, used = v.State.Keys.Find(c.keyHash())
	default:
		v, _ := n.views.fresh(n.ctx, c.address)
		_, used = v.State.Key(c.keyHash())
	}
	return used
}

func (n *Node) respond(subject string, c *command, reply any, err error) {
	if subject == "" {
		n.notify(c, err)
		return
	}
	msg := nats.NewMsg(subject)
	msg.Header.Set(schemas.HeaderRequestID, c.requestID)
	if err == nil {
		if msg.Data, err = protocol.Marshal(reply); err == nil {
			err = n.conn.PublishMsg(msg)
			if !errors.Is(err, nats.ErrMaxPayload) {
				return // a caller who hears nothing asks again
			}
			err = schemas.Errorf(schemas.CodeTooLarge, "the reply exceeds the NATS server's max_payload, which sandstate needs to be at least 1MB")
		}
	}
	wire := protocol.WireError(err)
	// A peer tries elsewhere rather than pass this host's troubles on.
	if c.forwarded && (errors.Is(err, owner.ErrMoved) || errors.Is(err, errGoing) || errors.Is(err, errFenced)) {
		wire.Code = codeMoved
	}
	if c.forwarded && overQuota(err) {
		msg.Header.Set(headerQuota, "exceeded")
	}
	msg.Header.Set(micro.ErrorHeader, oneLine(wire.Message))
	msg.Header.Set(micro.ErrorCodeHeader, string(wire.Code))
	if msg.Data, err = protocol.Marshal(schemas.ErrorReply{Error: wire}); err == nil {
		_ = n.conn.PublishMsg(msg)
	}
}

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsControl), " ")
}

// notify reports a published command that left no event.
func (n *Node) notify(c *command, err error) {
	if c.address.Name == "" || strings.ContainsAny(c.address.String(), "*>") {
		return
	}
	noticeType, notice := schemas.NoticeUnchanged, schemas.Notice{Verb: c.verb, RequestID: c.requestID}
	if err != nil {
		noticeType, notice.Error = schemas.NoticeRejected, protocol.WireError(err)
	}
	if data, err := protocol.Marshal(notice); err == nil {
		_ = n.conn.Publish(c.address.NoticeSubject(noticeType), data) // notices are at most once
	}
}
