package lease

import (
	"context"
	"errors"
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

const period = 2 * time.Second

func prepare(t *testing.T, c *natstest.Cluster) jetstream.JetStream {
	js := c.Connect()
	require.NoError(t, streams.Create(t.Context(), js, c.Replicas))
	return js
}

func join(t *testing.T, js jetstream.JetStream, name string, period time.Duration) (l *Lease) {
	eventually(t, func() bool {
		l, _ = Acquire(t.Context(), js, schemas.Host{Name: name, Incarnation: name, Memory: 1 << 30}, period)
		return l != nil
	})
	t.Cleanup(func() { l.end(context.Canceled) })
	return l
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 10*time.Millisecond)
}

type process struct{ suspended atomic.Bool }

func (p *process) Suspend()  { p.suspended.Store(true) }
func (p *process) Continue() { p.suspended.Store(false) }

func TestCutOffHostIsFencedBeforeItIsDeadAndStaysDead(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		survivor := join(t, prepare(t, c), "survivor", period)
		var cut atomic.Bool
		lost := join(t, logtest.Proxy(t, c.URL(), func(string, []byte) bool { return !cut.Load() }, nil), "lost", period)
		var vm process
		lost.Guard(&vm)
		address := schemas.Address{Namespace: "n", Kind: "sandbox", Name: "web"}
		require.NoError(t, lost.Hold(t.Context(), address, 1<<20, func(schemas.Host) error { return nil }))

		cut.Store(true)
		eventually(t, func() bool { return len(survivor.Peers.Abandoned()) == 1 })
		require.False(t, lost.Valid())
		eventually(t, vm.suspended.Load)
		dead := survivor.Peers.Abandoned()[0]
		require.Equal(t, []string{address.String()}, dead.Claims)

		cut.Store(false)
		eventually(t, func() bool { return errors.Is(context.Cause(lost.Context()), ErrLost) })
		require.True(t, vm.suspended.Load())
		require.NoError(t, survivor.Peers.Settle(t.Context(), dead))
		require.Empty(t, survivor.Peers.Abandoned())
	})
}

func TestLostAcknowledgementDoesNotCostTheLease(t *testing.T) {
	natstest.Each(t, func(t *testing.T, c *natstest.Cluster) {
		prepare(t, c)
		var deaf atomic.Bool
		l := join(t, logtest.Proxy(t, c.URL(), nil, func(string, []byte) bool { return !deaf.Load() }), "only", period)
		var vm process
		l.Guard(&vm)
		deaf.Store(true)
		eventually(t, vm.suspended.Load)

		// A wait on the guest must not run out while the guest is suspended.
		ctx, cancel := l.WithTimeout(t.Context(), time.Millisecond, nil)
		defer cancel()
		require.Never(t, func() bool { return ctx.Err() != nil }, 100*time.Millisecond, 10*time.Millisecond)

		deaf.Store(false)
		eventually(t, func() bool { return !vm.suspended.Load() && ctx.Err() != nil })
		require.NoError(t, l.Context().Err())
	})
}

func TestHoldCountsMemoryOnce(t *testing.T) {
	l := join(t, prepare(t, natstest.Start(t, 1)), "only", time.Minute)
	var offered []schemas.Size
	admit := func(h schemas.Host) error {
		offered = append(offered, h.MemoryUsed)
		return nil
	}
	a, b := schemas.Address{Name: "a"}, schemas.Address{Name: "b"}
	for _, address := range []schemas.Address{a, b, a} {
		require.NoError(t, l.Hold(t.Context(), address, 100, admit))
	}
	l.Drop(a)
	l.Drop(a)
	require.Equal(t, []schemas.Size{0, 100, 100}, offered)
	require.EqualValues(t, 100, l.Host().MemoryUsed)
}

// The record is as format 1 stores it. Never change it.
func TestStoredLeaseStaysReadable(t *testing.T) {
	js := prepare(t, natstest.Start(t, 1))
	_, err := js.PublishMsg(t.Context(), &nats.Msg{Subject: "sandstate.lease.OLD", Data: []byte(`{"name":"old","incarnation":"OLD","state":"alive",` +
		`"platform":{"arch":"amd64","vmm":"qemu","version":"7.2.22","format":"7.2-r1","accel":"tcg","cpu":"qemu64"},` +
		`"cpus":2,"memory":1073741824,"memory_used":134217728,"sandboxes":1,"started_at":"2026-12-25T09:00:00Z",` +
		`"renewed_at":"2026-12-25T09:01:00Z","period":"1h0m0s","claims":["default.sandbox.web"]}`)})
	require.NoError(t, err)
	l := join(t, js, "new", time.Minute)
	old, err := l.Peers.Find(t.Context(), "OLD")
	require.NoError(t, err)
	require.False(t, old.Ended())
	require.Equal(t, schemas.Duration(time.Hour), old.Period)
	require.NoError(t, l.Peers.Bury(t.Context(), "OLD"))
	require.Equal(t, []string{"default.sandbox.web"}, l.Peers.Abandoned()[0].Claims)
}
