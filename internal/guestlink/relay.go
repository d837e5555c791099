package guestlink

import (
	"context"
	"errors"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Exchange delivers any answer, and waits for the guest's next call. What that asks for
// is unchecked.
func (c *Client) Exchange(ctx context.Context, x guestproto.Exchange) (call guestproto.Call, err error) {
	if err = c.call(ctx, guestproto.MethodExchange, x, &call); err == nil && (call.Command == nil) == (call.Drive == nil) {
		err = badReply(guestproto.MethodExchange, errors.New("a call must be one of a command and a call on a drive"))
	}
	return call, err
}
