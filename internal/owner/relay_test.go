package owner

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/guestlink"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/internal/link"
	"github.com/sandstate/sandstate/internal/vm"
)

// relayFor relays for a guest that always has the same call ready, and counts how often it is asked.
func relayFor(t *testing.T, h *Host, name string, call guestproto.Call) *atomic.Int64 {
	body, err := codec.Marshal(call)
	require.NoError(t, err)
	var asked atomic.Int64
	guest := link.NewServer(func(context.Context, link.Message) link.Message {
		asked.Add(1)
		return link.Message{Code: guestproto.ReplyOK, Body: body}
	})
	client := guestlink.New(func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		go func() { _ = guest.Serve(far) }()
		return near, nil
	})
	t.Cleanup(client.Close)
	r := &Run{ctx: t.Context(), actor: &actor{host: h}, vm: &vm.VM{Guest: client}}
	r.caller.Store(&Caller{UID: name})
	go r.relay(1)
	return &asked
}

func TestAGuestThatFloodsOrLiesInItsCallsTakesOnlyItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		working := map[string]*atomic.Int64{"flooder": {}, "liar": {}, "neighbour": {}}
		h := &Host{answer: func(ctx context.Context, from Caller, _ guestproto.Call) guestproto.Answer {
			working[from.UID].Add(1)
			<-ctx.Done()
			return guestproto.Answer{}
		}}
		command := &guestproto.Command{Path: "/sandbox/get"}
		relayFor(t, h, "flooder", guestproto.Call{Command: command})
		lies := relayFor(t, h, "liar", guestproto.Call{Command: command, Drive: &guestproto.DriveCall{}})
		time.Sleep(time.Minute) // on the bubble's clock
		require.EqualValues(t, guestproto.MaxCalls, working["flooder"].Load())
		require.Zero(t, working["liar"].Load())
		require.Less(t, lies.Load(), int64(30))

		relayFor(t, h, "neighbour", guestproto.Call{Command: command})
		synctest.Wait()
		require.Positive(t, working["neighbour"].Load())
	})
}
