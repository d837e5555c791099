// Package guestlink is the host's client of the guest agent.
//
// The guest is hostile: every reply is bounded, and checked against the request
// before a caller sees it. Every method waits for as long as its context allows
// and no longer; the client sets no deadline, since a guest may be frozen.
// Every error is, or wraps, a *[schemas.Error].
package guestlink

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/link"
	"github.com/sandstate/sandstate/schemas"
)

// maxBulk is how many calls that carry a whole piece are under way at once,
// which bounds what they occupy in both host and guest.
const maxBulk = 4

// Client is one session with a guest agent. It is safe for concurrent use.
type Client struct {
	link *link.Client
	bulk chan struct{}
	due  atomic.Uint32 // as guestproto.Survey.Due
	// cannotTrim is set once the agent has refused a survey.
	cannotTrim atomic.Bool
}

// New begins a session, which cancels the calls of any earlier one. It dials
// in the background, and again after every break, until Close. A guest that
// was restored from a snapshot needs a new client.
func New(dial func(context.Context) (net.Conn, error)) *Client {
	return &Client{link: link.NewClient(dial), bulk: make(chan struct{}, maxBulk)}
}

// Close fails pending and later calls as unavailable. Processes and transfers
// live on in the guest.
func (c *Client) Close() { c.link.Close() }

// Ping returns once the agent answers.
func (c *Client) Ping(ctx context.Context) error {
	return c.call(ctx, guestproto.MethodPing, guestproto.Empty{}, &guestproto.Pong{})
}

// Init gives the guest its identity, fresh entropy and the time. It must
// precede the first command after every boot, restore or pause.
func (c *Client) Init(ctx context.Context, init guestproto.Init) error {
	if len(init.Volumes)+len(init.Drives) > 0 {
		needed, what := int64(guestproto.VersionVolumes), "volumes"
		if len(init.Drives) > 0 {
			needed, what = guestproto.VersionRelay, "drives"
		}
		var pong guestproto.Pong
		if err := c.call(ctx, guestproto.MethodPing, guestproto.Empty{}, &pong); err != nil {
			return err
		} else if pong.Version < needed {
			return schemas.Errorf(schemas.CodeIncompatible,
				"this sandbox's agent speaks protocol %d, which has no %s: copy its files to a new sandbox, of an image with a newer agent", pong.Version, what)
		}
	}
	init.Entropy = make([]byte, 64)
	_, _ = rand.Read(init.Entropy) // never fails
	if err := c.do(ctx, guestproto.MethodInit, init); err != nil {
		return err
	}
	// The time is sent once the guest is known to answer. It is wrong by at
	// most its own round trip, so it is sent again if that was slow.
	const tries, tolerance = 4, 100 * time.Millisecond
	for range tries {
		now := time.Now()
		err := c.do(ctx, guestproto.MethodClock, guestproto.Clock{Now: now.UnixNano()})
		if err != nil || time.Since(now) < tolerance {
			return err
		}
	}
	return nil
}

// Sync returns nil once everything written before the call is on the disks.
func (c *Client) Sync(ctx context.Context) error { return c.survey(ctx, guestproto.MethodSync) }

// do calls a method that has no result.
func (c *Client) do(ctx context.Context, method guestproto.Method, arg any) error {
	return c.call(ctx, method, arg, &guestproto.Empty{})
}

// callBulk calls a method that moves size bytes and never waits for a process.
// Small ones do not queue behind large ones.
func (c *Client) callBulk(ctx context.Context, size int64, method guestproto.Method, arg, result any) error {
	if size > 32<<10 {
		select {
		case c.bulk <- struct{}{}:
			defer func() { <-c.bulk }()
		case <-ctx.Done():
			return linkError(method, ctx.Err())
		}
	}
	return c.call(ctx, method, arg, result)
}

func (c *Client) call(ctx context.Context, method guestproto.Method, arg, result any) error {
	body, err := codec.Marshal(arg)
	if err != nil {
		return schemas.Errorf(schemas.CodeTooLarge, "the %s request is too large for the guest: %v", method, err)
	}
	reply, err := c.link.Call(ctx, link.Message{Code: uint16(method), Body: body})
	if err != nil {
		return linkError(method, err)
	}
	switch reply.Code {
	case guestproto.ReplyOK:
		return badReply(method, codec.Unmarshal(reply.Body, result))
	case guestproto.ReplyError:
		var failure guestproto.Error
		if err := codec.Unmarshal(reply.Body, &failure); err != nil {
			return badReply(method, err)
		}
		return Translate(&failure)
	default:
		return badReply(method, fmt.Errorf("unknown reply code %d", reply.Code))
	}
}

func checkPiece(what string, data []byte) error {
	if len(data) > guestproto.MaxPiece {
		return schemas.Errorf(schemas.CodeTooLarge, "%s is %d bytes, and at most %d fit in one piece", what, len(data), guestproto.MaxPiece)
	}
	return nil
}
