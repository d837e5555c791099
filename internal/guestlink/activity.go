package guestlink

import (
	"context"
	"fmt"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Load reads the guest's counters of time. A guest that lies about them only
// changes when it is paused.
func (c *Client) Load(ctx context.Context) (load guestproto.Load, err error) {
	err = c.call(ctx, guestproto.MethodLoad, guestproto.Empty{}, &load)
	return load, err
}

// Listeners returns the ids of the processes that listen on a TCP port.
func (c *Client) Listeners(ctx context.Context) ([]string, error) {
	var found guestproto.Listeners
	if err := c.call(ctx, guestproto.MethodListeners, guestproto.Empty{}, &found); err != nil {
		return nil, err
	}
	if n := len(found.IDs); n > guestproto.MaxRunning {
		return nil, badReply(guestproto.MethodListeners, fmt.Errorf("%d processes", n))
	}
	return found.IDs, nil
}
