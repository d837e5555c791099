package events_test

import (
	"bytes"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/logtest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// requireDamaged checks all that must hold of a log of length events, of which
// one is lost: every reader names it, and a reset gets past it.
func (w world) requireDamaged(t *testing.T, name string, length, lost uint64) {
	t.Helper()
	ctx, a, named := t.Context(), address(name), fmt.Sprintf("default/%s is damaged: event %d ", name, lost)
	v, err := w.log.Load(ctx, a)
	requireCode(t, schemas.CodeCorrupt, named, err)
	require.Zero(t, v.State, "no older state is served")
	for _, sequence := range []uint64{lost, length} {
		_, err = w.log.LoadAt(ctx, a, sequence)
		requireCode(t, schemas.CodeCorrupt, named, err)
	}
	before, err := w.log.LoadAt(ctx, a, lost-1)
	require.NoError(t, err)
	_, err = w.log.Refresh(ctx, before)
	requireCode(t, schemas.CodeCorrupt, named, err)
	for _, limit := range []int{1, 100} {
		got, err := w.history(t, name, 0, limit)
		requireCode(t, schemas.CodeCorrupt, named, err)
		require.Equal(t, span(1, lost-1), got)
	}

	v, damage, err := w.log.Salvage(ctx, a)
	require.NoError(t, err)
	require.Contains(t, damage, named)
	require.Equal(t, tally{int(length) - 1, grown(int(length)).Sum - int(lost)}, v.State)
	v = w.append(t, w.raceToReset(t, v), add(1))
	require.Equal(t, length+2, v.Sequence(), "no sequence is used twice")
	require.Equal(t, v, w.load(t, name))
	again, damage, err := w.log.Salvage(ctx, a)
	require.NoError(t, err)
	require.Empty(t, damage)
	require.Equal(t, v, again)
	for _, limit := range []int{1, 100} {
		got, err := w.history(t, name, 0, limit)
		require.NoError(t, err)
		require.Equal(t, append(span(1, lost-1), span(lost+1, length+2)...), got)
	}
}

func (w world) raceToReset(t *testing.T, v view) view {
	won := make(chan view, 3)
	var race sync.WaitGroup
	for range cap(won) {
		race.Go(func() {
			if next, err := w.log.Append(t.Context(), v, reset()); err == nil {
				won <- next
			} else {
				assert.ErrorIs(t, err, events.ErrConflict)
			}
		})
	}
	race.Wait()
	require.Len(t, won, 1)
	return <-won
}

func TestAChangedEventIsNamedAndAResetGetsPastIt(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		whole := w.grow(t, 5, "first", "middle", "last", "whole")["whole"]
		for name, lost := range map[string]uint64{"first": 1, "middle": 3, "last": 5} {
			logtest.Change(t, w.js, address(name), lost)
			w.requireDamaged(t, name, 5, lost)
		}
		require.Equal(t, whole, w.load(t, "whole"))
	})
}

func TestAMissingEventIsNamedAndAResetGetsPastIt(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.grow(t, 5, "first", "middle")
		for name, lost := range map[string]uint64{"first": 1, "middle": 3} {
			logtest.Remove(t, w.js, address(name), lost)
			w.requireDamaged(t, name, 5, lost)
		}
	})
}

// What remains is a whole, shorter log, so it takes a witness to tell.
func TestARemovedLastEventIsNoticedByWhoeverHadReadIt(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		v := w.grow(t, 5, "a", "b")["a"]
		logtest.Remove(t, w.js, address("a"), 5)
		_, err := w.log.Refresh(t.Context(), v)
		requireCode(t, schemas.CodeCorrupt, "event 5 was read before and is now missing", err)
		_, err = w.log.Append(t.Context(), v, add(6))
		requireCode(t, schemas.CodeCorrupt, "not event 5", err)

		w.append(t, w.load(t, "a"), add(50))
		_, err = w.log.Refresh(t.Context(), v)
		requireCode(t, schemas.CodeCorrupt, "event 5 comes again", err)
	})
}

func TestABitFlippedOnDiskIsNamedAndAResetGetsPastIt(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.grow(t, 1, "only")
		whole := w.grow(t, 5, "first", "middle", "last", "whole", "end")["whole"]
		flips := map[string]uint64{"only": 1, "first": 1, "middle": 3, "last": 5, "end": 5}
		w.restart(t, func() {
			for name, lost := range flips {
				for i := range w.Replicas {
					logtest.FlipBit(t, w.StoreDir(i), address(name), lost)
				}
			}
		})
		w.requireDamaged(t, "end", 5, 5) // while it is still the last of the whole stream
		w.requireDamaged(t, "only", 1, 1)
		for _, name := range []string{"first", "middle", "last"} {
			w.requireDamaged(t, name, 5, flips[name])
		}
		require.Equal(t, whole, w.load(t, "whole"))
	})
}

func TestOnlyAResetMayFollowAnUnreadableLastEvent(t *testing.T) {
	t.Parallel()
	w := newWorld(t, natstest.Start(t, 1))
	w.grow(t, 4, "a")
	// With this gap, the stream's count no longer gives the loss away.
	logtest.Remove(t, w.js, address("a"), 2)
	v, _, err := w.log.Salvage(t.Context(), address("a"))
	require.NoError(t, err)
	before := w.append(t, v, reset())
	w.append(t, before, add(6))
	w.restart(t, func() { logtest.FlipBit(t, w.StoreDir(0), address("a"), 6) })

	_, err = w.log.Load(t.Context(), address("a"))
	requireCode(t, schemas.CodeCorrupt, "event 6 is missing", err)
	v, _, err = w.log.Salvage(t.Context(), address("a"))
	require.NoError(t, err)
	for _, from := range []view{before, v} {
		_, err = w.log.Append(t.Context(), from, add(1))
		requireCode(t, schemas.CodeCorrupt, "none can be read after it", err)
	}
	require.EqualValues(t, 7, w.append(t, v, reset()).Sequence())
}

func TestNoByteOfAnEventCanChangeUnnoticed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, natstest.Start(t, 1))
	w.grow(t, 2, "a")
	stored := logtest.Messages(t, w.js, schemas.LogStream)
	first, second, start := stored[0], stored[1], w.log.Start(address("a"))
	for i := range first.Data {
		changed := bytes.Clone(first.Data)
		changed[i] ^= 1 << (i % 8)
		_, _, err := w.log.Step(start, 1, first.Header, changed)
		requireCode(t, schemas.CodeCorrupt, "event 1 ", err)
		// Without the header that repeats its hash, the next event tells.
		v, _, err := w.log.Step(start, 1, nil, changed)
		if err == nil {
			_, _, err = w.log.Step(v, 2, nil, second.Data)
		}
		require.Error(t, err, "%s", changed)
	}
}

func TestAMessageThatDoesNotBelongIsDamage(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		w.grow(t, 2, "again", "foreign", "junk")
		stored := logtest.Messages(t, w.js, schemas.LogStream)
		for name, c := range map[string]struct {
			data []byte
			text string
		}{
			"again":   {stored[0].Data, "event 1 comes again"},
			"foreign": {stored[0].Data, "belongs to default.tally.again"},
			"junk":    {[]byte("hello"), "not a CloudEvent"},
		} {
			_, err := w.js.Publish(t.Context(), address(name).LogSubject(), c.data)
			require.NoError(t, err)
			_, err = w.log.Load(t.Context(), address(name))
			requireCode(t, schemas.CodeCorrupt, c.text, err)
			v, _, err := w.log.Salvage(t.Context(), address(name))
			require.NoError(t, err)
			require.Equal(t, grown(2), v.State)
			require.Equal(t, w.append(t, v, reset()), w.load(t, name))
		}
	})
}

func TestALostFoldIsDamageButALossBehindOneSparesTheState(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		const length = foldEvery + 3
		behind := w.grow(t, length, "fold", "behind")["behind"]
		logtest.Rewrite(t, w.js, func(m *streams.Message) bool { return m.Sequence != 2*foldEvery-1 && m.Sequence != 2*7 })
		w.requireDamaged(t, "fold", length, foldEvery)

		require.Equal(t, behind, w.load(t, "behind"))
		v, damage, err := w.log.Salvage(t.Context(), address("behind"))
		require.NoError(t, err)
		require.Contains(t, damage, "event 7 is missing")
		require.Equal(t, grown(length), v.State)
	})
}

func TestACopyOfAnOldFoldDoesNotRollTheStateBack(t *testing.T) {
	each(t, func(t *testing.T, w world) {
		early := w.grow(t, 1, "a")["a"]
		late := w.append(t, w.append(t, early, reset()), add(2))
		_, err := w.js.Publish(t.Context(), address("a").LogSubject(), logtest.Messages(t, w.js, schemas.LogStream)[1].Data)
		require.NoError(t, err)
		for _, from := range []view{w.log.Start(address("a")), early, late} {
			_, err = w.log.Refresh(t.Context(), from)
			requireCode(t, schemas.CodeCorrupt, "event 2 comes again after event 3", err)
		}
		v, _, err := w.log.Salvage(t.Context(), address("a"))
		require.NoError(t, err)
		require.Equal(t, late.State, v.State)
	})
}

func TestABitFlippedOnOneReplicaMattersOnlyIfThatOneLeads(t *testing.T) {
	t.Parallel()
	w := newWorld(t, natstest.Start(t, 3))
	views := w.grow(t, 4, "n0", "n1", "n2") // as the servers are named
	w.restart(t, func() {
		for i := range w.Replicas {
			logtest.FlipBit(t, w.StoreDir(i), address(fmt.Sprint("n", i)), 2)
		}
	})
	damaged := 0
	for name, want := range views {
		// A read that falls to a replica with a whole copy succeeds all the same.
		if v, err := w.log.Load(t.Context(), address(name)); err == nil {
			require.Equal(t, want, v)
		} else {
			requireCode(t, schemas.CodeCorrupt, "event 2 is missing", err)
			damaged++
		}
	}
	require.LessOrEqual(t, damaged, 1)
}
