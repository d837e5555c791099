package guestlink

import (
	"context"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Network follows the first Init of every run. A guest whose agent or kernel
// can have no network gives incompatible.
func (c *Client) Network(ctx context.Context, network guestproto.Network) error {
	return c.do(ctx, guestproto.MethodNetwork, network)
}

// PacketsOut waits for packets that the guest has sent. If it is abandoned,
// some may be lost.
func (c *Client) PacketsOut(ctx context.Context) ([][]byte, error) {
	var batch guestproto.Packets
	if err := c.call(ctx, guestproto.MethodPacketsOut, guestproto.PacketsRequest{}, &batch); err != nil {
		return nil, err
	}
	if err := badReply(guestproto.MethodPacketsOut, batch.Validate()); err != nil {
		return nil, err
	}
	return batch.Packets, nil
}

// PacketsIn returns once the guest's kernel has the packets. Concurrent calls
// may overtake each other.
func (c *Client) PacketsIn(ctx context.Context, packets [][]byte) error {
	return c.do(ctx, guestproto.MethodPacketsIn, guestproto.Packets{Packets: packets})
}
