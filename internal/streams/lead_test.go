package streams_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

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
