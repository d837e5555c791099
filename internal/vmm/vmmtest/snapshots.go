package vmmtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sandstate/sandstate/internal/guestproto"
)

// Each machine is saved, runs on, is saved again, and then gives way to a
// restore of that second snapshot, whose files have other paths.
func (s *suite) restoresInOtherFolders(t *testing.T) {
	snap, n, log := s.booted, 0, ""
	for range 3 {
		v := snap.restoreAlone(t).run()
		for range 2 {
			v.thaw()
			n++
			require.Equal(t, strconv.Itoa(n), v.count())
			// Dropping the cache makes the guest read the file from its disk.
			log += fmt.Sprintf("%d,", n)
			require.Equal(t, log, v.sh(fmt.Sprintf("printf %d, >>/log; sync; echo 1 >/proc/sys/vm/drop_caches; cat /log", n)))
			snap = v.snapshot()
		}
		v.Kill()
	}
}

func (s *suite) twoRestoresAreIndependent(t *testing.T) {
	a, b := s.booted.restore(t).run(), s.booted.restore(t).run()
	require.Equal(t, []string{"1", "2", "1"}, []string{a.count(), a.count(), b.count()})
	a.sh("touch /only-a; sync")
	b.sh("test ! -e /only-a")
	// Saving one changes nothing that the other, or a later restore, reads.
	a.save()
	require.Equal(t, []string{"2", "1"}, []string{b.count(), s.booted.restore(t).run().count()})
}

func (s *suite) callsMayRepeat(t *testing.T) {
	// A restored machine can be saved before it has run.
	v := s.booted.restore(t).snapshot().restore(t).run()
	v.thaw()
	require.Equal(t, "1", v.count())
	v.save()
	second := v.snapshot()
	v.thaw()
	require.Equal(t, "2", v.count())
	require.Equal(t, "2", second.restore(t).run().count())
}

func (s *suite) abandonedCallsDoNoHarm(t *testing.T) {
	v := s.booted.restore(t).run()
	// The deadlines fall before, within and after the work of a call.
	for limit := 10 * time.Microsecond; limit < 50*time.Millisecond; limit *= 2 {
		abandon := func(call func(context.Context) error) {
			ctx, cancel := context.WithTimeout(v.ctx, limit)
			defer cancel()
			if err := call(ctx); err != nil {
				require.ErrorIs(t, err, context.DeadlineExceeded)
			}
		}
		save := func(ctx context.Context) error { _, err := v.Save(ctx); return err }
		abandon(v.Freeze)
		require.NoError(t, v.Freeze(v.ctx))
		abandon(save)
		abandon(v.Thaw)
		v.thaw()
		require.NoError(t, v.Freeze(v.ctx))
		abandon(save)
		v.save()
		v.thaw()
	}
	require.Equal(t, "1", v.count())
	require.Equal(t, "2", v.snapshot().restore(t).run().count())
}

// Bytes flow through cat in both directions while snapshots are taken. The
// machine that ran on, and a restore from the middle, both deliver them all.
func (s *suite) streamSurvivesSnapshots(t *testing.T) {
	data := make([]byte, 3<<20)
	_, _ = rand.Read(data) // never fails
	v := s.booted.restore(t).run()
	id := v.spawn("cat", true)

	var middle snapshot
	var middleAt int64
	v.pump(id, data, 0, func(at int64) {
		if middleAt == 0 && at > int64(len(data)/4) {
			middle, middleAt = v.snapshot(), at
		} else {
			v.save()
		}
		v.thaw()
	})
	require.Less(t, middleAt, int64(len(data)), "the snapshot was taken in mid-stream")
	middle.restore(t).run().pump(id, data, middleAt, func(int64) {})
}

// pump feeds data to a process that echoes it, and checks its output from the
// given offset on. It calls between after each piece of output.
func (v *vm) pump(id string, data []byte, at int64, between func(at int64)) {
	var feeder errgroup.Group
	from := at
	feeder.Go(func() error { return v.guest.Stdin(v.ctx, id, from, data[from:], true) })
	for {
		out, err := v.guest.Output(v.ctx, guestproto.OutputRequest{ID: id, Cursor: guestproto.Cursor{Stdout: at}, Limit: 128 << 10, Wait: time.Minute})
		require.NoError(v.t, err)
		require.True(v.t, bytes.HasPrefix(data[at:], out.Stdout), "the output differs after offset %d", at)
		at += int64(len(out.Stdout))
		if out.Exited && !out.More {
			break
		}
		between(at)
	}
	require.NoError(v.t, feeder.Wait())
	require.EqualValues(v.t, len(data), at)
}

func (s *suite) damagedStateFailsTheStart(t *testing.T) {
	good := s.booted.cfg.State
	for _, state := range [][]byte{[]byte("not device state"), good[:len(good)/2]} {
		ctx := patientContext(t)
		_, err := s.driver.Start(ctx, copyConfig(t, s.booted.cfg, state))
		require.Error(t, err)
		require.NoError(t, ctx.Err(), "the start did not wait for its deadline")
	}
}
