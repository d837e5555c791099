package test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/schemas"
)

// Signals and writes act in the guest before they are logged.
func TestUnloggedEffectIsNotRepeated(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	b := w.create("web", schemas.CreateRequest{})
	p := b.detach(shell("trap 'echo 1 >>signals' USR1; trap 'echo 2 >>signals; exit' USR2; touch armed; while :; do sleep 0.1; done"))
	b.sh("until [ -e armed ]; do sleep 0.1; done")
	send := func() (signalErr, writeErr error) {
		_, signalErr = p.Kill(w.ctx, "USR1", client.IdempotencyKey("signal"))
		_, writeErr = b.WriteFile(w.ctx, "file", strings.NewReader("first"), 0, client.IdempotencyKey("write"))
		return signalErr, writeErr
	}
	w.leaveRoom(1)
	signalErr, writeErr := send()
	requireCode(t, schemas.CodeStorageFull, signalErr)
	requireCode(t, schemas.CodeStorageFull, writeErr)
	w.leaveRoom(1 << 30)
	b.sh("until [ -e signals ]; do sleep 0.1; done; echo edited >file")
	require.NoError(t, errors.Join(send()))
	_, err := p.Kill(w.ctx, "USR2")
	require.NoError(t, err)
	_, err = p.Wait(w.ctx)
	require.NoError(t, err)
	require.Equal(t, "1\n2\nedited", b.sh("cat signals file"))

	// A tar is unpacked as its pieces arrive.
	var archive bytes.Buffer
	tw := tar.NewWriter(&archive)
	for _, h := range []tar.Header{{Name: "small", Size: 1}, {Name: "large", Size: 1 << 20}} {
		require.NoError(t, tw.WriteHeader(&h))
		_, err = tw.Write(make([]byte, h.Size))
		require.NoError(t, err)
	}
	require.NoError(t, tw.Close())
	for _, want := range []string{"1", "7"} {
		_, err = b.WriteTar(w.ctx, "d", bytes.NewReader(archive.Bytes()), client.IdempotencyKey("tar"))
		require.NoError(t, err)
		require.Equal(t, want, b.sh("wc -c <d/small; echo edited >d/small"))
	}
}

func TestCreateDoesNotUndoARemoval(t *testing.T) {
	w := newWorld(t, 1)
	h := w.host("a")
	b := w.box("web")
	create := &nats.Msg{
		Subject: b.address.CommandSubject(schemas.VerbCreate), Data: []byte(`{"image":"tiny","memory":"256m"}`),
		Header: nats.Header{schemas.HeaderIdempotencyKey: {"k"}},
	}
	h.dieAt("claimed")
	require.NoError(t, w.conn.PublishMsg(create))
	h.wait()
	w.hostIn(h.dir, "a")
	b.remove()
	requireCode(t, schemas.CodeInterrupted, failure(t, b.request(schemas.VerbCreate, string(create.Data), schemas.HeaderIdempotencyKey, "k")))
	require.Len(t, b.eventsOf(schemas.EventCreated), 1)
}

func TestAcknowledgedEndOfInputSurvives(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{Durability: schemas.DurabilityInterval})
	b.sh("mkfifo go")
	p := b.detach(schemas.ExecRequest{Argv: []string{"sh", "-c", "cat; cat go"}, OpenStdin: true})
	b.pause() // a snapshot holds it, waiting for input
	_, err := b.Resume(w.ctx, schemas.ResumeRequest{})
	require.NoError(t, err)
	require.NoError(t, p.Feed(w.ctx, io.MultiReader(strings.NewReader("all "), strings.NewReader("of it"))))
	a.kill()
	w.hostIn(a.dir, "a")
	b.sh(": >go")
	out, err := p.Follow(w.ctx, schemas.Cursor{}, client.Streams{})
	require.NoError(t, err)
	require.Equal(t, "all of it", out.Stdout)
}

func TestKilledProcessStaysDeadAfterARecovery(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	a := w.host("a")
	b := w.create("web", schemas.CreateRequest{Durability: schemas.DurabilityInterval})
	p := b.detach(schemas.ExecRequest{Argv: []string{"sleep", "77777"}})
	b.pause()
	_, err := p.Kill(w.ctx, "KILL")
	require.NoError(t, err)
	_, err = p.Wait(w.ctx)
	require.NoError(t, err)
	a.kill()
	w.hostIn(a.dir, "a")
	require.Empty(t, b.sh("ps | grep 'sleep 7[7]' || true"))
}

func TestAbandonedCopiesDoNotPileUp(t *testing.T) {
	skipIfShort(t)
	w := newWorld(t, 1)
	w.host("a")
	b := w.create("web", schemas.CreateRequest{})
	inbox := nats.NewInbox()
	replies, err := w.conn.SubscribeSync(inbox + ".*")
	require.NoError(t, err)
	const copies, kept = 100, 32
	for i := range copies {
		require.NoError(t, w.conn.PublishMsg(&nats.Msg{
			Subject: b.address.CommandSubject(schemas.VerbExec), Reply: inbox + "." + strings.Repeat("x", i+1),
			Data: []byte(`{"argv":["sh","-c","until [ -e go ]; do sleep 0.1; done"]}`), Header: nats.Header{schemas.HeaderIdempotencyKey: {"k"}},
		}))
	}
	for i := range copies {
		if i == copies-kept {
			b.sh("touch go")
		}
		m, err := replies.NextMsgWithContext(w.ctx)
		require.NoError(t, err)
		if i < copies-kept {
			requireCode(t, schemas.CodeUnavailable, failure(t, m))
		} else {
			require.Zero(t, *decode[schemas.Output](t, m).ExitCode)
		}
	}
	require.Len(t, b.eventsOf(schemas.EventExecStarted), 2)
}
