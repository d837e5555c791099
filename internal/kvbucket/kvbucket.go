// Package kvbucket makes the KV buckets that a projector fills with current state.
package kvbucket

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandstate/sandstate/schemas"
)

// CreateAll makes the buckets, or sets the replicas of those that exist. A running
// projector fills a new one by itself.
func CreateAll(ctx context.Context, js jetstream.JetStream, replicas int) error {
	for _, name := range []string{schemas.SandboxBucket, schemas.VolumeBucket, schemas.RunBucket, schemas.StoreBucket, schemas.DriveBucket} {
		if _, err := Create(ctx, js, name, replicas); err != nil {
			return err
		}
	}
	return nil
}

// Create makes a bucket's stream by hand, because the library would allow
// direct gets. Any replica answers those, so a subscriber could read an older
// state than the event that it has just been given.
func Create(ctx context.Context, js jetstream.JetStream, name string, replicas int) (*jetstream.StreamInfo, error) {
	cfg := jetstream.StreamConfig{
		Name: "KV_" + name, Description: "sandstate: current state, made from the log",
		Subjects:          []string{"$KV." + name + ".>"},
		MaxMsgsPerSubject: 1, AllowRollup: true, DenyDelete: true, Discard: jetstream.DiscardNew,
	}
	if s, err := js.Stream(ctx, cfg.Name); err == nil {
		cfg = s.CachedInfo().Config
	}
	cfg.Replicas, cfg.AllowDirect = replicas, false
	s, err := js.CreateOrUpdateStream(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("create bucket %s: %w", name, err)
	}
	return s.CachedInfo(), nil
}
