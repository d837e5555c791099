package dev

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestOnlyTheGatewaysDefaultPortMayBeTaken(t *testing.T) {
	var taken string
	for range 2 {
		l, err := listenForPreviews("")
		require.NoError(t, err)
		defer l.Close()
		require.True(t, l.Addr().(*net.TCPAddr).IP.IsLoopback())
		taken = l.Addr().String()
	}
	_, err := listenForPreviews(taken)
	require.Equal(t, schemas.CodeConflict, schemas.CodeOf(err))
}
