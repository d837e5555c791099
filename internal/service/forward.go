package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/sandstate/sandstate/internal/owner"
	"github.com/sandstate/sandstate/internal/quota"
	"github.com/sandstate/sandstate/schemas"
)

// What hosts add to the public protocol, between themselves.
const (
	// headerWakes carries command.wakes.
	headerWakes = "Sandstate-Wakes"
	// headerUID carries command.uid.
	headerUID = "Sandstate-Uid"
	// headerWriter carries command.writer.
	headerWriter = "Sandstate-Writer"
	// headerQuota marks a reply as a [quota.Refusal].
	headerQuota = "Sandstate-Quota"
	// codeMoved tells the sender to look at the log again.
	codeMoved schemas.Code = "moved"
)

const (
	// resend is how often a forwarded command is repeated, since a restart of
	// NATS may have lost it or its reply.
	resend = 3 * time.Second
	// leasePoll is how often a wait for a peer checks that the peer is alive.
	leasePoll = 100 * time.Millisecond
)

func hostPrefix(incarnation string) string { return "sandstate.host." + incarnation + "." }

// absentError means that a host whose lease still stands is not connected.
type absentError struct{ host string }

func (e absentError) Error() string { return fmt.Sprintf("host %s does not answer", e.host) }

func (absentError) Is(target error) bool { return target == owner.ErrMoved }

// sendTo has host run its half of the command.
func (a *attempt) sendTo(ctx context.Context, host schemas.Host, h handler) (any, error) {
	a.sentAt = cmp.Or(a.sentAt, a.Sequence())
	switch {
	case host.Incarnation != a.self.Incarnation && a.forwarded:
		return nil, errElsewhere
	case host.Incarnation != a.self.Incarnation:
		return a.forward(ctx, host, a.command)
	case a.key == "":
		return a.attend(ctx, h)
	}
	// Copies share one outcome, so one that waited behind a failure does not
	// run after the caller has heard of it.
	own := *a // the flight may outlast this copy
	return a.join(ctx, a.address.String()+" "+a.verb+" "+a.operation(), func(ctx context.Context) (any, error) { return own.attend(ctx, h) })
}

// attend runs this host's half, during which the sandbox is not idle.
func (a *attempt) attend(ctx context.Context, h handler) (any, error) {
	defer a.Owner.Attend(a.address)()
	return h.onHost(a, ctx)
}

// forward sends c to a peer, and waits for as long as that peer is alive.
func (n *Node) forward(ctx context.Context, host schemas.Host, c *command) (any, error) {
	msg := &nats.Msg{
		Subject: hostPrefix(host.Incarnation) + c.address.String() + "." + c.verb, Reply: n.conn.NewInbox(), Data: c.body,
		Header: nats.Header{
			schemas.HeaderIdempotencyKey: {cmp.Or(c.key, c.upload)}, schemas.HeaderRequestID: {c.requestID}, schemas.HeaderActor: {c.actor},
			headerWakes: {strconv.FormatUint(c.wakes, 10)}, headerUID: {c.uid},
		},
	}
	if c.writer != nil {
		msg.Header.Set(headerWriter, c.writer.Name+" "+c.writer.UID)
	}
	replies := make(chan *nats.Msg, 4)
	sub, err := n.conn.ChanSubscribe(msg.Reply, replies)
	if err != nil {
		return nil, schemas.Errorf(schemas.CodeUnavailable, "cannot reach host %s: %v", host.Name, err)
	}
	defer func() { _ = sub.Unsubscribe() }()
	poll := time.NewTicker(leasePoll)
	defer poll.Stop()
	for sent := (time.Time{}); ; {
		// Nothing is left in the reconnect buffer, to arrive when it is stale.
		if time.Since(sent) > resend && n.conn.IsConnected() && n.conn.PublishMsg(msg) == nil {
			sent = time.Now()
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case m := <-replies:
			return readReply(host, m)
		case <-poll.C:
			if r, err := n.Lease.Peers.Find(ctx, host.Incarnation); err == nil && r.Ended() && len(replies) == 0 {
				return nil, owner.ErrMoved
			}
		}
	}
}

func readReply(host schemas.Host, m *nats.Msg) (any, error) {
	if len(m.Data) == 0 {
		return nil, absentError{host.Name}
	}
	if m.Header.Get(micro.ErrorCodeHeader) == "" {
		return json.RawMessage(m.Data), nil
	}
	var failure schemas.ErrorReply
	if err := json.Unmarshal(m.Data, &failure); err != nil || failure.Error == nil {
		return nil, fmt.Errorf("host %s sent an unreadable error", host.Name)
	}
	if failure.Error.Code == codeMoved {
		return nil, passing{errors.New(failure.Error.Message)}
	}
	if m.Header.Get(headerQuota) != "" {
		return nil, quota.Refusal{Err: failure.Error}
	}
	return nil, failure.Error
}
