package quota

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/logtest"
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
					if _, err := k.Admit(ctx, address, sandbox.State{}, 1<<30); schemas.CodeOf(err) == schemas.CodeNoCapacity {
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

// acme is a namespace with a quota, as one host sees it.
type acme struct {
	*Keeper
	t  *testing.T
	js jetstream.JetStream
}

func newAcme(t *testing.T, limits schemas.Amounts) acme {
	t.Parallel()
	js := natstest.Start(t, 1).Connect()
	require.NoError(t, streams.Create(t.Context(), js, 1))
	k := NewKeeper(js)
	require.NoError(t, k.Append(t.Context(), k.Log.Start(Address("acme")), events.Event{Type: schemas.EventConfigured}, schemas.QuotaEvent{Limits: &limits}))
	return acme{k, t, js}
}

func named(name string) schemas.Address {
	return schemas.Address{Namespace: "acme", Kind: schemas.KindSandbox, Name: name}
}

// change appends to a sandbox's log, past any damage.
func (a acme) change(name string, decide func(sandbox.State) sandbox.Change) sandbox.State {
	v, _, err := a.sandboxes.Salvage(a.t.Context(), named(name))
	require.NoError(a.t, err)
	e, err := decide(v.State).Event(sandbox.Cause{})
	require.NoError(a.t, err)
	v, err = a.sandboxes.Append(a.t.Context(), v, e)
	require.NoError(a.t, err)
	return v.State
}

func (a acme) inUse() schemas.Amounts {
	q, err := a.Describe(a.t.Context(), "acme")
	require.NoError(a.t, err)
	return q.Used
}

func create(s sandbox.State) sandbox.Change {
	return s.Create("uid", schemas.Spec{Memory: 1 << 30}, sandbox.Start{Snapshot: schemas.Snapshot{Manifest: "image"}}, "host", "incarnation")
}

func start(s sandbox.State) sandbox.Change { return s.Start(schemas.ReasonRequested, true, nil) }

func TestALateClaimGivesWayToWhoeverHasTakenItsRoom(t *testing.T) {
	a, ctx := newAcme(t, schemas.Amounts{Sandboxes: 2}), t.Context()
	tickets := map[string]Ticket{}
	admit := func(name string) {
		var err error
		tickets[name], err = a.Admit(ctx, named(name), sandbox.State{}, 1<<30)
		require.NoError(t, err)
	}
	admit("late")
	admit("later")
	a.now = func() time.Time { return time.Now().Add(admissionLife + time.Second) }
	admit("prompt")
	for _, name := range []string{"prompt", "late"} {
		a.change(name, create)
		require.NoError(t, a.Confirm(ctx, tickets[name]), name)
	}
	a.change("later", create)
	err := a.Confirm(ctx, tickets["later"])
	require.ErrorAs(t, err, &Refusal{})
	require.Equal(t, schemas.CodeNoCapacity, schemas.CodeOf(err))
}

func TestADeadHostsClaimIsNoLeaveToStartWithMoreMemory(t *testing.T) {
	a := newAcme(t, schemas.Amounts{Memory: 2 << 30})
	a.change("web", create)
	s := a.change("web", func(s sandbox.State) sandbox.Change {
		spec, err := s.Configure("web", schemas.SetRequest{Memory: 4 << 30})
		require.NoError(t, err)
		return s.Reconfigure(spec)
	})
	_, err := a.Admit(t.Context(), named("web"), s, s.Spec.Memory)
	require.ErrorAs(t, err, &Refusal{})

	_, err = a.Admit(t.Context(), named("web"), a.change("web", start), s.Spec.Memory)
	require.NoError(t, err, "a recovery is never refused")
}

func TestADamagedSandboxCountsUntilItIsRemoved(t *testing.T) {
	a := newAcme(t, schemas.Amounts{Sandboxes: 1})
	checkpoint := func(s sandbox.State) sandbox.Change { return s.Checkpoint(schemas.ReasonRequested, s.Snapshot) }
	for _, decide := range []func(sandbox.State) sandbox.Change{create, start, checkpoint, checkpoint} {
		a.change("web", decide)
	}
	logtest.Remove(t, a.js, named("web"), 3)
	one := schemas.Amounts{Sandboxes: 1, Memory: 1 << 30}
	require.Equal(t, one, a.inUse())

	// The repaired log has one message fewer than its sequence says.
	a.change("web", func(s sandbox.State) sandbox.Change { return s.Reset("a gap") })
	require.Equal(t, one, a.inUse())
	a.change("web", func(s sandbox.State) sandbox.Change { return s.Delete(schemas.ReasonRequested, "") })
	require.Zero(t, a.inUse())
}
