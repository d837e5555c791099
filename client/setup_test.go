package client_test

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/sandstate/sandstate/client"
	"github.com/sandstate/sandstate/internal/hosttest"
	"github.com/sandstate/sandstate/internal/natstest"
	"github.com/sandstate/sandstate/schemas"
)

var (
	paused  = schemas.Sandbox{Name: "web", State: schemas.StatePaused}
	errAway = schemas.Errorf(schemas.CodeUnavailable, "the owner is away")
	errLost = schemas.Errorf(schemas.CodeInterrupted, "lost in a recovery")
)

// world is a server, a client and a scripted host.
type world struct {
	nats   *natstest.Cluster
	conn   *nats.Conn
	host   *hosttest.Host
	client *client.Client
	web    *client.Sandbox
}

func newWorld(t *testing.T, opts ...client.Option) world {
	w := newEmptyWorld(t, opts...)
	w.host = hosttest.Start(t, w.nats.URL()).Serve()
	return w
}

func newEmptyWorld(t *testing.T, opts ...client.Option) world {
	t.Parallel()
	w := world{nats: natstest.Start(t, 1)}
	w.conn = w.nats.Connect().Conn()
	var err error
	w.client, err = client.New(w.conn, opts...)
	require.NoError(t, err)
	w.web = w.client.Sandbox("web")
	return w
}

// pausing starts a pause, and returns a function that waits for its outcome.
func (w world) pausing(t *testing.T) func() error {
	done := make(chan error, 1)
	go func() {
		_, err := w.web.Pause(t.Context())
		done <- err
	}()
	return func() error { return <-done }
}

func requests[T any](t *testing.T, h *hosttest.Host, verb string) []T {
	var all []T
	for _, m := range h.Received(verb) {
		var req T
		require.NoError(t, json.Unmarshal(m.Data, &req))
		all = append(all, req)
	}
	return all
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}
