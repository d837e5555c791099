package blockfile

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/objectstore"
)

const owner = "uid/1"

var quiet = slog.New(slog.DiscardHandler)

// host is a mount with an empty cache, and a second store to look through.
type host struct {
	*FS
	js    jetstream.JetStream
	other *objectstore.Store
	files int
}

func startHost(t *testing.T, c *natstest.Cluster) *host {
	h := &host{js: c.Connect()}
	require.NoError(t, objectstore.AddBucket(t.Context(), h.js, 0, c.Replicas, 0))
	h.other = openStore(t, h.js, "")
	dir := t.TempDir()
	var err error
	h.FS, err = Mount(filepath.Join(dir, "the mount"), filepath.Join(dir, "overlays"), openStore(t, h.js, t.TempDir()), quiet)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, h.Close()) })
	return h
}

func openStore(t *testing.T, js jetstream.JetStream, cacheDir string) *objectstore.Store {
	store, err := objectstore.Open(t.Context(), js, objectstore.Options{CacheDir: cacheDir})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return store
}

func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func (h *host) blobOf(t require.TestingT, data []byte) objectstore.Blob {
	blob, err := h.other.Import(context.Background(), owner, bytes.NewReader(data), int64(len(data)), nil)
	require.NoError(t, err)
	return blob
}

// attach opens a blob and starts a user of it.
func (h *host) attach(t tester, blob objectstore.Blob) (*File, *child) {
	h.files++
	f, err := h.Open(context.Background(), fmt.Sprint("file", h.files), blob)
	require.NoError(t, err)
	user := startChild(t, "user", f.Path())
	t.Cleanup(f.Close)
	return f, user
}

func (h *host) requireBlob(t require.TestingT, blob objectstore.Blob, want []byte) {
	stack, err := h.other.OpenBlob(context.Background(), blob)
	require.NoError(t, err)
	got := make([]byte, blob.Size)
	require.NoError(t, stack.Read(context.Background(), got, 0))
	require.True(t, bytes.Equal(want, got), "the blob has other bytes")
}

func (h *host) overlayFiles(t require.TestingT) []string {
	paths, err := filepath.Glob(filepath.Join(h.overlays.Name(), "*"))
	require.NoError(t, err)
	return paths
}

// overlayBytes is the disk space that all overlays take.
func (h *host) overlayBytes(t require.TestingT) (used int) {
	for _, path := range h.overlayFiles(t) {
		var stat unix.Stat_t
		require.NoError(t, unix.Stat(path, &stat))
		used += int(stat.Blocks) * 512
	}
	return used
}

func checkpoint(t require.TestingT, f *File) objectstore.Blob {
	require.NoError(t, Flush(context.Background(), f))
	blob, err := f.Capture().Upload(context.Background(), owner)
	require.NoError(t, err)
	return blob
}

func flipByte(t *testing.T, path string) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[len(data)-1] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))
}
