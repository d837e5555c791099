package guestlink

import (
	"context"
	"errors"
	"time"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// waitingPiece is what a call that waits for a server to read holds in the guest.
const waitingPiece = 16 << 10

// Connect opens a connection to the guest's localhost, unless the guest knows
// its ID. A port on which nothing listens is not_found.
func (c *Client) Connect(ctx context.Context, req guestproto.ConnectRequest) error {
	return c.do(ctx, guestproto.MethodConnect, req)
}

// Send offers a piece to a connection for up to req.Wait.
func (c *Client) Send(ctx context.Context, req guestproto.SendRequest) (total guestproto.SendResult, err error) {
	if err := checkPiece("the data", req.Data); err != nil {
		return total, err
	}
	// Calls that carry all the rest and never wait take turns with small ones that do.
	for deadline, waiting := time.Now().Add(req.Wait), false; ; waiting = !waiting {
		rest := req.Data[total.Taken:]
		part := guestproto.SendRequest{ID: req.ID, Offset: req.Offset + int64(total.Taken), Data: rest}
		if waiting || len(rest) <= waitingPiece {
			part.Data, part.Wait = rest[:min(len(rest), waitingPiece)], time.Until(deadline)
		}
		last := len(part.Data) == len(rest)
		part.EOF = req.EOF && last
		var res guestproto.SendResult
		if err := c.callBulk(ctx, int64(len(part.Data)), guestproto.MethodSend, part, &res); err != nil {
			return guestproto.SendResult{}, err
		}
		if res.Taken < 0 || res.Taken > len(part.Data) || res.Done && res.Taken < len(part.Data) {
			return guestproto.SendResult{}, badReply(guestproto.MethodSend, errors.New("its count is not of what was sent"))
		}
		total.Taken, total.Done = total.Taken+res.Taken, res.Done && last
		if total.Done || !time.Now().Before(deadline) || part.Wait > 0 && !res.Done {
			return total, nil
		}
	}
}

// Receive returns the bytes at req.Offset, waiting up to req.Wait for some.
func (c *Client) Receive(ctx context.Context, req guestproto.ReceiveRequest) (guestproto.Received, error) {
	var res guestproto.Received
	if err := c.call(ctx, guestproto.MethodReceive, req, &res); err != nil {
		return guestproto.Received{}, err
	}
	if len(res.Data) > guestproto.MaxPiece {
		return guestproto.Received{}, badReply(guestproto.MethodReceive, errors.New("it is larger than a piece"))
	}
	return res, nil
}

// Disconnect closes a connection. It succeeds on an unknown ID.
func (c *Client) Disconnect(ctx context.Context, req guestproto.DisconnectRequest) error {
	return c.do(ctx, guestproto.MethodDisconnect, req)
}
