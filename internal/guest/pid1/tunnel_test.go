package pid1_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/network"
	"github.com/sandstate/sandstate/schemas"
)

// No stack serves this guest, so its packets go no further than the test.
func TestTheNetworkDeviceSendsOnlyWhatProgramsDo(t *testing.T) {
	t.Parallel()
	v := boot(t, tiny(t, 0))
	v.sh("mv /dev/net/tun /dev/net/away")
	require.Equal(t, schemas.CodeIncompatible, schemas.CodeOf(v.Network(v.ctx, network.Device())), "as with a kernel that has no tun")
	v.sh("mv /dev/net/away /dev/net/tun")
	require.NoError(t, v.Network(v.ctx, network.Device()))

	abandoned, cancel := context.WithCancel(v.ctx)
	ended := make(chan error)
	go func() {
		_, err := v.PacketsOut(abandoned)
		ended <- err
	}()
	require.Contains(t, v.sh("ip route"), "default via 198.19.254.1 dev eth0")
	cancel()
	require.ErrorIs(t, <-ended, context.Canceled)
	require.Zero(t, v.number("cat /sys/class/net/eth0/statistics/tx_packets"))

	v.spawn("nslookup a.test")
	packets, err := v.PacketsOut(v.ctx)
	require.NoError(t, err)
	require.Contains(t, string(packets[0]), "\x01a\x04test\x00")
}
