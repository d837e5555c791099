package objectstore

import (
	"bytes"
	"flag"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

const (
	owner      = "uid/7"
	frameBytes = framePages * PageSize
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25")
	os.Exit(m.Run())
}

// withBucket connects, and makes bucket 0.
func withBucket(t testing.TB, c *natstest.Cluster, maxBytes int64) jetstream.JetStream {
	js := c.Connect()
	require.NoError(t, AddBucket(t.Context(), js, 0, c.Replicas, maxBytes))
	return js
}

func open(t testing.TB, js jetstream.JetStream, o Options) *Store {
	s, err := Open(t.Context(), js, o)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

// noise returns incompressible bytes that depend only on the seed.
func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// labelled returns pages that each repeat the label and their own number.
// They compress well, which spares the race detector the leader's JSON.
func labelled(label string, first, count int) (data []byte) {
	for page := first; page < first+count; page++ {
		data = append(data, bytes.Repeat(fmt.Appendf(nil, "%-5s%3d", label, page), PageSize/8)...)
	}
	return data
}

func importBytes(t testing.TB, s *Store, data []byte) Blob {
	blob, err := s.Import(t.Context(), owner, bytes.NewReader(data), int64(len(data)), nil)
	require.NoError(t, err)
	return blob
}

func readAll(t testing.TB, s *Store, blob Blob) ([]byte, error) {
	stack, err := s.OpenBlob(t.Context(), blob)
	if err != nil {
		return nil, err
	}
	data := bytes.Repeat([]byte{0xee}, int(blob.Size))
	return data, stack.Read(t.Context(), data, 0)
}

func requireBlob(t testing.TB, s *Store, blob Blob, want []byte) {
	t.Helper()
	got, err := readAll(t, s, blob)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "the blob has other bytes")
}

func requireCode(t testing.TB, code schemas.Code, err error, mentions ...string) {
	t.Helper()
	require.Equal(t, code, schemas.CodeOf(err), "%v", err)
	for _, text := range mentions {
		require.ErrorContains(t, err, text)
	}
}

func each(changes ...Change) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		for _, c := range changes {
			if !yield(c, nil) {
				return
			}
		}
	}
}

func firstBucket(t testing.TB, js jetstream.JetStream) jetstream.Stream {
	stream, err := js.Stream(t.Context(), "OBJ_sandstate-blobs-0")
	require.NoError(t, err)
	return stream
}

func messages(t testing.TB, js jetstream.JetStream) int {
	return int(firstBucket(t, js).CachedInfo().State.Msgs)
}
