package guest

import (
	"context"

	"github.com/sandstate/sandstate/internal/guest/port"
	"github.com/sandstate/sandstate/internal/guestproto"
)

func (a *Agent) ports() part {
	table := port.NewTable()
	return part{
		methods: map[guestproto.Method]method{
			guestproto.MethodConnect: blocking(func(ctx context.Context, r guestproto.ConnectRequest) (guestproto.Empty, error) {
				return guestproto.Empty{}, table.Connect(ctx, r)
			}),
			guestproto.MethodSend:       blocking(table.Send),
			guestproto.MethodReceive:    blocking(table.Receive),
			guestproto.MethodDisconnect: action(table.Disconnect),
		},
		init: func(req guestproto.Init) error {
			table.SetEpoch(req.Epoch)
			return nil
		},
		close: table.Close,
	}
}
