// Package logtest damages a real log in the ways that disks and operators do,
// and puts a faulty network in front of it.
package logtest

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/schemas"
)

// locate returns the offset of a byte in the given event, or -1 if data does
// not hold the event. The byte is a digit of its time's year, so the event is
// still well formed with the lowest bit flipped.
func locate(data []byte, address schemas.Address, sequence uint64) int {
	const opening, year = `{"specversion"`, `"time":"`
	source := fmt.Appendf(nil, `"source":"/sandstate/%s/%s/%s"`, address.Namespace, address.Kind, address.Name)
	number := fmt.Appendf(nil, `"sequence":"%020d"`, sequence)
	found, offset := -1, 0
	for event := range bytes.SplitSeq(data, []byte(opening)) {
		if bytes.Contains(event, source) && bytes.Contains(event, number) {
			found = offset + bytes.Index(event, []byte(year)) + len(year) + 3
		}
		offset += len(event) + len(opening)
	}
	return found
}

// FlipBit flips one bit of an event in the block files under dir, which holds
// the store of a stopped server, or of several.
func FlipBit(t testing.TB, dir string, address schemas.Address, sequence uint64) {
	t.Helper()
	flipped := false
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".blk" || filepath.Base(filepath.Dir(filepath.Dir(path))) != schemas.LogStream {
			return err
		}
		data, err := os.ReadFile(path)
		if i := locate(data, address, sequence); i >= 0 {
			data[i] ^= 1
			flipped, err = true, os.WriteFile(path, data, 0o600)
		}
		return err
	}))
	require.True(t, flipped, "no block under %s holds event %d of %s", dir, sequence, address)
}

// Change rewrites the log with one bit of an event flipped. The server takes
// the changed event for a whole one.
func Change(t testing.TB, js jetstream.JetStream, address schemas.Address, sequence uint64) {
	t.Helper()
	rewriteOne(t, js, address, sequence, func(m *streams.Message, i int) bool { m.Data[i] ^= 1; return true })
}

// Remove rewrites the log without one event.
func Remove(t testing.TB, js jetstream.JetStream, address schemas.Address, sequence uint64) {
	t.Helper()
	rewriteOne(t, js, address, sequence, func(*streams.Message, int) bool { return false })
}

func rewriteOne(t testing.TB, js jetstream.JetStream, address schemas.Address, sequence uint64, edit func(*streams.Message, int) bool) {
	t.Helper()
	found := false
	Rewrite(t, js, func(m *streams.Message) bool {
		i := locate(m.Data, address, sequence)
		found = found || i >= 0
		return i < 0 || edit(m, i)
	})
	require.True(t, found, "the log does not hold event %d of %s", sequence, address)
}

// Rewrite replaces the log's stream with a copy. edit may change each message,
// and says whether to keep it. Every message keeps its stream sequence.
// Nothing may append meanwhile.
func Rewrite(t testing.TB, js jetstream.JetStream, edit func(*streams.Message) bool) {
	t.Helper()
	rewrite(t, js, edit, true)
}

// Renumber is like Rewrite, but closes the gaps, as a copy made by publishing
// each message again would.
func Renumber(t testing.TB, js jetstream.JetStream, edit func(*streams.Message) bool) {
	t.Helper()
	rewrite(t, js, edit, false)
}

func rewrite(t testing.TB, js jetstream.JetStream, edit func(*streams.Message) bool, keepGaps bool) {
	t.Helper()
	ctx := t.Context()
	stream, err := js.Stream(ctx, schemas.LogStream)
	require.NoError(t, err)
	cfg := stream.CachedInfo().Config
	slots := make([]*streams.Message, stream.CachedInfo().State.LastSeq)
	for _, m := range Messages(t, js, schemas.LogStream) {
		if edit(m) {
			slots[m.Sequence-1] = m
		}
	}
	require.NoError(t, js.DeleteStream(ctx, cfg.Name))
	open := cfg
	open.DenyDelete = false
	stream, err = js.CreateStream(ctx, open)
	require.NoError(t, err)
	for _, m := range slots {
		switch {
		case m != nil:
			m.Header.Del(jetstream.ExpectedLastSubjSeqHeader)
			_, err = js.PublishMsg(ctx, &nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data})
		case keepGaps:
			var ack *jetstream.PubAck
			if ack, err = js.Publish(ctx, streams.LogPrefix+"gap", nil); err == nil {
				err = stream.DeleteMsg(ctx, ack.Sequence)
			}
		}
		require.NoError(t, err)
	}
	_, err = js.UpdateStream(ctx, cfg)
	require.NoError(t, err)
}

// Messages returns all that the leader of a stream can read.
func Messages(t testing.TB, js jetstream.JetStream, stream string) []*streams.Message {
	t.Helper()
	var all []*streams.Message
	for next := uint64(1); ; {
		m, err := streams.Leader{JS: js, Stream: stream}.Next(t.Context(), ">", next)
		require.NoError(t, err)
		if m == nil {
			return all
		}
		all, next = append(all, m), m.Sequence+1
	}
}
