package tunnel

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// The lines are those of a little-endian machine, as amd64 and arm64 are.
func TestOnlyConnectionsThatAwaitAPeerOverIPv4AreStale(t *testing.T) {
	const mapped, found = "0000000000000000FFFF0000", "198.19.254.2:40000 192.0.2.1:443"
	for line, want := range map[string]string{
		"  sl  local_address rem_address   st tx_queue": "",
		"0: 02FE13C6:9C40 010200C0:01BB 01 0:0":         found,
		"1: 02FE13C6:9C40 010200C0:01BB 05 0:0":         found,
		"2: 02FE13C6:9C40 010200C0:01BB 02 0:0":         "", // a SYN would complete its handshake
		"3: 02FE13C6:9C40 00000000:0000 0A 0:0":         "",

		"4: " + mapped + "02FE13C6:9C40 " + mapped + "010200C0:01BB 01":                     found,
		"5: 00000000000000000000000001000000:9C40 00000000000000000000000001000000:01BB 01": "",
	} {
		got := ""
		if local, peer, ok := awaitsPeer(line); ok {
			got = fmt.Sprint(local, peer)
		}
		require.Equal(t, want, got, line)
	}
}
