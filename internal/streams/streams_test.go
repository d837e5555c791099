package streams_test

import (
	"bytes"
	"fmt"
	"strings"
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

const subjectA, subjectB = streams.LogPrefix + "a", streams.LogPrefix + "b"

func each(t *testing.T, test func(*testing.T, *natstest.Cluster, streams.Leader)) {
	t.Parallel()
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		js := c.Connect()
		require.NoError(t, streams.Create(t.Context(), js, c.Replicas))
		test(t, c, streams.Leader{JS: js, Stream: schemas.LogStream})
	})
}

// fill publishes n messages whose bodies say which they are, padded to size.
func fill(t *testing.T, js jetstream.JetStream, subject string, n, size int) {
	for i := range n {
		_, err := js.Publish(t.Context(), subject, fmt.Appendf(nil, "<%d>%*s", i+1, size, ""))
		require.NoError(t, err)
	}
}

// collect returns a visitor that notes sequences in into.
func collect(into *[]uint64) func(*streams.Message) {
	return func(m *streams.Message) { *into = append(*into, m.Sequence) }
}

func TestTheLogCannotBeErasedAndInitKeepsAnOperatorsSettings(t *testing.T) {
	each(t, func(t *testing.T, c *natstest.Cluster, l streams.Leader) {
		ctx := t.Context()
		fill(t, l.JS, subjectA, 1, 0)
		stream, err := l.JS.Stream(ctx, l.Stream)
		require.NoError(t, err)
		require.ErrorContains(t, stream.Purge(ctx), "not permitted")
		require.ErrorContains(t, stream.DeleteMsg(ctx, 1), "not permitted")

		cfg := stream.CachedInfo().Config
		cfg.MaxBytes = 1 << 20
		_, err = l.JS.UpdateStream(ctx, cfg)
		require.NoError(t, err)
		require.NoError(t, streams.Create(ctx, l.JS, c.Replicas))
		info, err := l.Info(ctx)
		require.NoError(t, err)
		require.EqualValues(t, 1<<20, info.Config.MaxBytes)
		require.Equal(t, c.Replicas, info.Config.Replicas)
		require.Zero(t, info.Config.MaxAge)
		require.EqualValues(t, 1, info.State.Msgs)
	})
}

func TestTheLeaderReadsEveryWriteAtOnce(t *testing.T) {
	each(t, func(t *testing.T, c *natstest.Cluster, l streams.Leader) {
		ctx, reader := t.Context(), streams.Leader{JS: c.Connect(), Stream: l.Stream}
		for last := uint64(0); last < 200; {
			msg := &nats.Msg{Subject: subjectA, Header: nats.Header{"Note": {"n"}}, Data: fmt.Append(nil, last)}
			var err error
			last, err = l.Publish(ctx, msg, last)
			require.NoError(t, err)
			m, err := reader.Last(ctx, subjectA)
			require.NoError(t, err)
			require.Equal(t, &streams.Message{Subject: subjectA, Sequence: last, Header: msg.Header, Data: msg.Data}, m)
			count, end, err := reader.Count(ctx, subjectA)
			require.NoError(t, err)
			require.Equal(t, [2]uint64{last, last}, [2]uint64{count, end})
			m, err = reader.Next(ctx, subjectA, last+1)
			require.NoError(t, err)
			require.Nil(t, m)
		}
	})
}

func TestAGuardIsPerSubjectOrPerStreamAndNamesTheLastMessage(t *testing.T) {
	each(t, func(t *testing.T, _ *natstest.Cluster, l streams.Leader) {
		ctx := t.Context()
		fill(t, l.JS, subjectA, 2, 0)
		fill(t, l.JS, subjectB, 1, 0)
		_, err := l.Publish(ctx, nats.NewMsg(subjectA), 3)
		require.Equal(t, &streams.Conflict{Settled: true, Last: 2}, err)
		_, err = l.PublishAfter(ctx, nats.NewMsg(subjectA), 2)
		require.Equal(t, &streams.Conflict{Settled: true, Last: 3}, err)
		_, err = l.Publish(ctx, nats.NewMsg(subjectA), 2)
		require.NoError(t, err)
		_, err = l.PublishAfter(ctx, nats.NewMsg(subjectB), 4)
		require.NoError(t, err)
		counts, err := l.Counts(ctx, ">")
		require.NoError(t, err)
		require.Equal(t, map[string]uint64{subjectA: 3, subjectB: 2}, counts)
	})
}

func TestAnOutageIsNeverTakenForAnEmptyStream(t *testing.T) {
	js := natstest.Start(t, 1).Connect()
	l := streams.Leader{JS: js, Stream: schemas.LogStream}
	_, err := l.Last(t.Context(), subjectA)
	require.ErrorIs(t, err, streams.ErrNoStream)
	js.Conn().Close()
	_, err = l.Last(t.Context(), subjectA)
	require.Equal(t, schemas.CodeUnavailable, schemas.CodeOf(err))
	require.NotErrorIs(t, err, streams.ErrNoStream)
}

func TestABatchIsBoundedAndAScanGoesOnPastIt(t *testing.T) {
	each(t, func(t *testing.T, c *natstest.Cluster, l streams.Leader) {
		fill(t, l.JS, subjectA, 8, 512<<10)
		c.AwaitReplicas(l.Stream)
		batch, err := l.Batch(t.Context(), subjectA, 2)
		require.NoError(t, err)
		require.Less(t, len(batch), 7)
		require.EqualValues(t, 2, batch[0].Sequence)
		var got []uint64
		require.NoError(t, l.Scan(t.Context(), 7, collect(&got)))
		require.Equal(t, []uint64{1, 2, 3, 4, 5, 6, 7}, got)
	})
}

func TestEachVisitsTheNewestOfEverySubjectAndLeavesNoConsumer(t *testing.T) {
	each(t, func(t *testing.T, _ *natstest.Cluster, l streams.Leader) {
		l.Stream = streams.Leases
		var got []uint64
		require.NoError(t, l.Each(t.Context(), collect(&got)))
		fill(t, l.JS, streams.LeasePrefix+"a", 3, 0)
		fill(t, l.JS, streams.LeasePrefix+"b", 2, 0)
		require.NoError(t, l.Each(t.Context(), collect(&got)))
		require.Equal(t, []uint64{3, 5}, got)
		require.Eventually(t, func() bool {
			info, err := l.Info(t.Context())
			return err == nil && info.State.Consumers == 0
		}, 30*time.Second, 10*time.Millisecond)
	})
}

func TestATailFetchesWhatItsConsumerSkipsAndCountsWhatIsGone(t *testing.T) {
	each(t, func(t *testing.T, c *natstest.Cluster, l streams.Leader) {
		fill(t, l.JS, subjectA, 7, 0)
		logtest.Rewrite(t, l.JS, func(m *streams.Message) bool { return m.Sequence != 3 && m.Sequence != 7 })
		l.JS = logtest.Proxy(t, c.URL(), nil, func(subject string, payload []byte) bool {
			return !strings.HasPrefix(subject, streams.LogPrefix) || !bytes.Contains(payload, []byte("<4>"))
		})
		tail, err := l.Tail(t.Context(), 1)
		require.NoError(t, err)
		var got []uint64
		defer tail.Close(t.Context())
		follow := func(until func() bool) {
			for rounds := 0; !until(); rounds++ {
				require.Less(t, rounds, 60, "got %v and %d holes", got, tail.Holes)
				batch, err := tail.Next(t.Context())
				require.NoError(t, err)
				for _, m := range batch {
					got = append(got, m.Sequence)
				}
			}
		}
		follow(func() bool { return tail.Holes == 2 })
		fill(t, l.JS, subjectB, 1, 0)
		follow(func() bool { return len(got) == 5 })
		require.Equal(t, []uint64{2, 4, 5, 6, 8}, got)
		require.EqualValues(t, 2, tail.Holes)
	})
}

func TestEachTurnsToTheLeaderWhileItsConsumerCannotBeReached(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1)
	js := c.Connect()
	require.NoError(t, streams.Create(t.Context(), js, 1))
	fill(t, js, streams.LeasePrefix+"a", 1, 0)
	fill(t, js, streams.LeasePrefix+"b", 1, 0)
	proxied := logtest.Proxy(t, c.URL(), func(subject string, _ []byte) bool {
		if name, ok := strings.CutPrefix(subject, "$JS.API.CONSUMER.MSG.NEXT."+streams.Leases+"."); ok {
			_ = js.DeleteConsumer(t.Context(), streams.Leases, name) // it is there the first time only
		}
		return true
	}, nil)
	var got []uint64
	require.NoError(t, streams.Leader{JS: proxied, Stream: streams.Leases}.Each(t.Context(), collect(&got)))
	require.Equal(t, []uint64{1, 2}, got)
}
