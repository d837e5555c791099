package quota

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/sandbox"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

func TestHostsThatRaceAdmitExactlyTheQuota(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		ctx, js := t.Context(), c.Connect()
		require.NoError(t, streams.Create(ctx, js, c.Replicas))
		hosts := []*Keeper{NewKeeper(js), NewKeeper(c.Connect()), NewKeeper(c.Connect())}
		for namespace, limits := range map[string]schemas.Amounts{"count": {Sandboxes: 5}, "memory": {Memory: 5<<30 + 1}} {
			k := hosts[0]
			require.NoError(t, k.Append(ctx, k.Log.Start(Address(namespace)), events.Event{Type: schemas.EventConfigured}, schemas.QuotaEvent{Limits: &limits}))
			var admitted atomic.Int32
			var g errgroup.Group
			for i := range 18 {
				g.Go(func() error {
					k, address := hosts[i%len(hosts)], schemas.Address{Namespace: namespace, Kind: schemas.KindSandbox, Name: fmt.Sprint("s", i)}
					if err := k.Admit(ctx, address, sandbox.State{}, 1<<30); schemas.CodeOf(err) == schemas.CodeNoCapacity {
						return nil
					} else if err != nil {
						return err
					}
					admitted.Add(1)
					e, err := sandbox.State{}.Create("uid", schemas.Spec{Memory: 1 << 30}, sandbox.Start{}, "host", "incarnation").Event(sandbox.Cause{})
					if err == nil {
						_, err = k.sandboxes.Append(ctx, k.sandboxes.Start(address), e)
					}
					return err
				})
			}
			require.NoError(t, g.Wait())
			require.EqualValues(t, 5, admitted.Load())
			q, err := k.Describe(ctx, namespace)
			require.NoError(t, err)
			require.Equal(t, schemas.Amounts{Sandboxes: 5, Memory: 5 << 30}, q.Used)
		}
	})
}

func TestAnAdmissionLapsesWhenItsLogMovesOnOrItsHostHasDied(t *testing.T) {
	now := time.Now()
	s := State{Admitted: []Admitted{{schemas.Admission{Sandbox: "web", After: 7, Memory: 100}, now}}}
	paused := func(sequence uint64) map[string]tenancy {
		return map[string]tenancy{"web": {sequence: sequence, exists: true}}
	}
	require.Equal(t, schemas.Amounts{Sandboxes: 1, Memory: 100}, s.used(paused(7), "", now))
	require.Equal(t, schemas.Amounts{Sandboxes: 1}, s.used(paused(8), "", now))
	require.Equal(t, schemas.Amounts{Sandboxes: 1}, s.used(paused(7), "", now.Add(admissionLife+1)))
	require.Zero(t, s.used(paused(7), "web", now), "a retry is not in its own way")
}
