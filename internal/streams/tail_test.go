package streams_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
)

// The tails land on all replicas. Each burst gives a follower a chance to outrun its leader.
func TestATailIsNeverAheadOfTheLeader(t *testing.T) {
	const tails, bursts, burst = 6, 120, 4
	each(t, func(t *testing.T, _ *natstest.Cluster, l streams.Leader) {
		var readers errgroup.Group
		var ahead [tails]int
		for i := range tails {
			tail, err := l.Tail(t.Context(), 0)
			require.NoError(t, err)
			readers.Go(func() error {
				for checked := uint64(0); checked < bursts*burst; {
					if _, err := tail.Next(t.Context()); err != nil {
						return err
					} else if tail.Position() > checked {
						checked = tail.Position()
						if m, err := l.Next(t.Context(), ">", checked); err != nil {
							return err
						} else if m == nil {
							ahead[i]++
						}
					}
				}
				tail.Close(t.Context())
				return nil
			})
		}
		for range bursts {
			for range burst {
				_, err := l.JS.PublishAsync(subjectA, []byte("event"))
				require.NoError(t, err)
			}
			<-l.JS.PublishAsyncComplete()
		}
		require.NoError(t, readers.Wait())
		require.Zero(t, ahead)
	})
}
