package test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
	"github.com/sandstate/sandstate/workflow"
)

// TestPayloadsStayOutOfTheLogAndGoWithTheirRuns has values of every size, which a fork
// keeps after its origin has gone.
func TestPayloadsStayOutOfTheLogAndGoWithTheirRuns(t *testing.T) {
	eachSizeIfLong(t, func(t *testing.T, w *world) {
		w.host("a")
		before := w.storedBytes(blobStream)
		var calls atomic.Int32
		code := workflow.New("sizes", func(ctx context.Context, secret string) (outs []string, _ error) {
			for _, repeats := range []int{1, 1000, 500_000} {
				out, err := workflow.Step(ctx, "make", secret, func(_ context.Context, s string) (string, error) {
					calls.Add(1)
					return strings.Repeat(s+"é<", repeats), nil
				})
				if outs = append(outs, out); err != nil {
					return nil, err
				}
			}
			_, _ = workflow.Step(ctx, "fail", nil, func(context.Context, any) (any, error) { return nil, errors.New(secret) })
			answer, err := workflow.Wait[string](ctx, "go", 0)
			return append(outs, answer), err
		})
		result := inBackground(w, code, "first", "hunter2")
		r := w.trip("first")
		r.awaitOpen("5")
		w.collect()
		_, err := r.Signal(w.ctx, schemas.SignalRequest{Name: "go", Value: value(strings.Repeat("hunter2", 1000))}, client.IdempotencyKey("k"))
		require.NoError(t, err)
		want, err := result()
		require.NoError(t, err)
		require.Len(t, want[2], 5_000_000)
		for raw, err := range r.Events(w.ctx, 0) {
			require.NoError(t, err)
			require.False(t, bytes.Contains(raw, []byte("hunter2")), "%s", raw)
		}

		w.must("run", "fork", "first", "second")
		w.must("run", "rm", "first")
		w.collect()
		got, err := code.Resume(w.ctx, w.client, "second")
		require.NoError(t, err)
		require.True(t, slices.Equal(want, got))
		require.EqualValues(t, 3, calls.Load())
		w.must("run", "rm", "second")
		w.collect()
		require.Equal(t, before, w.storedBytes(blobStream))
	})
}

// TestAnOutageOfNATSEndsNoClaim has the outage last longer than the lease.
func TestAnOutageOfNATSEndsNoClaim(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a")
	const lease = 4 * time.Second
	var calls atomic.Int32
	begun, proceed := make(chan bool, 8), make(chan bool)
	result := inBackground(w, flow(func(ctx context.Context) (int32, error) {
		return workflow.Step(ctx, "long", nil, func(context.Context, any) (int32, error) {
			begun <- true
			<-proceed
			return calls.Add(1), nil
		})
	}), "run", nil, workflow.WithLease(lease))
	<-begun
	w.killNATS()
	close(proceed)
	time.Sleep(lease + time.Second) // this is the outage
	w.startNATS()
	out, err := result()
	require.NoError(t, err)
	require.EqualValues(t, 1, out)
	require.Len(t, w.trip("run").entriesOf(schemas.EventClaimed), 1)
}

func TestARunWithADamagedLogCanBeRemoved(t *testing.T) {
	w := newWorld(t, 1)
	w.host("a")
	r := w.startTrip("run", "any", "")
	_, err := w.js.Publish(w.ctx, "sandstate.log.default.run.run", []byte("rubbish"))
	require.NoError(t, err)
	_, err = r.Get(w.ctx)
	requireCode(t, schemas.CodeCorrupt, err)
	require.Contains(t, w.must("run", "ls"), "damaged")
	w.must("run", "rm", "run")
	w.collect()
	require.Len(t, w.startTrip("run", "other", "").entriesOf(schemas.EventCreated), 1)
}
