package service

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/schemas"
)

func TestACommandWaitsBetweenRoundsOfTheHostsAndNotBetweenHosts(t *testing.T) {
	var pace pacer
	refused := refusals{}
	for _, want := range []time.Duration{0, 2, 6, 14, 30, 62, 126, 250, 250} {
		for n := range 40 {
			require.True(t, refused.note(schemas.Host{Incarnation: fmt.Sprint(n)}, absentError{}))
			require.Zero(t, pace.next(refused))
		}
		clear(refused)
		require.Equal(t, want*time.Millisecond, pace.next(refused))
	}
}
