package display

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestDenialsNameTheirDestinations(t *testing.T) {
	require.Equal(t, "dns/a.org,udp/10.0.0.1:53,tcp/b.org/10.0.0.2:443", denials([]schemas.Denial{
		{Protocol: "dns", Name: "a.org"},
		{Protocol: "udp", Address: "10.0.0.1", Port: 53},
		{Protocol: "tcp", Name: "b.org", Address: "10.0.0.2", Port: 443},
	}))
}
