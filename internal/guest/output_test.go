package guest_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/codec"
	"github.com/sandstate/sandstate/internal/guestproto"
	"github.com/sandstate/sandstate/schemas"
)

func TestOldestOutputIsDroppedAndCounted(t *testing.T) {
	b := newBox(t)
	data := noise(guestproto.Retained + 12345)
	b.put("data", string(data), 0o644)
	r := b.run(sh("cat data; echo err >&2"))
	require.EqualValues(t, 12345, r.StdoutStart)
	require.True(t, bytes.Equal(data[12345:], r.Stdout))

	live := b.output(r.Process.ID, guestproto.Cursor{Stdout: 45})
	require.EqualValues(t, 12300, live.StdoutSkipped)
	require.Equal(t, "err\n", string(live.Stderr))
	require.True(t, live.Exited && live.More)

	stored, err := codec.Marshal(r)
	require.NoError(t, err)
	var loaded guestproto.Record
	require.NoError(t, codec.Unmarshal(stored, &loaded))
	offline, err := loaded.Read(guestproto.Cursor{Stdout: 45}, 0, 1)
	require.NoError(t, err)
	require.Equal(t, live, offline)
}

func TestLosslessProcessWaitsForItsReader(t *testing.T) {
	b := newBox(t)
	data := noise(2*guestproto.Retained + 1)
	b.put("data", string(data), 0o644)
	spec := sh("cat data")
	spec.Lossless = true
	id := b.start(spec)
	_, err := b.Wait(b.briefly(), id)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = b.Record(b.ctx, id)
	requireCode(t, schemas.CodeConflict, err)

	var got []byte
	for out := (guestproto.Output{}); !out.Exited || out.More; got = append(got, out.Stdout...) {
		out = b.output(id, out.Next)
	}
	require.True(t, bytes.Equal(data, got))
}

func TestLosslessExitKeepsWhatWasInThePipe(t *testing.T) {
	b := newBox(t)
	const size = guestproto.Retained + 4096
	spec := sh(fmt.Sprintf("head -c %d /dev/zero", size))
	spec.Lossless = true
	r := b.run(spec)
	require.Zero(t, r.StdoutStart)
	require.Equal(t, size, len(r.Stdout))
}

func TestAllOutputTogetherIsBounded(t *testing.T) {
	b := newBox(t)
	small := b.run(sh("echo small")).Process.ID
	unread := sh("head -c 4000000 /dev/zero")
	unread.Lossless = true
	b.run(unread)
	ids := []string{small, unread.ID}
	for range 8 {
		id := b.start(sh("head -c 4000000 /dev/zero"))
		_, err := b.Wait(b.ctx, id)
		require.NoError(t, err)
		ids = append(ids, id)
	}
	var kept int
	for i, id := range ids {
		r := b.finish(id)
		require.True(t, i > 1 || r.StdoutStart == 0, "short and unread output are spared")
		kept += len(r.Stdout)
	}
	require.Equal(t, 24<<20, kept)
}

func TestLongPollEndsWithItsWait(t *testing.T) {
	b := newBox(t)
	out, err := b.Output(b.ctx, guestproto.OutputRequest{ID: b.start(sh("sleep 1000")), Wait: time.Millisecond})
	require.NoError(t, err)
	require.Equal(t, guestproto.Output{Next: guestproto.Cursor{Epoch: 1}}, out)
}

func TestCursorOfAnEarlierEpochHoldsOnlyUpToWhatItServed(t *testing.T) {
	b := newBox(t)
	spec := sh("cat")
	spec.Input, spec.OpenStdin = []byte("seen"), true
	id := b.start(spec)
	seen := b.output(id, guestproto.Cursor{}).Next
	require.NoError(t, b.Stdin(b.ctx, id, 0, []byte("unseen"), true))
	_, err := b.Wait(b.ctx, id)
	require.NoError(t, err)
	b.restore(3)

	for _, epoch := range []uint64{1, 2} {
		_, err = b.Output(b.ctx, guestproto.OutputRequest{ID: id, Cursor: guestproto.Cursor{Epoch: epoch, Stdout: 6}})
		require.Equal(t, &schemas.Cursor{Epoch: 3, Stdout: 4}, requireCode(t, schemas.CodeInterrupted, err).Cursor)
	}
	require.Equal(t, "unseen", string(b.output(id, seen).Stdout))
	require.Equal(t, "seen", string(b.output(id, guestproto.Cursor{Stdout: 6}).Stdout))
	_, err = b.Output(b.ctx, guestproto.OutputRequest{ID: id, Cursor: guestproto.Cursor{Stdout: 11}})
	requireCode(t, schemas.CodeInvalid, err)

	r := b.finish(id)
	_, err = r.Read(guestproto.Cursor{Epoch: 1, Stdout: 6}, 0, 9)
	require.ErrorContains(t, err, "4 bytes of stdout")
	out, err := r.Read(guestproto.Cursor{Epoch: 8, Stdout: 6}, 0, 9)
	require.NoError(t, err)
	require.Equal(t, "seen", string(out.Stdout))
}
