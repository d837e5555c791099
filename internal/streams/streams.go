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

// Progress is the stream in which projectors note how far they have come. It
// outlives both the feed's messages and the KV buckets.
const Progress = "SANDSTATE_PROGRESS"

// ProgressPrefix starts the subjects of [Progress].
const ProgressPrefix = "sandstate.progress."

// LogPrefix is followed by an address in the subjects of the log.
const LogPrefix = "sandstate.log."

// Seals is the stream of the audit trail's signatures.
const Seals = "SANDSTATE_AUDIT"

// SealPrefix is followed by a namespace in the subjects of [Seals].
const SealPrefix = "sandstate.seal."

// FeedMark is where projectors keep the feed's position.
const FeedMark = ProgressPrefix + "feed"

// LogConfig is that of a new log.
func LogConfig(replicas int) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: schemas.LogStream, Description: "sandstate: every event, kept for good",
		Subjects: []string{LogPrefix + ">"}, Replicas: replicas,
		DenyDelete: true, DenyPurge: true, AllowDirect: true, Discard: jetstream.DiscardNew,
	}
}

// Create makes every stream, or sets the replicas of those that exist.
// Settings that an operator added are kept.
func Create(ctx context.Context, js jetstream.JetStream, replicas int) error {
	for _, cfg := range []jetstream.StreamConfig{LogConfig(replicas), {
		Name: Seals, Description: "sandstate: the signatures of the audit trail",
		Subjects:   []string{SealPrefix + "*"},
		DenyDelete: true, DenyPurge: true, AllowDirect: true, Discard: jetstream.DiscardNew,
	}, {
		Name: schemas.FeedStream, Description: "sandstate: committed events, for subscribers",
		Subjects: []string{"sandstate.evt.>"},
		MaxAge:   30 * 24 * time.Hour,
	}, {
		Name: Leases, Description: "sandstate: the newest lease of each host agent",
		Subjects:          []string{LeasePrefix + "*"},
		MaxMsgsPerSubject: 1,
	}, {
		Name: Progress, Description: "sandstate: how far the projectors have come",
		Subjects:          []string{ProgressPrefix + ">"},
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
