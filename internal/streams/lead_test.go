package streams_test

import (
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

func TestALeaderThatIsCutOffServesNoStaleRead(t *testing.T) {
	t.Parallel()
	c, mesh := natstest.StartDivisible(t)
	ctx := t.Context()
	through := func(server int) streams.Leader {
		conn, err := nats.Connect(strings.Split(c.URL(), ",")[server], nats.IgnoreDiscoveredServers())
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		js, err := jetstream.New(conn)
		require.NoError(t, err)
		return streams.Leader{JS: js, Stream: schemas.LogStream}
	}
	stream, err := c.Connect().CreateStream(ctx, streams.LogConfig(3))
	require.NoError(t, err)
	leader := int(stream.CachedInfo().Cluster.Leader[1] - '0')
	minority, majority := through(leader), through((leader+1)%3)
	fill(t, minority.JS, subjectA, 1, 0)
	c.AwaitReplicas(schemas.LogStream)
	_, err = minority.Last(ctx, subjectA)
	require.NoError(t, err)

	mend := mesh.Isolate(leader)
	defer mend()
	require.Eventually(t, func() bool {
		return majority.Append(ctx, &nats.Msg{Subject: subjectA, Data: []byte("new")}) == nil
	}, time.Minute, 10*time.Millisecond)
	m, err := minority.Last(ctx, subjectA)
	require.Nil(t, m)
	require.Equal(t, schemas.CodeUnavailable, schemas.CodeOf(err))
}

func TestFollowersHeardFromJustNowAreNotTakenForLost(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 3)
	js := c.Connect()
	require.NoError(t, streams.Create(t.Context(), js, 3))
	fill(t, js, subjectA, 1, 0)
	active := regexp.MustCompile(`"active":(\d+)`)
	var blanks atomic.Int64 // how many answers will say zero for every follower
	l := streams.Leader{Stream: schemas.LogStream, JS: logtest.Proxy(t, c.URL(), nil, func(_ string, payload []byte) bool {
		if found := active.FindAllSubmatch(payload, -1); len(found) > 0 && blanks.Add(-1) >= 0 {
			for _, f := range found {
				copy(f[1], fmt.Sprintf("%*d", len(f[1]), 0))
			}
		}
		return true
	})}

	blanks.Store(1)
	_, err := l.Info(t.Context())
	require.NoError(t, err)
	require.Negative(t, blanks.Load())

	blanks.Store(100) // as when they have never been heard from
	_, err = l.Info(t.Context())
	require.ErrorContains(t, err, "lost touch")
}
