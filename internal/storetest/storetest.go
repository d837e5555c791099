// Package storetest damages stored objects, for tests.
//
// A stream cannot change a message in place, so each function stores all of
// the object's chunks again, in order. The object is unreadable meanwhile, and
// its hints are wrong afterwards. Caches keep what they hold: read through a
// store with an empty one.
//
// Chunks count from zero, so in a layer chunk n is frame n. Negative numbers
// count from the end: -1 is the root of the index.
package storetest

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

// FlipByte replaces one chunk of an object with a copy that differs in one byte.
func FlipByte(t testing.TB, js jetstream.JetStream, id string, chunk int) {
	t.Helper()
	rewrite(t, js, id, func(chunks []*nats.Msg) []*nats.Msg {
		data := chunks[position(t, chunks, chunk)].Data
		data[len(data)/2] ^= 1
		return chunks
	})
}

// Drop removes one chunk of an object.
func Drop(t testing.TB, js jetstream.JetStream, id string, chunk int) {
	t.Helper()
	rewrite(t, js, id, func(chunks []*nats.Msg) []*nats.Msg {
		i := position(t, chunks, chunk)
		return slices.Delete(chunks, i, i+1)
	})
}

// Move leaves an object intact at other, unevenly spaced stream sequences, as
// copying its stream might.
func Move(t testing.TB, js jetstream.JetStream, id string) {
	t.Helper()
	rewrite(t, js, id, func(chunks []*nats.Msg) (spaced []*nats.Msg) {
		for i, chunk := range chunks {
			for range i % 3 {
				spaced = append(spaced, &nats.Msg{Subject: chunk.Subject + "-filler"})
			}
			spaced = append(spaced, chunk)
		}
		return spaced
	})
}

func position(t testing.TB, chunks []*nats.Msg, n int) int {
	if n < 0 {
		n += len(chunks)
	}
	require.True(t, 0 <= n && n < len(chunks), "the object has only %d chunks", len(chunks))
	return n
}

func rewrite(t testing.TB, js jetstream.JetStream, id string, edit func([]*nats.Msg) []*nats.Msg) {
	info := find(t, js, id)
	name, subject := "OBJ_"+info.Bucket, "$O."+info.Bucket+".C."+info.NUID
	var chunks []*nats.Msg
	for seq := uint64(0); ; {
		var chunk *nats.Msg
		if chunk, seq = ask(t, js, name, map[string]any{"seq": seq + 1, "next_by_subj": subject}); chunk == nil {
			break
		}
		chunks = append(chunks, chunk)
	}
	chunks = edit(chunks)
	stream, err := js.Stream(t.Context(), name)
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context(), jetstream.WithPurgeSubject(subject)))
	for _, chunk := range chunks {
		_, err := js.PublishMsg(t.Context(), chunk)
		require.NoError(t, err)
	}
	// A replica that lags would still serve the old chunks.
	require.Eventually(t, func() bool {
		state, err := stream.Info(t.Context())
		return err == nil && (state.Cluster == nil ||
			!slices.ContainsFunc(state.Cluster.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current || p.Lag > 0 }))
	}, time.Minute, 10*time.Millisecond, "the replicas did not catch up")
}

func find(t testing.TB, js jetstream.JetStream, id string) (info jetstream.ObjectInfo) {
	var meta *nats.Msg
	streams := js.StreamNames(t.Context())
	for name := range streams.Name() {
		if bucket, ok := strings.CutPrefix(name, "OBJ_"); ok && meta == nil {
			subject := "$O." + bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(id))
			meta, _ = ask(t, js, name, map[string]any{"last_by_subj": subject})
		}
	}
	require.NoError(t, streams.Err())
	require.NotNil(t, meta, "no bucket has object %s", id)
	require.NoError(t, json.Unmarshal(meta.Data, &info))
	return info
}

// ask gets a message from the stream's leader, or nil. The library would ask
// any replica.
func ask(t testing.TB, js jetstream.JetStream, stream string, query map[string]any) (*nats.Msg, uint64) {
	request, err := json.Marshal(query)
	require.NoError(t, err)
	reply, err := js.Conn().Request(jetstream.DefaultAPIPrefix+"STREAM.MSG.GET."+stream, request, time.Minute)
	require.NoError(t, err)
	var r struct {
		Error   *jetstream.APIError
		Message struct {
			Subject    string
			Seq        uint64
			Hdrs, Data []byte
		}
	}
	require.NoError(t, json.Unmarshal(reply.Data, &r))
	if r.Error != nil {
		require.Equal(t, jetstream.JSErrCodeMessageNotFound, r.Error.ErrorCode, r.Error.Description)
		return nil, 0
	}
	header, err := nats.DecodeHeadersMsg(r.Message.Hdrs)
	require.NoError(t, err)
	return &nats.Msg{Subject: r.Message.Subject, Header: header, Data: r.Message.Data}, r.Message.Seq
}
