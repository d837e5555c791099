package client

import (
	"context"
	"io"
	"time"

	"github.com/sandstate/sandstate/internal/protocol"
	"github.com/sandstate/sandstate/schemas"
)

// push sends what is written. Whatever piles up during one round trip goes into
// the next piece.
func (c *portConn) push(ctx context.Context) error {
	for offset := int64(0); ; {
		c.mu.Lock()
		for len(c.out) == 0 && !c.shut && c.writeErr == nil {
			c.await(time.Time{})
		}
		piece := c.out[:min(len(c.out), connBuffer)]
		req := schemas.SendRequest{ID: c.id, Offset: offset, EOF: c.shut && len(piece) == len(c.out), Passive: !c.fresh}
		c.fresh = false
		c.mu.Unlock()

		req.Data, req.DataBase64 = protocol.Split(piece)
		cmd, asked := c.sandbox.command(schemas.VerbSend, req), time.Now()
		cmd.wait = c.x.pollWait()
		reply, err := call[schemas.SendReply](ctx, c.x, cmd)
		taken := reply.Next - offset
		switch {
		case err != nil:
			return err
		case taken < 0 || taken > int64(len(piece)):
			return schemas.Errorf(schemas.CodeInternal, "the host took %d bytes of a piece of %d", taken, len(piece))
		}
		offset = reply.Next
		c.update(func() {
			if c.out = c.out[taken:]; len(c.out) == 0 {
				c.out = nil
			}
		})
		if reply.Done && req.EOF {
			return nil
		}
		if taken == 0 {
			if err := c.x.pace(ctx, asked); err != nil {
				return err
			}
		}
	}
}

// pull reads ahead until the connection is closed or lost. While there is no
// room, or no more to read, it still tells guest and host that the client is there.
func (c *portConn) pull(ctx context.Context) error {
	req := schemas.ReceiveRequest{ID: c.id, Wait: schemas.Duration(c.x.pollWait())}
	for {
		if !c.awaitRoom(time.Now().Add(c.x.resend / 4)) {
			cmd := c.sandbox.command(schemas.VerbSend, schemas.SendRequest{ID: c.id, Passive: true})
			cmd.wait = c.x.pollWait()
			if _, err := call[schemas.SendReply](ctx, c.x, cmd); err != nil {
				return err
			}
			continue
		}
		cmd, asked := c.sandbox.command(schemas.VerbReceive, req), time.Now()
		cmd.wait = c.x.pollWait()
		reply, err := call[schemas.ReceiveReply](ctx, c.x, cmd)
		piece := protocol.Join(reply.Data, reply.DataBase64)
		if err == nil && len(piece) == 0 && !reply.EOF {
			err = c.x.pace(ctx, asked)
		}
		if err != nil {
			return err
		}
		req.Offset += int64(len(piece))
		c.update(func() {
			if !c.closed { // what comes while Close drains is dropped
				c.in = append(c.in, piece...)
			}
			if reply.EOF {
				c.readErr = io.EOF
			}
		})
	}
}

// awaitRoom reports whether more can be received before deadline.
func (c *portConn) awaitRoom(deadline time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.readErr != nil || len(c.in) > connBuffer {
		if isPast(deadline) {
			return false
		}
		c.await(deadline)
	}
	return true
}
