// Package tabletest gives tests hosts' tables on real NATS servers.
package tabletest

import (
	"flag"
	"log/slog"
	"os"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/events"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/internal/streams"
	"github.com/sandstate/sandstate/internal/table"
	"github.com/sandstate/sandstate/objectstore"
)

// Main runs a package's tests, with defaults for property tests that the command line overrides.
func Main(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25")
	os.Exit(m.Run())
}

// Install makes the streams and a bucket, and returns a connection.
func Install(t testing.TB, c *natstest.Cluster) jetstream.JetStream {
	js := c.Connect()
	require.NoError(t, streams.Create(t.Context(), js, c.Replicas))
	require.NoError(t, objectstore.AddBucket(t.Context(), js, 0, c.Replicas, 0))
	return js
}

// Objects returns a host's object store, with an empty cache.
func Objects(t testing.TB, js jetstream.JetStream) *objectstore.Store {
	store, err := objectstore.Open(t.Context(), js, objectstore.Options{CacheDir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	return store
}

// Host returns the tables of a host that knows nothing yet.
func Host(t testing.TB, js jetstream.JetStream) *table.Tables {
	tables := table.New(table.Config{Log: events.NewLog(js, table.Apply), Store: Objects(t, js), Fenced: func() error { return nil }, Logger: slog.Default()})
	t.Cleanup(tables.Close)
	return tables
}
