// Package streams defines the JetStream streams that sandstate needs, and
// reads them through their leaders.
package streams

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/schemas"
)

// Leases is the stream of host leases. It is not a KV bucket, since those may
// all be deleted, and decisions rest on leases.
const Leases = "SANDSTATE_LEASES"

// LeasePrefix is followed by an incarnation in the subjects of [Leases].
const LeasePrefix = "sandstate.lease."

// Create makes the log, the feed and the lease stream, or sets the replicas of
// those that exist. Settings that an operator added are kept.
func Create(ctx context.Context, js jetstream.JetStream, replicas int) error {
	for _, cfg := range []jetstream.StreamConfig{{
		Name: schemas.LogStream, Description: "sandstate: every event, kept for good",
		Subjects:   []string{"sandstate.log.>"},
		DenyDelete: true, DenyPurge: true, AllowDirect: true, Discard: jetstream.DiscardNew,
	}, {
		Name: schemas.FeedStream, Description: "sandstate: committed events, for subscribers",
		Subjects: []string{"sandstate.evt.>"},
		MaxAge:   30 * 24 * time.Hour,
	}, {
		Name: Leases, Description: "sandstate: the newest lease of each host agent",
		Subjects:          []string{LeasePrefix + "*"},
		MaxMsgsPerSubject: 1,
	}} {
		if s, err := js.Stream(ctx, cfg.Name); err == nil {
			cfg = s.CachedInfo().Config
		}
		cfg.Replicas = replicas
		if _, err := js.CreateOrUpdateStream(ctx, cfg); err != nil {
			return fmt.Errorf("create stream %s: %w", cfg.Name, err)
		}
	}
	return nil
}
